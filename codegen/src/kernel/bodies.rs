//! Applies a reducer or a comparator to packs. Each lane is an application of its own, so all branches of a `case`
//! run and are selected from, and a loop goes on until no lane needs it.

use hlolift_frontend::{BinaryOp, Comparison, ElementType, Function, Instruction, Op, Value};

use super::elements::Elements;
use super::memory::Source;
use crate::emit::{Carried, Emitter, Pack};
use crate::index::Expr;
use crate::schedule::ElementPlan;

/// Each array is its elements in row-major order.
type Arrays = Vec<Vec<Pack>>;

/// Applies a function of scalars.
pub fn apply(e: &mut Emitter, body: &Function, arguments: &[Pack]) -> Vec<Pack> {
    let lanes = arguments.iter().map(|pack| pack.lanes).max().unwrap_or(1);
    run(e, body, arguments.iter().map(|pack| vec![pack.clone()]).collect(), lanes).concat()
}

fn run(e: &mut Emitter, body: &Function, arguments: Arrays, lanes: usize) -> Arrays {
    let plan = ElementPlan::unrolled(body);
    let mut elements = Elements::dense(e, body, arguments.into_iter().map(Source::Registers).collect(), &plan);
    elements.lanewise = Some(lanes);
    // In order, so that a long chain needs no deep recursion.
    let values = body.instructions().iter().flat_map(|instruction| &instruction.results);
    values.filter(|&&value| body.ty(value).count() == 1).for_each(|&value| drop(elements.whole(value)));
    body.results().iter().map(|&value| elements.whole(value)).collect()
}

fn select(e: &mut Emitter, condition: &Pack, chosen: &Arrays, other: &Arrays) -> Arrays {
    chosen.iter().zip(other).map(|(a, b)| a.iter().zip(b).map(|(a, b)| e.select(condition, a, b)).collect()).collect()
}

/// Cuts a flat list into arrays like these.
pub fn regrouped(flat: Vec<Pack>, like: &Arrays) -> Arrays {
    let mut flat = flat.into_iter();
    like.iter().map(|array| flat.by_ref().take(array.len()).collect()).collect()
}

/// An element of the result of a call, a `case` or a loop.
pub fn control(x: &mut Elements, instruction: &Instruction, value: Value, index: &[Expr]) -> Pack {
    let Some(lanes) = x.lanewise else { panic!("a kernel cannot hold {}", instruction.op.name()) };
    let operands: Arrays = instruction.operands.iter().map(|&operand| x.whole(operand)).collect();
    let e = &mut *x.e;
    let results = match &instruction.op {
        Op::Call(callee) => run(e, callee, operands, lanes),
        Op::Case(branches) => {
            let (last, others) = branches.split_last().expect("there is a branch");
            others.iter().enumerate().fold(run(e, last, operands[1..].to_vec(), lanes), |otherwise, (i, branch)| {
                let (results, this) =
                    (run(e, branch, operands[1..].to_vec(), lanes), e.constant(ElementType::S32, i as u64));
                let is_this = e.compare(Comparison::Eq, &operands[0][0], &this);
                select(e, &is_this, &results, &otherwise)
            })
        }
        Op::While { condition, body } => {
            let all = e.constant(ElementType::Pred, 1);
            let initial: Vec<Pack> = operands.iter().flatten().chain([&all]).map(|pack| e.splat(pack, lanes)).collect();
            let (mut open, Carried { packs: mut state, .. }) = e.begin_while(&Carried::packs(initial));
            let was_running = state.pop().expect("it is carried");
            let state = regrouped(state, &operands);
            let holds = run(e, condition, state.clone(), lanes).remove(0).remove(0);
            let is_running = e.binary(BinaryOp::And, &was_running, &holds);
            let proceeds = e.any(&is_running);
            e.exit_unless(&mut open, proceeds, &Carried::packs(state.concat()));
            let next = run(e, body, state.clone(), lanes);
            let next = [select(e, &is_running, &next, &state).concat(), vec![is_running]].concat();
            regrouped(e.end_while(open, &Carried::packs(next)).packs, &operands)
        }
        _ => unreachable!("it is control flow"),
    };
    for (&result, packs) in instruction.results.iter().zip(&results) {
        for (position, pack) in packs.iter().enumerate() {
            let position = x.algebra.constant(position as i64);
            let index = x.algebra.index_at(position, &x.function.ty(result).shape);
            x.remember(result, &index, pack.clone());
        }
    }
    let position = x.algebra.position(index, &x.function.ty(value).shape);
    x.pick(&results[value.index() - instruction.result().index()], position)
}
