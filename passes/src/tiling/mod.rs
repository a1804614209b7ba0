//! `tile-fusion` gathers kernels that work on the same rows into one that runs them in turn, a tile of rows at a time.
//! What passes between them then stays in a thread's cache, and out of the arena.
//!
//! `map(exp), reduce(sum), map(divide)` over `[128, 128]` becomes one fusion that runs the three on `[16, 128]`, eight
//! times. Softmax and layer norm become one kernel this way, and so does attention, however it is scaled and masked: a
//! tile of queries meets all keys, so its memory is linear in the sequence.

mod axes;

pub use axes::tile_body;
use axes::{AxisMap, axis_of};
use hlolift_frontend::{Body, Function, FusionKind, Instruction, MatmulShape, Op, TileAxis, Value};
use rustc_hash::FxHashMap;

use crate::fusion::{Outline, Slot, extract, outline, principal, read_in_step};
use crate::machine::{Core, LINE, TASK_SCRATCH};
use crate::rewrite::{Usage, map_functions, rebuild};
use crate::shapes::gcd;

const MOST_KERNELS: usize = 16;
/// A tile with matmuls has at least this many rows, over which to spread each read of a right operand.
const FEWEST_ROWS: usize = 12;

pub fn fuse_tiles(root: &Body, core: &Core) -> Body {
    map_functions(root, |body, usage| match usage {
        Usage::Control => {
            // Barriers have done their work once kernels are formed.
            let body = rebuild(body, |_, instruction, x| (instruction.op == Op::Barrier).then(|| x.into()));
            outline(&body, &slots(&body, core))
        }
        Usage::Fused | Usage::Scalar => body.clone(),
    })
}

/// For each kernel of a chain, by position, its own map of one shared axis.
type Axis = FxHashMap<usize, AxisMap>;

#[derive(Default)]
struct Chain {
    members: Vec<usize>,
    axes: Vec<Axis>,
    /// If it has matmuls, the least common multiple of the rows of their register tiles.
    mr: Option<usize>,
    /// Something outside has read a result, so the chain cannot move past that.
    is_closed: bool,
}

fn kernel(instruction: &Instruction) -> Option<&Body> {
    match &instruction.op {
        Op::Fusion { kind: FusionKind::Imported | FusionKind::Tiled(_), .. } => None,
        Op::Fusion { body, .. } => Some(body),
        _ => None,
    }
}

/// What tiling must know of a matmul kernel.
#[derive(Clone, Copy)]
struct Product {
    mr: usize,
    columns: usize,
    depth: usize,
    rhs_bytes: usize,
}

impl Product {
    fn of(instruction: &Instruction) -> Option<Self> {
        let Op::Fusion { kind, body } = &instruction.op else { return None };
        let Instruction { op: Op::Matmul(matmul), operands, .. } = principal(kind, body)? else { return None };
        let MatmulShape { columns, depth, .. } = matmul.shape(body.ty(operands[0]), body.ty(operands[1]));
        let depth = depth.iter().product::<usize>() * matmul.rhs.k_group();
        Some(Self { mr: matmul.tile.mr, columns, depth, rhs_bytes: columns * depth * matmul.element.bytes() })
    }

    /// Every tile of rows reads the whole right operand. That pays if it is small, or if the result dwarfs it.
    fn suits_tiles(self, kernel: &Function, core: &Core) -> bool {
        core.stays_in_l2(self.rhs_bytes) || self.columns.min(self.depth) <= 256 && is_huge(largest_bytes(kernel), core)
    }
}

fn is_huge(bytes: usize, core: &Core) -> bool {
    bytes >= core.llc / 4
}

fn largest_bytes(body: &Function) -> usize {
    body.parameters().iter().chain(body.results()).map(|&value| body.ty(value).bytes()).max().unwrap_or(0)
}

/// The axes of a kernel, but for any that would cut its large arrays into short runs.
fn own_axes(position: usize, body: &Function) -> Vec<Axis> {
    let shape = &body.ty(body.results()[0]).shape;
    let keeps_runs = |map: &AxisMap| {
        body.parameters().iter().chain(body.results()).all(|&value| {
            let ty = body.ty(value);
            ty.bytes() < largest_bytes(body) || map[value.index()].is_none_or(|d| ty.strides()[d] > 1)
        })
    };
    let maps = (0..shape.len()).filter(|&d| shape[d] > 1).filter_map(|d| axis_of(body, d));
    maps.filter(keeps_runs).map(|map| Axis::from_iter([(position, map)])).collect()
}

fn slots(function: &Function, core: &Core) -> Vec<Slot> {
    let instructions = function.instructions();
    let mut chains: Vec<Chain> = Vec::new();
    let mut chain_of: Vec<Option<usize>> = vec![None; instructions.len()];
    for (position, instruction) in instructions.iter().enumerate() {
        let mut sources: Vec<usize> =
            instruction.operands.iter().filter_map(|&v| chain_of[function.position(v)?]).collect();
        sources.sort_unstable();
        sources.dedup();
        let mut chain = Chain::default();
        if let Some(body) = kernel(instruction) {
            let product = Product::of(instruction);
            if product.is_none_or(|product| product.suits_tiles(body, core)) {
                let (axes, mr) = (own_axes(position, body), product.map(|product| product.mr));
                chain = Chain { members: vec![position], axes, mr, is_closed: false };
            }
            let shrinks = product.is_some_and(|product| 2 * product.columns <= product.depth);
            for &source in &sources {
                if (product.is_none() || shrinks && chains[source].mr.is_some())
                    && absorb(function, &mut chain, &chains[source], position)
                {
                    std::mem::take(&mut chains[source])
                        .members
                        .iter()
                        .for_each(|&member| chain_of[member] = Some(chains.len()));
                }
            }
            chain.is_closed = product.is_some_and(|product| product.columns < 2 * product.depth);
        }
        sources.iter().for_each(|&source| chains[source].is_closed = true);
        if !chain.axes.is_empty() {
            chain_of[position] = Some(chains.len());
            chains.push(chain);
        }
    }

    let mut is_used_outside = vec![false; function.value_count()];
    function.results().iter().for_each(|value| is_used_outside[value.index()] = true);
    for (position, instruction) in instructions.iter().enumerate() {
        for &value in &instruction.operands {
            is_used_outside[value.index()] |=
                function.position(value).is_some_and(|p| chain_of[p] != chain_of[position]);
        }
    }
    let mut slots = vec![Slot::Kept; instructions.len()];
    for chain in chains.iter_mut().filter(|chain| chain.members.len() > 1) {
        chain.members.sort_unstable();
        let produced = chain.members.iter().flat_map(|&member| instructions[member].results.iter().copied());
        let results: Vec<Value> = produced.filter(|value| is_used_outside[value.index()]).collect();
        let (body, operands) = extract(function, &chain.members, &results, |_| true);
        if let Some(tiles) = sized_axes(&body, chain, core) {
            chain.members.iter().for_each(|&member| slots[member] = Slot::Empty);
            let fusion =
                Outline { op: Op::Fusion { kind: FusionKind::Tiled(tiles), body }, operands, results, refusal: None };
            slots[chain.members[chain.members.len() - 1]] = Slot::Fused(fusion);
        }
    }
    slots
}

/// Adds `source` to the chain that ends at `position`, if they have an axis in common.
fn absorb(function: &Function, chain: &mut Chain, source: &Chain, position: usize) -> bool {
    if source.is_closed || chain.members.len() + source.members.len() > MOST_KERNELS {
        return false;
    }
    let reader = &function.instructions()[position];
    let agree = |own: &Axis, other: &Axis| {
        let parameters = kernel(reader).map_or(&[][..], |body| body.parameters());
        reader.operands.iter().zip(parameters).all(|(&operand, parameter)| {
            let Some((at, map)) = function.position(operand).and_then(|p| other.get_key_value(&p)) else { return true };
            let result = kernel(&function.instructions()[*at]).map(|body| body.results()[0]);
            own[&position][parameter.index()] == result.and_then(|result| map[result.index()])
        })
    };
    let joined = |other: &Axis| {
        let own = chain.axes.iter().find(|own| agree(own, other))?;
        Some(own.clone().into_iter().chain(other.clone()).collect::<Axis>())
    };
    let axes: Vec<Axis> = source.axes.iter().filter_map(joined).collect();
    // Both sides keep their own finer tiles if what passes between them would fill most of the scratch.
    let overflows = |&operand: &Value| {
        let Some(at) = function.position(operand).filter(|at| source.members.contains(at)) else { return false };
        let (ty, result) = (function.ty(operand), kernel(&function.instructions()[at]).map(|body| body.results()[0]));
        let lengths = axes.iter().filter_map(|axis| Some(ty.shape[axis[&at][result?.index()]?]));
        ty.bytes() / lengths.product::<usize>() > TASK_SCRATCH / 2
    };
    let loses_axes = axes.len() < chain.axes.len().max(source.axes.len());
    if axes.is_empty() || loses_axes && reader.operands.iter().any(overflows) {
        return false;
    }
    chain.members.extend(&source.members);
    chain.axes = axes;
    chain.mr = chain.mr.into_iter().chain(source.mr).reduce(|a, b| a * b / gcd(a as i64, b as i64) as usize);
    true
}

/// The axes to cut, outermost first. All tiles but the last axis's are of length 1.
fn sized_axes(body: &Body, chain: &Chain, core: &Core) -> Option<Vec<TileAxis>> {
    let kernels = || body.instructions().iter().zip(&chain.members).filter_map(|(i, at)| Some((i, kernel(i)?, at)));
    let mut axes: Vec<TileAxis> = Vec::new();
    for axis in &chain.axes {
        let (mut dimensions, mut length) = (vec![None; body.value_count()], 0);
        for (instruction, kernel, at) in kernels() {
            let outside = instruction.operands.iter().chain(&instruction.results);
            for (outer, inner) in outside.zip(kernel.parameters().iter().chain(kernel.results())) {
                dimensions[outer.index()] = axis[at][inner.index()];
            }
            let sizes = axis[at].iter().enumerate().filter_map(|(i, &d)| Some(kernel.ty(Value::new(i)).shape[d?]));
            length = sizes.fold(length, |length, size| gcd(length, size as i64));
        }
        axes.push(TileAxis { length: length as usize, size: 1, dimensions });
    }
    let values = (0..body.value_count()).map(Value::new).filter(|value| axes[0].dimensions[value.index()].is_some());
    let largest = values.max_by_key(|&value| body.ty(value).bytes())?;
    axes.retain(|axis| axis.dimensions[largest.index()].is_some());
    axes.sort_by_key(|axis| axis.dimensions[largest.index()]);

    let (mut bytes, target) =
        (body.ty(largest).bytes(), if chain.mr.is_some() { core.l2_tile() } else { core.l1_tile() });
    if bytes <= core.l1 {
        return None;
    }
    let count = axes.len();
    for last in 0..count {
        let length = axes[last].length;
        bytes /= length;
        if bytes > target && last + 1 < count {
            continue;
        }
        axes.truncate(last + 1);
        // Even a small array is shared between a few threads.
        let mut size = (target / bytes).clamp(1, if last == 0 { length.div_ceil(8) } else { length });
        if let Some(mr) = chain.mr.filter(|_| last + 1 == count) {
            size = (size / mr * mr).max(FEWEST_ROWS.next_multiple_of(mr)).min(length);
        } else {
            // A shorter last tile would have every kernel compiled again.
            size = (size.div_ceil(2)..=size + size / 2).rfind(|&size| length.is_multiple_of(size)).unwrap_or(size);
        }
        // Fewer rows than a register tile has would slow the matmul, which only saving a lot of memory is worth.
        let mr = chain.mr.filter(|_| last + 1 == count && !is_huge(body.ty(largest).bytes(), core));
        let fewest = mr.map_or(1, |mr| mr.min(size).min(FEWEST_ROWS / 2));
        while size >= fewest {
            axes[last].size = size;
            if live_bytes(&tile_body(body, &axes)) <= TASK_SCRATCH {
                return Some(axes);
            }
            size /= 2;
        }
        break;
    }
    None
}

/// The most bytes that the arrays between a tile's kernels take at once. A kernel that reads an array in step, for the
/// last time, may write a result of the same type over it.
fn live_bytes(tile: &Function) -> usize {
    let is_inner = |value: &&Value| tile.producer(**value).is_some() && !tile.results().contains(value);
    let bytes = |value: &Value| tile.ty(*value).bytes().next_multiple_of(LINE);
    let (mut uses, mut live, mut most) = (tile.use_counts(), 0, 0);
    for Instruction { op, operands, results, .. } in tile.instructions() {
        let Op::Fusion { kind, body } = op else { continue };
        let mut spent: Vec<&Value> = Vec::new();
        for operand in operands.iter().filter(is_inner) {
            uses[operand.index()] -= 1;
            spent.extend((uses[operand.index()] == 0).then_some(operand));
        }
        let in_step = read_in_step(kind, body);
        let is_overwritten = |old: &Value| {
            operands.iter().zip(&in_step).all(|(operand, &in_step)| operand != old || in_step)
                && results.iter().filter(is_inner).any(|&new| tile.ty(new) == tile.ty(*old))
        };
        live += results.iter().filter(is_inner).map(bytes).sum::<usize>();
        most = most.max(live - spent.iter().copied().find(|old| is_overwritten(old)).map_or(0, bytes));
        live -= spent.into_iter().map(bytes).sum::<usize>();
    }
    most
}
