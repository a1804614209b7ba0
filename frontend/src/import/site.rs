//! One operation while it is imported: its operands, its attributes by any of their names, and its declared results.

use std::borrow::Cow;
use std::rc::Rc;

use smallvec::smallvec;

use super::scope::Scope;
use super::{Declared, Importer};
use crate::syntax::attribute::{self, fields, find};
use crate::syntax::types::Tensor;
use crate::syntax::{Attribute, Language, Operation, Parsed, excerpt, invalid, unsupported};
use crate::{ArrayType, Builder, Dims, MAX_RANK, Op, Term, Terms};

/// The arrays that an operation gives.
pub(super) type Built<'b, 't> = Parsed<'t, Terms<'b>>;
pub(super) type Handler = for<'s, 'b, 't> fn(&Site<'s, 'b, 't>) -> Built<'b, 't>;

/// MLIR attributes whose fields count as attributes of the operation.
const CONTAINERS: [&str; 9] = [
    "backend_config",
    "composite_attributes",
    "dimension_numbers",
    "dot_dimension_numbers",
    "mhlo.attributes",
    "mhlo.backend_config",
    "ragged_dot_dimension_numbers",
    "scatter_dimension_numbers",
    "window",
];

pub(super) struct Site<'s, 'b, 't> {
    pub scope: &'s Scope<'s, 'b, 't>,
    pub importer: &'s Importer<'t>,
    pub builder: &'b Builder,
    pub operation: &'t Operation<'t>,
    /// The arrays of all operands.
    pub operands: Terms<'b>,
    pub declared: &'s [Rc<Declared>],
    attributes: Cow<'t, [Attribute<'t>]>,
}

pub(super) fn one<'b, 't>(term: Term<'b>) -> Built<'b, 't> {
    Ok(smallvec![term])
}

impl<'s, 'b, 't> Site<'s, 'b, 't> {
    pub fn new(
        scope: &'s Scope<'s, 'b, 't>,
        operation: &'t Operation<'t>,
        declared: &'s [Rc<Declared>],
    ) -> Parsed<'t, Self> {
        let importer = scope.importer;
        let mut operands = Terms::new();
        // Taking one element must not cost as much as its whole tuple.
        if !operation.name.ends_with("element") {
            for name in &operation.operands {
                operands.extend_from_slice(&scope.named(name)?.leaves);
            }
        }
        let mut attributes = Cow::Borrowed(&operation.attributes[..]);
        if importer.program.language == Language::Mlir {
            for container in operation.attributes.iter().filter(|attribute| CONTAINERS.contains(&attribute.name)) {
                let value = importer.program.resolved(container.value);
                if value.starts_with(['{', '#']) && !value.contains(".conv<") {
                    attributes.to_mut().append(&mut fields(value)?);
                }
            }
        }
        Ok(Site { scope, importer, builder: scope.frame.builder, operation, operands, declared, attributes })
    }

    /// The same operation on other arrays.
    pub fn with_operands(&self, operands: Terms<'b>) -> Parsed<'t, Self> {
        Ok(Site { operands, ..Site::new(self.scope, self.operation, self.declared)? })
    }

    pub fn is_hlo(&self) -> bool {
        self.importer.program.language == Language::Hlo
    }

    pub fn invalid<T>(&self, message: impl std::fmt::Display) -> Parsed<'t, T> {
        invalid(self.operation.name, format!("{}: {message}", excerpt(self.operation.name)))
    }

    pub fn unsupported<T>(&self, message: impl std::fmt::Display) -> Parsed<'t, T> {
        unsupported(self.operation.name, format!("{}: {message}", excerpt(self.operation.name)))
    }

    pub fn require(&self, holds: bool, message: &str) -> Parsed<'t, ()> {
        if holds { Ok(()) } else { self.invalid(message) }
    }

    pub fn operands<const N: usize>(&self) -> Parsed<'t, [Term<'b>; N]> {
        let count = self.operands.len();
        self.operands[..].try_into().or_else(|_| self.invalid(format!("there are {count} operands, but must be {N}")))
    }

    pub fn first_operand(&self) -> Parsed<'t, Term<'b>> {
        self.operands.first().map_or_else(|| self.invalid("an operand is missing"), |&first| Ok(first))
    }

    /// Builds an instruction, or says which shape rule it breaks.
    pub fn push(&self, op: Op, operands: &[Term<'b>]) -> Built<'b, 't> {
        self.builder.try_push(op, operands).or_else(|error| self.invalid(error))
    }

    pub fn apply(&self, op: Op, operands: &[Term<'b>]) -> Parsed<'t, Term<'b>> {
        Ok(self.push(op, operands)?[0])
    }

    /// Builds an instruction on the operands as they are.
    pub fn build(&self, op: Op) -> Built<'b, 't> {
        self.push(op, &self.operands)
    }

    pub fn result_leaves(&self) -> impl Iterator<Item = &Tensor> {
        self.declared.iter().flat_map(|declared| &declared.leaves)
    }

    pub fn result(&self, position: usize) -> Parsed<'t, &Tensor> {
        self.result_leaves().nth(position).map_or_else(|| self.invalid("a result's type is missing"), Ok)
    }

    pub fn fixed_result(&self, position: usize) -> Parsed<'t, ArrayType> {
        self.result(position)?.fixed().map_or_else(|| self.invalid("the result's shape must be static"), Ok)
    }

    pub fn fixed_results(&self) -> Parsed<'t, Vec<ArrayType>> {
        (0..self.result_leaves().count()).map(|position| self.fixed_result(position)).collect()
    }

    /// The attribute with the first of these names that the operation has.
    pub fn attribute(&self, names: &[&str]) -> Option<&'t str> {
        names.iter().find_map(|name| find(&self.attributes, name)).map(|value| self.importer.program.resolved(value))
    }

    pub fn attributes_named(&self, name: &'static str) -> impl Iterator<Item = &'t str> {
        self.attributes.iter().filter(move |attribute| attribute.name == name).map(|attribute| attribute.value)
    }

    pub fn required(&self, names: &[&str]) -> Parsed<'t, &'t str> {
        self.attribute(names).map_or_else(|| self.invalid(format!("the attribute `{}` is missing", names[0])), Ok)
    }

    /// A list with at most one entry for each dimension of an array.
    pub fn dims_in(&self, value: &'t str) -> Parsed<'t, Dims> {
        let list = attribute::naturals(value)?;
        if list.len() > MAX_RANK {
            invalid(value, format!("an array may have at most {MAX_RANK} dimensions"))
        } else {
            Ok(list.into())
        }
    }

    /// A list of dimensions or sizes. One that is absent is empty.
    pub fn dims(&self, names: &[&str]) -> Parsed<'t, Dims> {
        self.attribute(names).map_or(Ok(Dims::new()), |value| self.dims_in(value))
    }

    /// A number, perhaps as a list of one.
    pub fn natural(&self, names: &[&str]) -> Parsed<'t, usize> {
        let value = self.required(names)?;
        match attribute::naturals(value)?[..] {
            [number] => Ok(number),
            _ => invalid(value, "expected one number"),
        }
    }

    pub fn natural_or(&self, names: &[&str], default: usize) -> Parsed<'t, usize> {
        if self.attribute(names).is_some() { self.natural(names) } else { Ok(default) }
    }

    pub fn flag(&self, name: &str, default: bool) -> Parsed<'t, bool> {
        self.attribute(&[name]).map_or(Ok(default), attribute::boolean)
    }

    /// The choice whose name the attribute has.
    pub fn choice<T: Copy>(&self, names: &[&str], choices: &[T], name_of: fn(T) -> &'static str) -> Parsed<'t, T> {
        let value = self.required(names)?;
        let found = choices.iter().copied().find(|&choice| name_of(choice) == attribute::keyword(value));
        let all = || choices.iter().map(|&choice| name_of(choice)).collect::<Vec<_>>().join(", ");
        found.map_or_else(|| invalid(value, format!("expected one of {}", all())), Ok)
    }

    /// Broadcasts a scalar to a shape. Any other array stays as it is.
    pub fn spread(&self, term: Term<'b>, shape: &[usize]) -> Term<'b> {
        if term.rank() == 0 { term.splat(shape) } else { term }
    }

    pub fn broadcast(&self, x: Term<'b>, shape: &[usize], dimensions: &[usize]) -> Parsed<'t, Term<'b>> {
        if x.shape()[..] == *shape && dimensions.iter().copied().eq(0..shape.len()) {
            return Ok(x);
        }
        self.apply(Op::Broadcast { shape: shape.into(), dimensions: dimensions.into() }, &[x])
    }

    pub fn reshape(&self, x: Term<'b>, shape: &[usize]) -> Parsed<'t, Term<'b>> {
        if x.shape()[..] == *shape { Ok(x) } else { self.apply(Op::Reshape(shape.into()), &[x]) }
    }
}
