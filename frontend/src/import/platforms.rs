//! Exports for several platforms.
//!
//! Where the platforms differ, JAX looks its platform index up in a `case` of constants, and the answer selects a
//! branch of another `case`. A branch of that second one may hold what only a GPU or a TPU runs. It then becomes a
//! function that stops the program, provided that some branch can run.

use super::site::{Built, Site};
use crate::syntax::attribute::{find, unquoted};
use crate::syntax::{Parsed, Program};
use crate::{BinaryOp, Body, Builder, Effect, Op, Recipient, Term};

pub(super) fn takes_platform_index(program: &Program) -> bool {
    let first = program.functions[program.entry].body.arguments.first();
    first.and_then(|first| find(&first.attributes, "jax.global_constant")).map(unquoted) == Some("_platform_index")
}

/// Whether a selector comes from a `case` of constants, perhaps converted and clamped as `lax.switch` does.
fn is_looked_up(mut selector: Term) -> bool {
    let is_constant =
        |branch: &Body| branch.instructions().iter().all(|i| matches!(i.op, Op::Constant(_) | Op::Convert(_)));
    for _ in 0..4 {
        match selector.producer() {
            Some((Op::Case(branches), _)) => return branches.iter().all(is_constant),
            Some((Op::Convert(_) | Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum), x)) => selector = x[0],
            _ => break,
        }
    }
    false
}

/// The branches of a conditional, from the outcome of importing each. `None` is one that cannot run here.
pub(super) fn runnable<'t>(
    selector: Term,
    outcomes: impl Iterator<Item = Parsed<'t, Body>>,
) -> Parsed<'t, Vec<Option<Body>>> {
    let (mut branches, mut first_fault) = (Vec::new(), None);
    for outcome in outcomes {
        match outcome {
            Err(fault) if fault.unsupported && is_looked_up(selector) => {
                first_fault.get_or_insert(fault);
                branches.push(None);
            }
            outcome => branches.push(Some(outcome?)),
        }
    }
    first_fault.filter(|_| branches.iter().all(Option::is_none)).map_or(Ok(branches), Err)
}

/// Gives each branch that cannot run the signature of one that can.
pub(super) fn completed(branches: Vec<Option<Body>>) -> Vec<Body> {
    let Some(model) = branches.iter().flatten().next().cloned() else { return Vec::new() };
    let stopping = || {
        Builder::function("other_platform", &model.types(model.parameters()), |builder, _| {
            builder.push(stop(), &[]);
            model.types(model.results()).iter().map(|ty| builder.zeros(ty)).collect()
        })
    };
    branches.into_iter().map(|branch| branch.unwrap_or_else(stopping)).collect()
}

fn stop() -> Op {
    Effect::new(Recipient::OtherPlatform, Vec::new(), Vec::new()).into()
}

/// The custom call that the printer writes for such a branch.
pub(super) fn printed_stop<'b, 't>(site: &Site<'_, 'b, 't>) -> Built<'b, 't> {
    site.build(stop())
}
