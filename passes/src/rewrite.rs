//! The walks that passes share. Each visits a function once, however many instructions hold it.

use hlolift_frontend::{Body, Builder, Instruction, Op, Term, Terms};
use rustc_hash::FxHashMap;

/// What a function is to the instruction that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// The entry, a callee, a branch, a task or part of a loop: it is planned, and launches kernels.
    Control,
    /// The inside of a fusion.
    Fused,
    /// A reducer or a comparator, or anything inside one: a kernel applies it to elements.
    Scalar,
}

impl Usage {
    /// That of the functions that `op` holds, in a function with this one.
    pub fn inside(self, op: &Op) -> Self {
        match op {
            _ if self == Self::Scalar => self,
            Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::ForEach { .. } => self,
            Op::Fusion { .. } => Self::Fused,
            _ => Self::Scalar,
        }
    }
}

/// Replaces each function under `root`, and `root` itself, innermost first.
pub fn map_functions(root: &Body, mut replace: impl FnMut(&Body, Usage) -> Body) -> Body {
    type Done = FxHashMap<(usize, Usage), Body>;
    fn visit(body: &Body, usage: Usage, done: &mut Done, replace: &mut dyn FnMut(&Body, Usage) -> Body) -> Body {
        if let Some(new) = done.get(&(body.address(), usage)) {
            return new.clone();
        }
        let mut changed = false;
        for instruction in body.instructions() {
            for inner in instruction.op.bodies() {
                changed |= visit(&inner, usage.inside(&instruction.op), done, replace).address() != inner.address();
            }
        }
        let relinked = changed.then(|| {
            rebuild(body, |builder, instruction, operands| {
                let mut op = (!instruction.op.bodies().is_empty()).then(|| instruction.op.clone())?;
                for inner in op.bodies_mut() {
                    *inner = done[&(inner.address(), usage.inside(&instruction.op))].clone();
                }
                Some(builder.push(op, operands))
            })
        });
        let new = replace(relinked.as_ref().unwrap_or(body), usage);
        done.insert((body.address(), usage), new.clone());
        new
    }
    visit(root, Usage::Control, &mut Done::default(), &mut replace)
}

/// Copies one function. `rule` sees each instruction with its new operands, and may give other results for it.
/// What that leaves unused stays, for `dce`.
pub fn rebuild(
    source: &Body,
    mut rule: impl for<'b> FnMut(&'b Builder, &Instruction, &[Term<'b>]) -> Option<Terms<'b>>,
) -> Body {
    Builder::revise(source, |builder, parameters| {
        let results = builder.rebuild(source, parameters, |instruction, operands| {
            rule(builder, instruction, operands).unwrap_or_else(|| builder.copy(source, instruction, operands))
        });
        results.to_vec()
    })
}

/// [`rebuild`] for every function under `root`.
pub fn rewrite(
    root: &Body,
    mut rule: impl for<'b> FnMut(&'b Builder, &Instruction, &[Term<'b>]) -> Option<Terms<'b>>,
) -> Body {
    map_functions(root, |body, _| rebuild(body, &mut rule))
}

/// [`rebuild`] for the functions under `root` that launch kernels.
pub fn rewrite_control(
    root: &Body,
    mut rule: impl for<'b> FnMut(&'b Builder, &Instruction, &[Term<'b>]) -> Option<Terms<'b>>,
) -> Body {
    map_functions(root, |body, usage| if usage == Usage::Control { rebuild(body, &mut rule) } else { body.clone() })
}

/// Calls `visit` once for each function under `root`, and for `root`.
pub fn for_each_function(root: &Body, mut visit: impl FnMut(&Body, Usage)) {
    map_functions(root, |body, usage| {
        visit(body, usage);
        body.clone()
    });
}

/// What a rule returns for an instruction with one result.
pub fn one(result: Term<'_>) -> Option<Terms<'_>> {
    Some(smallvec::smallvec![result])
}
