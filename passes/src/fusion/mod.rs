//! `fusion` gathers instructions into kernels, and `tile-fusion` gathers kernels that share rows.
//!
//! After `fusion`, all that computes or moves data in a control function is inside a `Fusion`, but for sorts,
//! running sums, effects and runtime calls. A fusion is one of:
//!
//! - a loop over its results, which have one element count, and may hold reductions;
//! - a stack of equal parts, all of which each trip of its loop computes;
//! - one dot, with data movement before it and elementwise work after it;
//! - a large dynamic update or a scatter, whose targets are parameters that it changes in place.

mod groups;
mod merging;
mod tile_axes;
mod tiles;

use hlolift_frontend::{Body, Builder, Function, Op, Term, Terms, Value};
use rustc_hash::{FxHashMap, FxHashSet};
pub use tile_axes::tile_body;
pub use tiles::fuse_tiles;

use crate::cost::is_movement;
use crate::plan::updates_in_place;
use crate::rewrite::{Role, map_functions};

/// With `optimise` off, only data movement joins the kernel that reads it.
pub fn fuse(root: &Body, optimise: bool) -> Body {
    map_functions(root, |body, role| match role {
        Role::Control => outline(body, &groups::group(body, optimise)),
        Role::Fused | Role::Scalar => body.clone(),
    })
}

/// What stands at one position of a function, once it is cut into fusions.
#[derive(Clone, Debug, Default)]
enum Slot {
    /// The instruction lives on inside fusions, or is dead.
    #[default]
    Empty,
    Kept,
    Fused(Outline),
}

#[derive(Clone, Debug)]
struct Outline {
    op: Op,
    operands: Vec<Value>,
    results: Vec<Value>,
    /// Why its results go to memory, and not straight into their users.
    refusal: Option<&'static str>,
}

/// Puts constants and data movement just before their first use. Kernels that share them, as one layer does with the
/// next, then come out equal, and are compiled once.
fn in_order_of_use(source: &Function, members: &[usize], results: &[Value]) -> Vec<usize> {
    fn place(source: &Function, position: usize, waiting: &mut FxHashSet<usize>, order: &mut Vec<usize>) {
        for operand in source.instructions()[position].operands.iter().filter_map(|&value| source.position(value)) {
            if waiting.remove(&operand) {
                place(source, operand, waiting, order);
            }
        }
        order.push(position);
    }
    let (mut waiting, mut order) = (FxHashSet::default(), Vec::with_capacity(members.len()));
    for &position in members {
        let instruction = &source.instructions()[position];
        if is_movement(&instruction.op) && !results.contains(&instruction.result()) {
            waiting.insert(position);
        } else {
            place(source, position, &mut waiting, &mut order);
        }
    }
    order
}

/// Copies some instructions of `source`, given by ascending position, into a function of their own. Returns it, with
/// the value outside for each of its parameters. An instruction for which `apart` holds gets parameters of its own.
fn extract(source: &Function, members: &[usize], results: &[Value], apart: fn(&Op) -> bool) -> (Body, Vec<Value>) {
    let builder = Builder::new("fused");
    let (mut inside, mut shared) = (FxHashMap::<Value, Term>::default(), FxHashMap::<Value, Term>::default());
    // Each use gets an iota of its own, as a causal mask lays one along the rows and the same along the columns.
    let (mut operands, mut iotas) = (Vec::new(), FxHashMap::<Value, &Op>::default());
    for position in in_order_of_use(source, members, results) {
        let instruction = &source.instructions()[position];
        if matches!(instruction.op, Op::Iota { .. }) && !results.contains(&instruction.result()) {
            iotas.insert(instruction.result(), &instruction.op);
            continue;
        }
        builder.locate(&instruction.location);
        let targets = updates_in_place(source, instruction);
        let find = |(slot, value): (usize, &Value)| {
            let mut parameter = || {
                operands.push(*value);
                builder.parameter(source.ty(*value).clone())
            };
            match inside.get(value) {
                _ if slot < targets => parameter(),
                Some(term) => *term,
                None if iotas.contains_key(value) => builder.apply(iotas[value].clone(), &[]),
                None if apart(&instruction.op) => parameter(),
                None => *shared.entry(*value).or_insert_with(parameter),
            }
        };
        let arguments: Terms = instruction.operands.iter().enumerate().map(find).collect();
        inside.extend(instruction.results.iter().copied().zip(builder.push(instruction.op.clone(), &arguments)));
    }
    (builder.finish(&results.iter().map(|value| inside[value]).collect::<Vec<_>>()), operands)
}

fn outline(source: &Function, slots: &[Slot]) -> Body {
    let builder = Builder::new(source.name());
    let mut new = vec![None; source.value_count()];
    for &parameter in source.parameters() {
        new[parameter.index()] = Some(builder.parameter(source.ty(parameter).clone()));
    }
    let find = |new: &[Option<_>], values: &[Value]| -> Terms {
        values.iter().map(|value| new[value.index()].expect("a fusion's operands come before it")).collect()
    };
    for (instruction, slot) in source.instructions().iter().zip(slots) {
        let mut location = instruction.location.clone();
        let (op, operands, results) = match slot {
            Slot::Empty => continue,
            Slot::Kept => (&instruction.op, &instruction.operands[..], &instruction.results[..]),
            Slot::Fused(fusion) => {
                location.remark = fusion.refusal.or(location.remark);
                (&fusion.op, &fusion.operands[..], &fusion.results[..])
            }
        };
        builder.locate(&location);
        for (old, term) in results.iter().zip(builder.push(op.clone(), &find(&new, operands))) {
            new[old.index()] = Some(term);
        }
    }
    builder.finish(&find(&new, source.results()))
}
