//! `fusion` gathers instructions into kernels, and gives each its kind.
//!
//! `log(reduce(exp(x)))` becomes one fusion of the kind `Reduce`, and nothing but its result goes to memory. Afterwards,
//! all that computes or moves data in a control function is inside a fusion, but for sorts, running sums, effects and
//! runtime calls.

mod forms;
mod groups;
mod merging;

use forms::updates_in_place;
pub use forms::{is_long_reduction, principal};
pub(crate) use forms::{read_in_step, targets, verify_form};
use hlolift_frontend::{Body, Builder, Function, Instruction, Op, Term, Terms, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::cost::is_movement;
use crate::machine::Core;
use crate::rewrite::{Usage, map_functions};

/// With `optimise` off, only data movement joins the kernel that reads it.
pub(crate) fn fuse(root: &Body, core: &Core, optimise: bool) -> Body {
    map_functions(root, |body, usage| match usage {
        Usage::Control => outline(body, &groups::group(body, core, optimise)),
        Usage::Fused | Usage::Scalar => body.clone(),
    })
}

/// Whether a fusion can hold the instruction.
pub(crate) fn is_fusible(function: &Function, instruction: &Instruction) -> bool {
    match &instruction.op {
        Op::Constant(literal) => literal.ty().count() == 1,
        Op::Bitcast(element) => element.bits() == function.ty(instruction.operands[0]).element.bits(),
        Op::DynamicUpdateSlice | Op::Scatter { .. } | Op::Reduce { .. } | Op::Matmul(_) => true,
        op => op.is_elementwise() || is_movement(op),
    }
}

/// What stands at one position of a function, once it is cut into fusions.
#[derive(Clone, Debug, Default)]
pub(crate) enum Slot {
    /// The instruction lives on inside fusions, or is dead.
    #[default]
    Empty,
    Kept,
    Fused(Outline),
}

#[derive(Clone, Debug)]
pub(crate) struct Outline {
    pub op: Op,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    /// Why its results go to memory, and not straight into their users.
    pub refusal: Option<&'static str>,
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
pub(crate) fn extract(
    source: &Function,
    members: &[usize],
    results: &[Value],
    apart: fn(&Op) -> bool,
) -> (Body, Vec<Value>) {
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

pub(crate) fn outline(source: &Function, slots: &[Slot]) -> Body {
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
