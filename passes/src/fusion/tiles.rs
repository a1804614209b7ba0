//! Gathers kernels that work on the same rows into one that runs them in turn, a tile of rows at a time. What passes
//! between them then stays in a thread's cache, and out of the arena.
//!
//! Softmax and layer norm become one kernel this way, and so does attention, however it is scaled and masked: a tile
//! of queries meets all keys, so its memory is linear in the sequence.

use hlolift_frontend::{Body, Function, Instruction, Op, TileAxis, Value, pick};
use rustc_hash::FxHashMap;

use super::tile_axes::{AxisMap, axis_of, tile_body};
use super::{Outline, Slot, extract, outline};
use crate::gcd;
use crate::plan::{TILE_SCRATCH, tile_scratch_bytes};
use crate::rewrite::{Role, map_functions, rebuild};

/// Smaller arrays stay in the cache anyway.
const SMALLEST: usize = 32 << 10;
/// The size to aim for in a tile's largest array: within the first cache, or for dots within the second.
const TILE_BYTES: usize = 12 << 10;
const DOT_TILE_BYTES: usize = 96 << 10;
/// A multiple of every usual register tile's rows.
const DOT_ROWS: usize = 12;
const MOST_KERNELS: usize = 16;

pub fn fuse_tiles(root: &Body) -> Body {
    map_functions(root, |body, role| match role {
        Role::Control => {
            // Barriers have done their work once kernels are formed.
            let body = rebuild(body, |_, instruction, x| (instruction.op == Op::Barrier).then(|| x.into()));
            outline(&body, &slots(&body))
        }
        Role::Fused | Role::Scalar => body.clone(),
    })
}

/// For each kernel of a chain, by position, its own map of one shared axis.
type Axis = FxHashMap<usize, AxisMap>;

#[derive(Default)]
struct Chain {
    members: Vec<usize>,
    axes: Vec<Axis>,
    has_dot: bool,
    /// Something outside has read a result, so the chain cannot move past that.
    is_closed: bool,
}

fn kernel(instruction: &Instruction) -> Option<&Body> {
    match &instruction.op {
        Op::Fusion { body, tiles } if tiles.is_empty() => Some(body),
        _ => None,
    }
}

/// The columns and the depth of a kernel's dot.
fn dot_extents(body: &Function) -> Option<(usize, usize)> {
    body.instructions().iter().find_map(|instruction| {
        let Op::Dot { dims, .. } = &instruction.op else { return None };
        let rhs = body.ty(instruction.operands[1]);
        let count = |dims: &[usize]| pick(&rhs.shape, dims).iter().product();
        Some((count(&dims.rhs.free(rhs.rank())), count(&dims.rhs.contracting)))
    })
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

fn slots(function: &Function) -> Vec<Slot> {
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
            // Every tile of rows reads a dot's whole right operand. That pays if it is small, or if the result dwarfs it.
            let dot = dot_extents(body);
            let is_light = |(columns, depth): (usize, usize)| {
                columns * depth <= 64 << 10 || columns.min(depth) <= 256 && largest_bytes(body) >= 8 << 20
            };
            if dot.is_none_or(is_light) {
                chain = Chain {
                    members: vec![position],
                    axes: own_axes(position, body),
                    has_dot: dot.is_some(),
                    is_closed: false,
                };
            }
            let shrinks = dot.is_some_and(|(columns, depth)| 2 * columns <= depth);
            for &source in &sources {
                if (dot.is_none() || shrinks && chains[source].has_dot)
                    && absorb(function, &mut chain, &chains[source], position)
                {
                    std::mem::take(&mut chains[source])
                        .members
                        .iter()
                        .for_each(|&member| chain_of[member] = Some(chains.len()));
                }
            }
            chain.is_closed = dot.is_some_and(|(columns, depth)| columns < 2 * depth);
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
        if let Some(tiles) = sized_axes(&body, chain) {
            chain.members.iter().for_each(|&member| slots[member] = Slot::Empty);
            let fusion = Outline { op: Op::Fusion { body, tiles }, operands, results, refusal: None };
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
        ty.bytes() / lengths.product::<usize>() > TILE_SCRATCH / 2
    };
    let loses_axes = axes.len() < chain.axes.len().max(source.axes.len());
    if axes.is_empty() || loses_axes && reader.operands.iter().any(overflows) {
        return false;
    }
    chain.members.extend(&source.members);
    (chain.axes, chain.has_dot) = (axes, chain.has_dot || source.has_dot);
    true
}

/// The axes to cut, outermost first. All tiles but the last axis's are of length 1.
fn sized_axes(body: &Body, chain: &Chain) -> Option<Vec<TileAxis>> {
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

    let (mut bytes, target) = (body.ty(largest).bytes(), if chain.has_dot { DOT_TILE_BYTES } else { TILE_BYTES });
    if bytes <= SMALLEST {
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
        if chain.has_dot && last + 1 == count {
            size = (size / DOT_ROWS * DOT_ROWS).max(DOT_ROWS).min(length);
        } else {
            // A shorter last tile would have every kernel compiled again.
            size = (size.div_ceil(2)..=size + size / 2).rfind(|&size| length.is_multiple_of(size)).unwrap_or(size);
        }
        while size > 0 {
            axes[last].size = size;
            if tile_scratch_bytes(&tile_body(body, &axes)) <= TILE_SCRATCH {
                return Some(axes);
            }
            size /= 2;
        }
        break;
    }
    None
}
