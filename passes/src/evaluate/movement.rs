//! Data movement, for every element type, as one strided copy.

use hlolift_frontend::{ArrayType, Literal, PadDim, SliceDim, Sliding, row_major_strides};

use super::for_each_index;

/// Where each index of a shape lies in a buffer, in elements.
struct View {
    start: isize,
    strides: Vec<isize>,
}

impl View {
    fn dense(shape: &[usize]) -> Self {
        View { start: 0, strides: row_major_strides(shape).iter().map(|&stride| stride as isize).collect() }
    }

    /// The part that starts at `start` in a dimension, and takes every `step`th element.
    fn narrow(&mut self, dimension: usize, start: usize, step: isize) {
        self.start = self.start.wrapping_add(self.strides[dimension].wrapping_mul(start as isize));
        self.strides[dimension] = self.strides[dimension].wrapping_mul(step);
    }
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: isize,
}

/// The side of the squares in which a transposing copy stays within the cache.
const BLOCK: usize = 32;

fn copy(shape: &[usize], source: &Literal, from: &View, target: &mut [u8], to: &View) {
    if shape.contains(&0) {
        return;
    }
    let mut axes: Vec<Axis> = Vec::new();
    for (d, &size) in shape.iter().enumerate().filter(|&(_, &size)| size > 1) {
        let axis = Axis { size, from: from.strides[d], to: to.strides[d] };
        match axes.last_mut() {
            Some(outer) if (outer.from, outer.to) == (axis.from * size as isize, axis.to * size as isize) => {
                *outer = Axis { size: outer.size * size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    let copy = match source.ty().element.bytes() {
        1 => copy_elements::<1>,
        2 => copy_elements::<2>,
        4 => copy_elements::<4>,
        8 => copy_elements::<8>,
        _ => copy_elements::<16>,
    };
    copy(axes, source.bytes(), from.start, target, to.start);
}

fn copy_elements<const WIDTH: usize>(mut axes: Vec<Axis>, source: &[u8], from: isize, target: &mut [u8], to: isize) {
    let (source, target) = (source.as_chunks::<WIDTH>().0, target.as_chunks_mut::<WIDTH>().0);
    let unit = Axis { size: 1, from: 1, to: 1 };
    let columns = axes.pop().unwrap_or(unit);
    // The rows run along the source's memory, if the columns do not.
    let along = axes.iter().position(|axis| axis.from == 1 && columns.from.abs() > 1).or(axes.len().checked_sub(1));
    let rows = along.map_or(unit, |position| axes.remove(position));
    let block = if columns.from.abs() > 1 { BLOCK } else { columns.size };
    for_each_index(&axes.iter().map(|axis| axis.size).collect::<Vec<_>>(), |index| {
        let (from, to) = axes
            .iter()
            .zip(index)
            .fold((from, to), |(from, to), (axis, &i)| (from + i as isize * axis.from, to + i as isize * axis.to));
        for first_row in (0..rows.size).step_by(BLOCK) {
            for first in (0..columns.size).step_by(block) {
                let length = block.min(columns.size - first);
                for row in first_row..rows.size.min(first_row + BLOCK) {
                    let from = from + row as isize * rows.from + first as isize * columns.from;
                    let to = (to + row as isize * rows.to + first as isize * columns.to) as usize;
                    match (columns.from, columns.to) {
                        (1, 1) => target[to..to + length].copy_from_slice(&source[from as usize..][..length]),
                        (0, 1) => target[to..to + length].fill(source[from as usize]),
                        (step, spacing) => {
                            for i in 0..length {
                                target[to + i * spacing as usize] = source[(from + i as isize * step) as usize];
                            }
                        }
                    }
                }
            }
        }
    });
}

/// A view of an array, as an array of its own.
fn gathered(x: &Literal, view: &View, shape: &[usize]) -> Literal {
    let (ty, dense) = (ArrayType::new(x.ty().element, shape), View::dense(shape));
    let is_dense = (0..shape.len()).all(|d| shape[d] == 1 || view.strides[d] == dense.strides[d]);
    if is_dense && view.start == 0 && ty.count() == x.ty().count() {
        return x.reinterpreted(ty);
    }
    let mut bytes = vec![0; ty.bytes()];
    copy(shape, x, view, &mut bytes, &dense);
    Literal::new(ty, bytes)
}

pub(super) fn broadcast(x: &Literal, shape: &[usize], dimensions: &[usize]) -> Literal {
    let mut strides = vec![0; shape.len()];
    for ((&d, stride), &size) in dimensions.iter().zip(View::dense(&x.ty().shape).strides).zip(&x.ty().shape) {
        strides[d] = if size == 1 { 0 } else { stride };
    }
    gathered(x, &View { start: 0, strides }, shape)
}

pub(super) fn transpose(x: &Literal, permutation: &[usize]) -> Literal {
    broadcast(x, &hlolift_frontend::pick(&x.ty().shape, permutation), &hlolift_frontend::inverse(permutation))
}

pub(super) fn slice(x: &Literal, slices: &[SliceDim], shape: &[usize]) -> Literal {
    let mut view = View::dense(&x.ty().shape);
    slices.iter().enumerate().for_each(|(d, slice)| view.narrow(d, slice.start, slice.stride as isize));
    gathered(x, &view, shape)
}

pub(super) fn reverse(x: &Literal, dimensions: &[usize]) -> Literal {
    let shape = &x.ty().shape;
    let mut view = View::dense(shape);
    dimensions.iter().for_each(|&d| view.narrow(d, shape[d].saturating_sub(1), -1));
    gathered(x, &view, shape)
}

pub(super) fn windows(x: &Literal, sliding: &[Sliding], shape: &[usize]) -> Literal {
    let dense = View::dense(&x.ty().shape).strides;
    let scaled = |step: fn(&Sliding) -> usize| {
        dense.iter().zip(sliding).map(move |(stride, s)| stride.wrapping_mul(step(s) as isize))
    };
    gathered(x, &View { start: 0, strides: scaled(|s| s.stride).chain(scaled(|s| s.dilation)).collect() }, shape)
}

pub(super) fn pad(x: &Literal, value: &Literal, pads: &[PadDim], shape: &[usize]) -> Literal {
    let ty = ArrayType::new(x.ty().element, shape);
    let mut bytes = value.bytes().repeat(ty.count());
    let (mut from, mut to, mut kept) = (View::dense(&x.ty().shape), View::dense(shape), Vec::new());
    for (d, pad) in pads.iter().enumerate() {
        // Element `i` goes to `low + i * step`. This counts those that go below a place.
        let step = pad.interior + 1;
        let below = |place: i64| ((place - pad.low).max(0) as usize).div_ceil(step).min(x.ty().shape[d]);
        kept.push(below(shape[d] as i64) - below(0));
        from.narrow(d, below(0), 1);
        to.narrow(d, (pad.low + (below(0) * step) as i64) as usize, step as isize);
    }
    copy(&kept, x, &from, &mut bytes, &to);
    Literal::new(ty, bytes)
}

pub(super) fn concatenate(parts: &[Literal], dimension: usize, ty: ArrayType) -> Literal {
    let (mut bytes, mut to) = (vec![0; ty.bytes()], View::dense(&ty.shape));
    for part in parts {
        let shape = &part.ty().shape;
        copy(shape, part, &View::dense(shape), &mut bytes, &to);
        to.narrow(dimension, shape[dimension], 1);
    }
    Literal::new(ty, bytes)
}

/// The view of a part whose starts are clamped so that it lies inside the whole.
fn clamped(whole: &[usize], starts: &[Literal], sizes: &[usize]) -> View {
    let mut view = View::dense(whole);
    for (d, start) in starts.iter().enumerate() {
        view.narrow(d, start.integer(0).unwrap_or(0).clamp(0, (whole[d] - sizes[d]) as i128) as usize, 1);
    }
    view
}

pub(super) fn dynamic_slice(x: &Literal, starts: &[Literal], sizes: &[usize]) -> Literal {
    gathered(x, &clamped(&x.ty().shape, starts, sizes), sizes)
}

pub(super) fn dynamic_update_slice(x: &Literal, update: &Literal, starts: &[Literal]) -> Literal {
    let (mut bytes, sizes) = (x.bytes().to_vec(), &update.ty().shape);
    copy(sizes, update, &View::dense(sizes), &mut bytes, &clamped(&x.ty().shape, starts, sizes));
    Literal::new(x.ty().clone(), bytes)
}
