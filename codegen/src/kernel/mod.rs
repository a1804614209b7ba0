//! A kernel's schedule as code. Nothing here chooses a loop, a tile or a prefetch.
//!
//! A kernel that is launched is a leaf function `fn(pointers, first_task, end_task)`. `pointers` has the operands, then
//! the results, then the step's scratch. Any other is emitted into the function that holds it.

mod bodies;
mod cumulative;
mod elements;
mod indices;
mod loops;
mod map;
mod matmul;
mod memory;
mod microkernel;
mod quantised;
mod reduce;
mod scatter;
mod sort;
mod stores;

pub use bodies::regrouped;
use elements::Elements;
use hlolift_frontend::{ElementType, Function, FusionKind, Op};
use hlolift_passes::plan::Kernel;
pub use memory::{Source, scalars};
use stores::Stores;

use crate::emit::{Access, Address, Emitted, Emitter, Pack, Signature};
use crate::schedule::{ElementPlan, Loops, Schedule, Stored};
use crate::target::Target;

pub const SIGNATURE: Signature = Signature { words: 3, status: false };

/// A kernel as a function of its own.
pub fn function(kernel: &Kernel, schedule: &Schedule, target: &Target) -> Emitted {
    let mut e = Emitter::new(target, kernel.vector_bits as u32, SIGNATURE);
    if schedule.is_dense {
        e.hold_densely();
    }
    let table = Address::from(e.parameter(0));
    let mut pointer = |i: usize| e.load_word(ElementType::U64, table.plus(8 * i as i64), Access::ReadOnly);
    let pointers: Vec<Address> = (0..kernel.strides.len()).map(|i| pointer(i).into()).collect();
    let scratch = pointer(pointers.len());
    let (operands, results) = pointers.split_at(kernel.operands.len());
    match &schedule.loops {
        &Loops::Sort(loops) => sort::emit(&mut e, kernel, loops, schedule.tasks > 1, [operands, results], scratch),
        Loops::Cumulative(loops) => cumulative::emit(&mut e, kernel, loops, operands[0], results[0]),
        Loops::Map(_) | Loops::Matmul(_) | Loops::Scatter(_) => {
            let access = |i| if kernel.overwritten.contains(&i) { Access::Ordered } else { Access::ReadOnly };
            let sources = operands.iter().enumerate().map(|(i, &address)| Source::Memory(address, access(i))).collect();
            inlined(&mut e, kernel, schedule, sources, results);
        }
    }
    e.finish()
}

fn elements<'a>(e: &'a mut Emitter, kernel: &'a Kernel, schedule: &'a Schedule, sources: Vec<Source>) -> Elements<'a> {
    let Op::Fusion { body, .. } = &kernel.op else { unreachable!("only a fusion has elements") };
    Elements::new(e, body, sources, kernel.strides.clone(), &schedule.elements)
}

/// Emits a fusion's loops here. Returns each result that they leave whole in registers, as well as in memory.
pub fn inlined(
    e: &mut Emitter,
    kernel: &Kernel,
    schedule: &Schedule,
    sources: Vec<Source>,
    results: &[Address],
) -> Vec<Option<Vec<Pack>>> {
    let mut stores = Stores::new(e, results);
    let x = &mut elements(e, kernel, schedule, sources);
    match &schedule.loops {
        Loops::Map(loops) => map::emit(x, loops, &mut stores),
        Loops::Matmul(loops) => matmul::emit(x, loops, schedule.tasks > 1, &mut stores),
        Loops::Scatter(loops) => {
            scatter::emit(x, loops, schedule.tasks > 1, &mut stores);
            // What it has stored says nothing of the rest of its targets.
            return vec![None; results.len()];
        }
        Loops::Cumulative(_) | Loops::Sort(_) => unreachable!("they are no fusions"),
    }
    stores.finish(x)
}

/// Each result of a small fusion in one pack.
pub fn in_vectors(e: &mut Emitter, kernel: &Kernel, schedule: &Schedule, sources: Vec<Source>) -> Vec<Vec<Pack>> {
    let x = &mut elements(e, kernel, schedule, sources);
    let function = x.function;
    function.results().iter().map(|&result| vec![x.vector(result)]).collect()
}

/// Each result of a small fusion, with a pack for each element.
pub fn unrolled(e: &mut Emitter, body: &Function, sources: Vec<Source>) -> Vec<Vec<Pack>> {
    let plan = ElementPlan::unrolled(body);
    let mut x = Elements::dense(e, body, sources, &plan);
    body.results().iter().map(|&result| x.whole(result)).collect()
}

/// Unrolls the update of a dense array in memory. It reads everything before it stores anything.
pub fn unrolled_update(e: &mut Emitter, body: &Function, sources: Vec<Source>, target: Address) {
    let (plan, update) = (ElementPlan::unrolled(body), Stored::all(&FusionKind::Update, body)[0]);
    let mut x = Elements::dense(e, body, sources, &plan);
    let (packs, ty) = (x.whole(update.value), body.ty(body.results()[0]));
    let locate = |position| {
        let position = x.algebra.constant(position as i64);
        let index = update.destination(&mut x.algebra, body, position);
        let offset = x.algebra.position(&index, &ty.shape);
        x.address(target, ty.element, offset)
    };
    let addresses: Vec<Address> = (0..packs.len()).map(locate).collect();
    packs.iter().zip(addresses).for_each(|(pack, address)| x.e.store(pack, address));
}
