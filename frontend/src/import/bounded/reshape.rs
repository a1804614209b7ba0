//! Reshapes of bounded arrays: the elements that count keep their row-major order, under other sizes.
//!
//! Unless the sizes are given, each bounded dimension of the operand passes its share of its bound to one of the
//! result, its holder. With sizes of 4 and 2, `[<=6, 2, <=3]` to `[2, <=3, <=6]` gives `3 * 4/6 = 2` and `6 * 2/3 = 4`.

use super::super::site::Site;
use super::Padded;
use crate::syntax::Parsed;
use crate::syntax::attribute::integer;
use crate::{Dims, ElementType, IndexingDims, Op, Term, Terms};

/// How many positions the dimensions before this one have.
fn outer(shape: &[usize], dimension: usize) -> usize {
    shape[..dimension].iter().product()
}

struct Shapes {
    from: Dims,
    to: Dims,
    /// The dimension of the result that the program left open, as NumPy's -1 does.
    inferred: Option<usize>,
}

impl Shapes {
    /// Tells apart the runs of dimensions that the reshape keeps apart, for a dimension of either shape.
    fn run(&self, shape: &[usize], dimension: usize) -> (usize, bool) {
        let is_edge = |&edge: &usize| {
            [&self.from, &self.to].iter().all(|shape| (0..=shape.len()).any(|d| outer(shape, d) == edge))
        };
        let start = (0..=dimension).rev().map(|d| outer(shape, d)).find(is_edge).unwrap_or(1);
        // Dimensions of size 1 between two runs are a run of their own.
        (start, outer(shape, dimension + 1) == start)
    }

    fn shares_run(&self, f: usize, t: usize) -> bool {
        self.run(&self.from, f) == self.run(&self.to, t)
    }

    fn keeps(&self, f: usize, t: usize) -> bool {
        self.from[f] == self.to[t] && outer(&self.from, f) == outer(&self.to, t)
    }

    /// Which of the result's bounded dimensions holds the size of this one of the operand, as XLA chooses.
    fn holder(&self, f: usize, bounded: &[usize]) -> Option<usize> {
        let near: Dims = bounded.iter().copied().filter(|&t| self.shares_run(f, t)).collect();
        let candidates = if near.is_empty() { bounded } else { &near };
        let is_alone = (0..self.from.len()).all(|d| d == f || self.run(&self.from, d) != self.run(&self.from, f));
        match (candidates, self.inferred) {
            (&[only], _) => Some(only),
            (_, Some(inferred)) if candidates.contains(&inferred) => Some(inferred),
            _ => near.iter().find(|&&t| self.keeps(f, t)).or(near.last().filter(|_| is_alone)).copied(),
        }
    }

    /// As [`Self::holder`], where the text calls the result static: the dimension that holds the start of this one.
    fn undeclared_holder(&self, f: usize) -> Option<usize> {
        let holds_start = |&t: &usize| self.to[t] > 1 && outer(&self.to, t) <= outer(&self.from, f);
        self.inferred.filter(|&t| self.shares_run(f, t)).or_else(|| (0..self.to.len()).rfind(holds_start))
    }
}

/// The same elements under the given sizes, or else under those that follow from the operand's.
pub(super) fn reshape<'b, 't>(
    site: &Site<'_, 'b, 't>,
    x: &Padded<'b>,
    given: Option<Vec<Option<Term<'b>>>>,
) -> Parsed<'t, Padded<'b>> {
    let (to, mut bounded) = (site.fixed_result(0)?.shape, site.result(0)?.bounded_dimensions());
    let mut sizes = vec![None; to.len()];
    if let Some(given) = given {
        bounded.iter().for_each(|&t| sizes[t] = given[t]);
        return gathered(site, x, &to, sizes);
    }
    let whole = site.reshape(x.array, &to)?;
    let inferred = site.attribute(&["inferred_dimension"]).map(integer).transpose()?;
    let inferred = inferred.and_then(|t| usize::try_from(t).ok()).filter(|&t| t < to.len());
    let shapes = Shapes { from: x.array.shape(), to: to.clone(), inferred };
    let sources: Dims = (0..x.sizes.len()).filter(|&f| x.sizes[f].is_some()).collect();
    let is_declared_static = bounded.is_empty();
    if is_declared_static {
        bounded.extend(sources.iter().filter(|&&f| shapes.from[f] > 1).filter_map(|&f| shapes.undeclared_holder(f)));
        bounded.dedup();
    }
    if sources.len() == bounded.len() && sources.iter().zip(&bounded).all(|(&f, &t)| shapes.keeps(f, t)) {
        sources.iter().zip(&bounded).for_each(|(&f, &t)| sizes[t] = x.sizes[f]);
        return Ok(Padded { array: whole, sizes });
    }
    if is_declared_static && bounded.len() != 1 {
        return Ok(Padded::whole(site.reshape(x.cleared(), &to)?));
    }
    let Some(holders) = sources.iter().map(|&f| shapes.holder(f, &bounded)).collect::<Option<Dims>>() else {
        return site.unsupported(
            "the sizes of the result do not follow from the operand's; give `inferred_dimension`, or use `dynamic-reshape`",
        );
    };
    for &t in bounded.iter().filter(|t| holders.contains(t)) {
        let held = || sources.iter().zip(&holders).filter(|&(_, &holder)| holder == t).map(|(&f, _)| f);
        let bound = site.builder.scalar_bits(ElementType::S64, to[t] as u64);
        let scaled = held().fold(bound, |size, f| size * x.size(f).convert(ElementType::S64));
        let divisor: usize = held().map(|f| shapes.from[f].max(1)).product();
        sizes[t] = Some((scaled / divisor as i64).convert(ElementType::S32));
    }
    gathered(site, x, &to, sizes)
}

/// Moves the elements that count to their places under these bounds and sizes.
fn gathered<'b, 't>(
    site: &Site<'_, 'b, 't>,
    x: &Padded<'b>,
    to: &[usize],
    sizes: Vec<Option<Term<'b>>>,
) -> Parsed<'t, Padded<'b>> {
    site.require(x.array.count() > 0 && x.array.count() <= i32::MAX as usize, "the operand is empty or too large")?;
    // Each element's number among those that count, and from that its position in the padded operand.
    let result = Padded { array: site.broadcast(site.builder.scalar_bits(ElementType::S32, 0), to, &[])?, sizes };
    let mut number = (0..to.len())
        .fold(result.array, |number, d| number * result.size(d) + site.builder.iota(ElementType::S32, to, d));
    let mut position = result.array;
    for (d, stride) in x.array.ty().strides().into_iter().enumerate().rev() {
        (position, number) = (position + number % x.size(d).max(1) * stride as i64, number / x.size(d).max(1));
    }
    let dims = IndexingDims {
        collapsed: [0][..].into(),
        index_map: [0][..].into(),
        index_vector: to.len(),
        ..IndexingDims::default()
    };
    let operands: Terms = [x.cleared().reshape(&[x.array.count()]), position][..].into();
    Ok(Padded {
        array: site.apply(Op::Gather { dims: dims.into(), slice_sizes: [1][..].into() }, &operands)?,
        ..result
    })
}
