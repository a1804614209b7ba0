//! Types as the text declares them: with tuples, tokens, layouts and open dimensions.

use std::fmt;

use smallvec::SmallVec;

use super::cursor::Cursor;
use super::{Language, MAX_NESTING, Parsed, excerpt, invalid, unsupported};
use crate::{ArrayType, Dims, ElementType, MAX_ELEMENTS, MAX_RANK};

#[derive(Clone)]
pub(crate) enum Type {
    Array(Tensor),
    Tuple(Vec<Type>),
    Token,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dimension {
    Fixed(usize),
    /// Decided by the shapes of the parameters.
    Symbolic,
    /// Known only while running, and at most this.
    Bounded(usize),
}

#[derive(Clone)]
pub(crate) struct Tensor {
    pub element: ElementType,
    pub dimensions: SmallVec<[Dimension; 4]>,
    /// The dimensions in memory, outermost first, if the text gives them.
    pub major_to_minor: Option<Dims>,
    /// Set if it is not in the text, but holds the size of this bounded dimension of the array before it.
    pub size_of: Option<usize>,
}

impl Type {
    /// The arrays in it, depth first, each followed by the sizes of its bounded dimensions.
    pub fn leaves(&self) -> Vec<Tensor> {
        match self {
            Type::Array(tensor) => {
                let size = |d| Tensor {
                    element: ElementType::S32,
                    dimensions: SmallVec::new(),
                    major_to_minor: None,
                    size_of: Some(d),
                };
                [tensor.clone()].into_iter().chain(tensor.bounded_dimensions().into_iter().map(size)).collect()
            }
            Type::Tuple(elements) => elements.iter().flat_map(Type::leaves).collect(),
            Type::Token => Vec::new(),
        }
    }

    fn leaf_count(&self) -> usize {
        match self {
            Type::Array(tensor) => 1 + tensor.bounded_dimensions().len(),
            Type::Tuple(elements) => elements.iter().map(Type::leaf_count).sum(),
            Type::Token => 0,
        }
    }

    /// For a tuple, where each element starts among the leaves, and where the last one ends.
    pub fn element_offsets(&self) -> Vec<usize> {
        let Type::Tuple(elements) = self else { return Vec::new() };
        let mut offsets = vec![0];
        elements.iter().for_each(|element| offsets.push(offsets[offsets.len() - 1] + element.leaf_count()));
        offsets
    }

    /// The position among the leaves of the array that a path of tuple indices leads to.
    pub fn leaf_at(&self, path: &[usize]) -> Option<usize> {
        match (self, path) {
            (Type::Array(_), []) => Some(0),
            (Type::Tuple(elements), [index, rest @ ..]) => Some(
                elements.get(*index)?.leaf_at(rest)? + elements[..*index].iter().map(Type::leaf_count).sum::<usize>(),
            ),
            _ => None,
        }
    }
}

impl Dimension {
    /// Its size in the graph, unless it is symbolic.
    pub fn fixed(self) -> Option<usize> {
        match self {
            Dimension::Fixed(size) | Dimension::Bounded(size) => Some(size),
            Dimension::Symbolic => None,
        }
    }
}

impl Tensor {
    /// Its type in the graph, unless a dimension is symbolic.
    pub fn fixed(&self) -> Option<ArrayType> {
        Some(ArrayType {
            element: self.element,
            shape: self.dimensions.iter().map(|size| size.fixed()).collect::<Option<_>>()?,
        })
    }

    pub fn bounded_dimensions(&self) -> Dims {
        (0..self.dimensions.len()).filter(|&d| matches!(self.dimensions[d], Dimension::Bounded(_))).collect()
    }

    pub fn admits(&self, ty: &ArrayType) -> bool {
        let admits = |(dimension, &size): (&Dimension, &usize)| match *dimension {
            Dimension::Fixed(wanted) | Dimension::Bounded(wanted) => size == wanted,
            Dimension::Symbolic => true,
        };
        self.element == ty.element
            && self.dimensions.len() == ty.rank()
            && self.dimensions.iter().zip(&ty.shape).all(admits)
    }

    pub fn memory_order(&self) -> Dims {
        self.major_to_minor.clone().unwrap_or_else(|| (0..self.dimensions.len()).collect())
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Symbolic => "?".to_owned(),
            Dimension::Bounded(bound) => format!("<={bound}"),
        };
        write!(f, "{}[{}]", self.element, self.dimensions.iter().map(text).collect::<Vec<_>>().join(","))
    }
}

/// The element type that either language calls by this name.
pub fn element_type_named(name: &str) -> Option<ElementType> {
    let hlo_name = match name {
        "i1" | "ui1" | "bool" => "pred".to_owned(),
        "index" => "s64".to_owned(),
        "complex<f32>" => "c64".to_owned(),
        "complex<f64>" => "c128".to_owned(),
        _ if let Some(bits) = name.strip_prefix("ui") => format!("u{bits}"),
        _ if let Some(bits) = name.strip_prefix("si").or(name.strip_prefix('i')) => format!("s{bits}"),
        _ => name.to_ascii_lowercase(),
    };
    ElementType::ALL.iter().copied().find(|element| element.name() == hlo_name)
}

pub(crate) fn parse(text: &str, language: Language) -> Parsed<'_, Type> {
    let cursor = &mut Cursor::new(text);
    let ty = nested(cursor, language, 0)?;
    if cursor.peek().is_some() { cursor.expected("the end of the type") } else { Ok(ty) }
}

fn nested<'t>(cursor: &mut Cursor<'t>, language: Language, depth: usize) -> Parsed<'t, Type> {
    let at = cursor.rest();
    let (open, close) = if language == Language::Hlo { ("(", ")") } else { ("tuple<", ">") };
    // What an asynchronous operation gives holds its arrays as a tuple would.
    if [open, "!stablehlo.future<", "!mhlo.async_bundle<"].iter().any(|open| cursor.eat(open)) {
        if depth == MAX_NESTING {
            return invalid(at, format!("tuples nest more than {MAX_NESTING} deep"));
        }
        let mut elements = Vec::new();
        cursor.list_until(close, |cursor| nested(cursor, language, depth + 1).map(|element| elements.push(element)))?;
        return Ok(Type::Tuple(elements));
    }
    if ["token[]", "!stablehlo.token", "!mhlo.token"].iter().any(|token| cursor.eat(token)) {
        return Ok(Type::Token);
    }
    let tensor = if language == Language::Hlo { hlo_tensor(cursor)? } else { mlir_tensor(cursor)? };
    if tensor.fixed().is_some_and(|ty| !ty.is_within_limits()) {
        return invalid(at, format!("{tensor} is too large: the limit is {MAX_ELEMENTS} elements"));
    }
    Ok(Type::Array(tensor))
}

fn element(name: &str) -> Parsed<'_, ElementType> {
    match element_type_named(name) {
        Some(element) => Ok(element),
        None if name.starts_with("!quant.") => unsupported(
            name,
            "quantised tensor types are not supported; export the model with explicit integer arithmetic",
        ),
        None => unsupported(name, format!("the element type `{}` is not supported", excerpt(name))),
    }
}

fn push_dimension<'t>(dimensions: &mut SmallVec<[Dimension; 4]>, cursor: &mut Cursor<'t>) -> Parsed<'t, ()> {
    if dimensions.len() == MAX_RANK {
        return invalid(cursor.rest(), format!("an array may have at most {MAX_RANK} dimensions"));
    }
    dimensions.push(if cursor.eat("?") {
        Dimension::Symbolic
    } else if cursor.eat("<=") {
        Dimension::Bounded(cursor.unsigned("a dimension's bound")?)
    } else {
        Dimension::Fixed(cursor.unsigned("a dimension's size")?)
    });
    Ok(())
}

/// `f32[2,<=3]{1,0:...}`.
fn hlo_tensor<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Tensor> {
    let element = element(cursor.name("an element type")?)?;
    let mut dimensions = SmallVec::new();
    cursor.expect("[")?;
    cursor.list_until("]", |cursor| push_dimension(&mut dimensions, cursor))?;
    let mut major_to_minor = None;
    if cursor.peek() == Some(b'{') {
        let layout = cursor.group(Language::Hlo)?;
        let (order, details) = layout.split_once(':').unwrap_or((layout, ""));
        if details.contains("D(") {
            return unsupported(details, "sparse encodings are not supported");
        }
        let order: Option<Dims> = order.split_terminator(',').rev().map(|d| d.trim().parse().ok()).collect();
        let rank = dimensions.len();
        match order.filter(|order| order.len() == rank && (0..rank).all(|d| order.contains(&d))) {
            Some(order) => major_to_minor = Some(order),
            None => return invalid(layout, format!("a layout must name each of the {rank} dimensions once")),
        }
    }
    Ok(Tensor { element, dimensions, major_to_minor, size_of: None })
}

/// `tensor<2x?xf32, #stablehlo.bounds<?, 3>>`.
fn mlir_tensor<'t>(cursor: &mut Cursor<'t>) -> Parsed<'t, Tensor> {
    let at = cursor.rest();
    if !cursor.eat("tensor<") {
        return unsupported(at, format!("the type `{}` is not supported", excerpt(at)));
    }
    if cursor.sees("*") {
        return unsupported(at, "tensors of unknown rank are not supported");
    }
    let mut dimensions = SmallVec::new();
    while cursor.peek().is_some_and(|byte| byte.is_ascii_digit() || byte == b'?') {
        push_dimension(&mut dimensions, cursor)?;
        cursor.expect("x")?;
    }
    let element = element(cursor.balanced_until(Language::Mlir, |byte| byte == b',')?)?;
    if cursor.eat(",") {
        let encoding = cursor.balanced_until(Language::Mlir, |_| false)?;
        let Some((_, bounds)) = encoding.split_once("bounds") else {
            return unsupported(encoding, "sparse and other tensor encodings are not supported");
        };
        let bounds = bounds.trim_matches(|c: char| !c.is_ascii_digit() && c != '?').split(',');
        for (dimension, bound) in dimensions.iter_mut().zip(bounds) {
            if let (Dimension::Symbolic, Ok(bound)) = (*dimension, bound.trim().parse()) {
                *dimension = Dimension::Bounded(bound);
            }
        }
    }
    cursor.expect(">")?;
    Ok(Tensor { element, dimensions, major_to_minor: None, size_of: None })
}
