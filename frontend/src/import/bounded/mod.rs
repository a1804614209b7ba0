//! Bounded dimensions, whose sizes are known only while running.
//!
//! Such an array is held padded to its bounds, and is followed by an s32 for each bounded dimension wherever arrays
//! are listed: in tuples, in calls and loops, and at the interface. So only the operations that compute need to know.
//! Each is first built as if its arrays were whole, and those instructions are then built again by [`rules`], which
//! hide the padding wherever it could reach a result, and work out the results' sizes.
//!
//! TensorFlow's text may call a dimension static whose size still follows from a bounded one, and XLA then infers that
//! size. Here such an array has zeros in its padding, and its frame remembers the sizes.

mod reshape;
mod rules;
mod windows;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::reshape::reshape;
use self::windows::Pass;
use super::Declared;
use super::custom_calls::{calls_out, target};
use super::devices::asynchronous;
use super::operations::bare;
use super::scope::{Frame, Scope};
use super::site::{Built, Handler, Site};
use crate::syntax::types::{Dimension, Tensor, Type};
use crate::syntax::{Parsed, invalid};
use crate::{ArrayType, Dims, Effect, ElementType, Op, Recipient, Term, Terms};

/// An array padded to its bounds, with the size of each dimension that may be shorter.
#[derive(Clone)]
struct Padded<'b> {
    array: Term<'b>,
    sizes: Vec<Option<Term<'b>>>,
}

impl<'b> Padded<'b> {
    fn whole(array: Term<'b>) -> Self {
        Padded { array, sizes: vec![None; array.rank()] }
    }

    fn size(&self, dimension: usize) -> Term<'b> {
        self.sizes[dimension]
            .unwrap_or_else(|| self.array.builder.scalar_bits(ElementType::S32, self.array.shape()[dimension] as u64))
    }

    /// Whether each element lies inside the sizes of these dimensions, unless none is bounded.
    fn mask(&self, dimensions: &[usize]) -> Option<Term<'b>> {
        let is_inside =
            |&d: &usize| Some(self.array.builder.iota(ElementType::S32, &self.array.shape(), d).lt(self.sizes[d]?));
        dimensions.iter().filter_map(is_inside).reduce(|a, b| a & b)
    }

    /// The array, with `filling` in the padding along these dimensions.
    fn masked(&self, dimensions: &[usize], filling: Term<'b>) -> Term<'b> {
        self.mask(dimensions).map_or(self.array, |mask| mask.select(self.array, filling))
    }

    /// The array, with zeros in all its padding.
    fn cleared(&self) -> Term<'b> {
        if self.sizes.iter().all(Option::is_none) {
            return self.array;
        }
        let zero = self.array.builder.zeros(&ArrayType::scalar(self.array.element()));
        self.masked(&(0..self.sizes.len()).collect::<Vec<_>>(), zero)
    }

    /// The array, with its one element repeated along each of these dimensions whose size is 1.
    fn stretched(&self, dimensions: impl Iterator<Item = usize>) -> Term<'b> {
        let shape = self.array.shape();
        let every: Dims = (0..shape.len()).collect();
        dimensions.filter(|&d| shape[d] > 1).fold(self.array, |array, d| match self.sizes[d] {
            Some(size) => size.equals(1).select(array.slice_along(d, 0..1, 1).broadcast(&shape, &every), array),
            None => array,
        })
    }

    /// The type that lists all its sizes.
    fn tensor(&self) -> Tensor {
        let dimension = |(size, bound): (&Option<_>, usize)| match size {
            Some(_) => Dimension::Bounded(bound),
            None => Dimension::Fixed(bound),
        };
        let dimensions = self.sizes.iter().zip(self.array.shape()).map(dimension).collect();
        Tensor { element: self.array.element(), dimensions, major_to_minor: None, size_of: None }
    }

    /// The array and its sizes, as a declared type lists them. The frame remembers any others.
    fn listed(&self, declared: &Tensor, frame: &Frame<'b>) -> Terms<'b> {
        let (bounded, mut array) = (declared.bounded_dimensions(), self.array);
        if (0..self.sizes.len()).any(|d| self.sizes[d].is_some() && !bounded.contains(&d)) {
            array = self.cleared();
            frame.inferred_sizes.borrow_mut().insert(array.value, self.sizes.clone());
        }
        [array].into_iter().chain(bounded.into_iter().filter(|&d| d < self.sizes.len()).map(|d| self.size(d))).collect()
    }
}

/// The operations that only pass arrays on, and so their sizes with them.
const STRUCTURAL: [&str; 19] = [
    "get_tuple_element",
    "copy",
    "call",
    "composite",
    "fusion",
    "if",
    "case",
    "conditional",
    "optimization_barrier",
    "opt_barrier",
    "sharding_constraint",
    "add_dependency",
    "domain",
    "infeed",
    "outfeed",
    "send",
    "send_done",
    "recv",
    "recv_done",
];

fn padded_arrays<'b, 't>(scope: &Scope<'_, 'b, 't>, names: &[&'t str]) -> Parsed<'t, Vec<Padded<'b>>> {
    let mut arrays = Vec::new();
    for name in names {
        let named = scope.named(name)?;
        for (leaf, &term) in named.declared.leaves.iter().zip(named.leaves.iter()) {
            match (leaf.size_of, arrays.last_mut()) {
                (Some(dimension), Some(Padded { sizes, .. })) => sizes[dimension] = Some(term),
                _ => arrays.push(match scope.frame.inferred_sizes.borrow().get(&term.value) {
                    Some(sizes) => Padded { array: term, sizes: sizes.clone() },
                    None => Padded::whole(term),
                }),
            }
        }
    }
    Ok(arrays)
}

/// An operation's operands as they leave the program: with zeros in the padding of the bounded ones.
pub(super) fn cleared_operands<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    let (mut arrays, mut terms) = (padded_arrays(site.scope, &site.operation.operands)?.into_iter(), Terms::new());
    for name in &site.operation.operands {
        let named = site.scope.named(name)?;
        for (leaf, &term) in named.declared.leaves.iter().zip(named.leaves.iter()) {
            terms.extend(if leaf.size_of.is_some() { Some(term) } else { arrays.next().map(|x| x.cleared()) });
        }
    }
    Ok(terms)
}

/// Stops the program unless a size, which may be of any integer type, is between 0 and its bound.
fn check_size(size: Term, bound: usize) {
    let size = size.convert(ElementType::S64);
    let fits = size.ge(0) & size.le(bound as i64);
    size.builder.push(Effect::new(Recipient::SizeCheck, vec![fits.ty()], Vec::new()).into(), &[fits]);
}

/// Checks the sizes among arrays that come from outside the program.
pub(super) fn check_listed_sizes<'a, 'b>(leaves: impl Iterator<Item = (&'a Tensor, Term<'b>)>) {
    let mut array: Option<&Tensor> = None;
    for (leaf, term) in leaves {
        match leaf.size_of.zip(array) {
            Some((d, Tensor { dimensions, .. })) => check_size(term, dimensions[d].fixed().unwrap_or(0)),
            None => array = Some(leaf),
        }
    }
}

/// Named values as types list them that may call a static dimension bounded, as a branch's or a loop's may.
pub(super) fn conformed<'b, 't>(scope: &Scope<'_, 'b, 't>, names: &[&'t str], types: &[Rc<Declared>]) -> Built<'b, 't> {
    let mut wanted = types.iter().flat_map(|ty| &ty.leaves).filter(|leaf| leaf.size_of.is_none());
    let mut terms = Terms::new();
    for x in padded_arrays(scope, names)? {
        match wanted.next() {
            Some(leaf) => terms.extend(x.listed(leaf, scope.frame)),
            None => return invalid(names[0], "these values have more arrays than the declared types"),
        }
    }
    Ok(terms)
}

/// Imports an operation that has a bounded operand or result.
pub(super) fn operation<'b, 't>(site: &Site<'_, 'b, 't>, handler: Handler) -> Built<'b, 't> {
    let name = bare(site.operation.name);
    if matches!(&*name, "tuple" | "while") {
        let site = site.with_operands(conformed(site.scope, &site.operation.operands, site.declared)?)?;
        let mut results = handler(&site)?;
        // What a loop carries keeps the sizes that are inferred for it.
        for ((result, operand), leaf) in results.iter_mut().zip(&site.operands).zip(site.result_leaves()) {
            let sizes = site.scope.frame.inferred_sizes.borrow().get(&operand.value).cloned();
            if let Some(mut sizes) = sizes.filter(|_| name == "while") {
                leaf.bounded_dimensions().iter().filter(|&&d| d < result.rank()).for_each(|&d| sizes[d] = None);
                *result = Padded { array: *result, sizes }.listed(leaf, site.scope.frame)[0];
            }
        }
        return Ok(results);
    }
    if STRUCTURAL.contains(&&*name) || asynchronous::handler(site.operation.name).is_some() || calls_out(site) {
        return handler(site);
    }
    let (results, declared) = (computed(site, handler)?, declared_arrays(site));
    site.require(results.len() == declared.len(), "the number of results is wrong")?;
    Ok(results.iter().zip(declared).flat_map(|(result, declared)| result.listed(declared, site.scope.frame)).collect())
}

/// Imports an operation that computes and has no declared type, and gives the types that its results turn out to have.
pub(super) fn with_types<'b, 't>(site: &Site<'_, 'b, 't>, handler: Handler) -> Parsed<'t, (Vec<Tensor>, Terms<'b>)> {
    let results = if site.scope.has_sizes(&site.operation.operands) || site.operation.name == "set-dimension-size" {
        site.importer.has_bounds.set(true);
        computed(site, handler)?
    } else {
        handler(site)?.into_iter().map(Padded::whole).collect()
    };
    let types: Vec<_> = results.iter().map(Padded::tensor).collect();
    let terms = results.iter().zip(&types).flat_map(|(result, ty)| result.listed(ty, site.scope.frame)).collect();
    Ok((types, terms))
}

fn declared_arrays<'s>(site: &'s Site) -> Vec<&'s Tensor> {
    site.result_leaves().filter(|leaf| leaf.size_of.is_none()).collect()
}

fn computed<'b, 't>(site: &Site<'_, 'b, 't>, handler: Handler) -> Parsed<'t, Vec<Padded<'b>>> {
    let (name, declared) = (bare(site.operation.name), declared_arrays(site));
    let operands = padded_arrays(site.scope, &site.operation.operands)?;
    Ok(match (target(site.operation).unwrap_or(&name), &operands[..]) {
        ("get_dimension_size", [x]) => vec![Padded::whole(x.size(dimension(site, x)?))],
        ("set_dimension_size", [x, size]) => {
            let (mut x, d) = (x.clone(), dimension(site, x)?);
            let size = given_sizes(site, std::slice::from_ref(size), &x.array.shape()[d..=d])?[0];
            x.sizes[d] = size.filter(|_| declared.iter().all(|leaf| leaf.bounded_dimensions().contains(&d)));
            // A value of its own, for which no other sizes are remembered.
            x.array = site.builder.apply(Op::Reshape(x.array.shape()), &[x.array]);
            vec![x]
        }
        ("SliceToDynamic", [x, sizes @ ..]) => {
            vec![Padded { array: x.array, sizes: declared_sizes(site, sizes, &x.array.shape())? }]
        }
        ("PadToStatic", [x]) => {
            [x.cleared()].into_iter().chain((0..x.sizes.len()).map(|d| x.size(d))).map(Padded::whole).collect()
        }
        ("reshape", [x]) => vec![reshape(site, x, None)?],
        ("dynamic_reshape", [x, sizes @ ..]) => {
            vec![reshape(site, x, Some(given_sizes(site, sizes, &site.fixed_result(0)?.shape)?))?]
        }
        (target, [first, ..]) if target.starts_with("Dynamic") => {
            let pass = match target {
                "DynamicConvolutionInputGrad" => Pass::InputGradient(first.array),
                "DynamicConvolutionKernelGrad" => Pass::KernelGradient,
                _ => Pass::Forward,
            };
            let is_same = site.attribute(&["padding_type"]).is_none_or(|padding| padding == "PADDING_SAME");
            rebuilt(site, handler, &operands, &declared, &|op, x| windows::build(op, x, pass, is_same))?
        }
        _ => {
            let mut results = rebuilt(site, handler, &operands, &declared, &|op, x| rules::build(site.builder, op, x))?;
            if let ("dynamic_broadcast_in_dim" | "dynamic_iota", [.., shape], [result]) =
                (&*name, &operands[..], &mut results[..])
            {
                result.array = result.stretched(0..result.sizes.len());
                result.sizes = declared_sizes(site, std::slice::from_ref(shape), &result.array.shape())?;
            }
            results
        }
    })
}

fn dimension<'t>(site: &Site<'_, '_, 't>, x: &Padded) -> Parsed<'t, usize> {
    let dimension = site.natural(&["dimension", "dim", "dimensions"])?;
    site.require(dimension < x.sizes.len(), "the dimension does not exist").map(|()| dimension)
}

/// Sizes from scalars or from one vector. One that is out of its bounds stops the program, and what may run before that
/// sees it clamped.
fn given_sizes<'b, 't>(
    site: &Site<'_, 'b, 't>,
    operands: &[Padded<'b>],
    bounds: &[usize],
) -> Parsed<'t, Vec<Option<Term<'b>>>> {
    let suits = operands.iter().all(|x| x.array.element().is_integer())
        && operands.iter().map(|x| x.array.count()).sum::<usize>() == bounds.len();
    site.require(suits, "there must be one integer size for each dimension")?;
    let vectors = operands.iter().map(|x| x.array.reshape(&[x.array.count()]));
    let scalars =
        vectors.flat_map(|vector| (0..vector.count()).map(move |i| vector.slice_along(0, i..i + 1, 1).reshape(&[])));
    let checked = |(size, &bound): (Term<'b>, &usize)| {
        check_size(size, bound);
        Some(size.convert(ElementType::S32).max(0).min(bound as i64))
    };
    Ok(scalars.zip(bounds).map(checked).collect())
}

/// As [`given_sizes`], for just the dimensions that the result's type calls bounded.
fn declared_sizes<'b, 't>(
    site: &Site<'_, 'b, 't>,
    operands: &[Padded<'b>],
    bounds: &[usize],
) -> Parsed<'t, Vec<Option<Term<'b>>>> {
    let (sizes, bounded) = (given_sizes(site, operands, bounds)?, site.result(0)?.bounded_dimensions());
    Ok(sizes.into_iter().enumerate().map(|(d, size)| size.filter(|_| bounded.contains(&d))).collect())
}

/// Gives the results of an instruction on padded arrays, unless it has no rule.
type Rule<'r, 'b> = &'r dyn Fn(&Op, &[Padded<'b>]) -> Option<Vec<Padded<'b>>>;

fn rebuilt<'b, 't>(
    site: &Site<'_, 'b, 't>,
    handler: Handler,
    operands: &[Padded<'b>],
    declared: &[&Tensor],
    rule: Rule<'_, 'b>,
) -> Parsed<'t, Vec<Padded<'b>>> {
    let whole_type = |leaf: &&Tensor| {
        let dimensions =
            leaf.dimensions.iter().map(|&dimension| dimension.fixed().map_or(dimension, Dimension::Fixed)).collect();
        Declared::of(Type::Array(Tensor { dimensions, ..(*leaf).clone() }))
    };
    let (whole_types, first): (Vec<_>, _) =
        (declared.iter().map(whole_type).collect(), site.builder.view().instructions().len());
    let mut whole_site = Site::new(site.scope, site.operation, &whole_types)?;
    // Two operands may be one array with different sizes, so each gets a value of its own.
    let own = |x: &Padded<'b>| {
        if x.sizes.iter().any(Option::is_some) {
            site.builder.apply(Op::Reshape(x.array.shape()), &[x.array])
        } else {
            x.array
        }
    };
    whole_site.operands = operands.iter().map(own).collect();
    let mut new: FxHashMap<_, _> =
        whole_site.operands.iter().map(|term| term.value).zip(operands.iter().cloned()).collect();
    let (results, is_declared_static) = (handler(&whole_site)?, site.operands.len() == operands.len());
    let instructions = site.builder.view().instructions()[first..].to_vec();
    let padded = |new: &FxHashMap<_, Padded<'b>>, value| {
        new.get(&value).cloned().unwrap_or_else(|| Padded::whole(site.builder.term(value)))
    };
    for instruction in instructions.iter().filter(|instruction| !instruction.results.is_empty()) {
        if instruction.operands.iter().any(|value| new.contains_key(value)) && !new.contains_key(&instruction.result())
        {
            let operands: Vec<_> = instruction.operands.iter().map(|&value| padded(&new, value)).collect();
            let results = match rule(&instruction.op, &operands) {
                Some(results) => results,
                None if is_declared_static => {
                    instruction.results.iter().map(|&v| Padded::whole(site.builder.term(v))).collect()
                }
                None => return site.unsupported("it is not supported along a bounded dimension"),
            };
            new.extend(instruction.results.iter().copied().zip(results));
        }
    }
    Ok(results.iter().map(|result| padded(&new, result.value)).collect())
}
