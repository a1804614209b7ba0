//! Dynamic slices and gathers whose indices are constant, or few.

use hlolift_frontend::{ArrayType, IndexingDims, Op, SliceDim, Term, Terms};

use super::{Simplifier, integer_splat, under_broadcast};

fn clamped(start: i128, length: usize, size: usize) -> usize {
    start.clamp(0, (length - size) as i128) as usize
}

impl<'b> Simplifier<'b> {
    pub(super) fn simplify_dynamic_slice(&self, x: Term<'b>, starts: &[Term<'b>], sizes: &[usize]) -> Option<Term<'b>> {
        let (shape, varying) = (x.shape(), under_broadcast(x).map(|(_, dimensions)| dimensions));
        let slice = |d: usize| {
            let is_immaterial = sizes[d] == shape[d] || varying.as_ref().is_some_and(|varying| !varying.contains(&d));
            let start = if is_immaterial { 0 } else { clamped(integer_splat(starts[d])?, shape[d], sizes[d]) };
            Some(SliceDim { start, limit: start + sizes[d], stride: 1 })
        };
        Some(self.apply(Op::Slice((0..sizes.len()).map(slice).collect::<Option<_>>()?), &[x]))
    }

    pub(super) fn simplify_gather(
        &self,
        x: Term<'b>,
        indices: Term<'b>,
        dims: &IndexingDims,
        sizes: &[usize],
    ) -> Option<Term<'b>> {
        let op = Op::Gather { dims: dims.clone().into(), slice_sizes: sizes.into() };
        let ArrayType { shape, .. } =
            op.result_types(&[&x.ty(), &indices.ty()]).ok().filter(|_| !sizes.contains(&0))?.remove(0);
        if let Some((scalar, _)) = under_broadcast(x).filter(|(source, _)| source.rank() == 0) {
            return Some(self.broadcast(scalar, &shape, &[]));
        }
        if indices.count() != dims.index_map.len() {
            return self.evenly_spaced_rows(x, indices, dims, sizes, &shape);
        }
        // One index makes it one dynamic slice.
        let (components, element) = (self.reshape(indices, &[indices.count()]), indices.element());
        let start = |d: usize| match (dims.index_map.iter().position(|&mapped| mapped == d), components.literal()) {
            (None, _) => self.builder.scalar_bits(element, 0),
            (Some(c), Some(literal)) => self.builder.scalar_bits(element, literal.bits(c)),
            (Some(c), None) => self.reshape(
                self.apply(Op::Slice(vec![SliceDim { start: c, limit: c + 1, stride: 1 }]), &[components]),
                &[],
            ),
        };
        let operands: Terms = [x].into_iter().chain((0..x.rank()).map(start)).collect();
        Some(self.reshape(self.apply(Op::DynamicSlice(sizes.into()), &operands), &shape))
    }

    /// A look-up along one dimension at constant, rising and evenly spaced places is a strided slice.
    fn evenly_spaced_rows(
        &self,
        x: Term<'b>,
        indices: Term<'b>,
        dims: &IndexingDims,
        sizes: &[usize],
        shape: &[usize],
    ) -> Option<Term<'b>> {
        let ([d], literal) = (<[usize; 1]>::try_from(&dims.index_map[..]).ok()?, indices.literal()?);
        // The rows must come out where the dimension was.
        let rank = shape.len();
        let is_in_place = dims.window.iter().copied().eq((0..d).chain((rank + d + 1).checked_sub(x.rank())?..rank));
        if dims.collapsed[..] != [d] || !dims.operand_batching.is_empty() || !is_in_place {
            return None;
        }
        let place = |i: usize| literal.integer(i).map(|index| clamped(index, x.shape()[d], 1));
        let (start, count) = (place(0)?, indices.count());
        let stride = place(1)?
            .checked_sub(start)
            .filter(|&stride| stride > 0 && (0..count).all(|i| place(i) == Some(start + i * stride)))?;
        let mut slices: Vec<_> = sizes.iter().map(|&limit| SliceDim { start: 0, limit, stride: 1 }).collect();
        slices[d] = SliceDim { start, limit: start + (count - 1) * stride + 1, stride };
        Some(self.reshape(self.apply(Op::Slice(slices), &[x]), shape))
    }
}
