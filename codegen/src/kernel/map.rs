//! The loop kernel: every result's element at each position, or each element of an update.

use hlolift_frontend::{Function, Value};
use hlolift_passes::plan::updates_in_place;

use super::elements::Elements;
use crate::emit::{Address, Pack};
use crate::index::{Algebra, Expr, Index, start};

/// The value whose elements are stored for a result: the result itself, or the update that it takes in place.
pub fn stored(function: &Function, result: Value) -> Value {
    function
        .producer(result)
        .filter(|update| updates_in_place(function, update) > 0)
        .map_or(result, |update| update.operands[1])
}

/// Where in a result the stored element at a position goes.
fn destination(algebra: &mut Algebra, function: &Function, result: Value, position: Expr) -> Index {
    let (part, whole) = (&function.ty(stored(function, result)).shape, &function.ty(result).shape);
    let mut index = algebra.index_at(position, part);
    if let Some(update) = function.producer(result).filter(|update| updates_in_place(function, update) > 0) {
        for (d, x) in index.iter_mut().enumerate() {
            let first = start(algebra, function, update.operands[2 + d], Index::new(), whole[d] - part[d]);
            *x = algebra.add(*x, first);
        }
    }
    index
}

impl Elements<'_> {
    /// Returns the number of tasks.
    pub(super) fn map(&mut self, results: &[Address], is_parallel: bool) -> usize {
        let function = self.function;
        let strides = self.strides[function.parameters().len()..].to_vec();
        let nest = self.plan(function.ty(stored(function, function.results()[0])).count(), 0, &|survey, position| {
            for (&result, strides) in function.results().iter().zip(&strides) {
                survey.read_at(stored(function, result), position);
                let index = destination(survey.algebra, function, result, position);
                survey.write(&index, strides, function.ty(result).element.bytes());
            }
        });
        let (tasks, share) = if is_parallel { self.share(&nest) } else { (1, None) };
        self.walk(&nest, share, &mut Vec::new(), &mut |this, point, _| this.store_results(results, point.position));
        tasks
    }

    /// Computes all results at a position before it stores any, since a result may take an operand's place.
    pub(super) fn store_results(&mut self, results: &[Address], position: Expr) {
        let function = self.function;
        let packs: Vec<Pack> =
            function.results().iter().map(|&result| self.value_at(stored(function, result), position)).collect();
        for (j, (&result, pack)) in function.results().iter().zip(&packs).enumerate() {
            let index = destination(&mut self.algebra, function, result, position);
            let offset = self.algebra.offset(&index, &self.strides[function.parameters().len() + j]);
            self.store(pack, results[j], offset);
        }
    }

    /// Unrolls the update of a dense array in memory. It reads everything before it stores anything.
    pub fn update(&mut self, target: Address) {
        let (function, result) = (self.function, self.function.results()[0]);
        let (packs, ty) = (self.whole(stored(function, result)), function.ty(result));
        let locate = |position| {
            let position = self.algebra.constant(position as i64);
            let index = destination(&mut self.algebra, function, result, position);
            let offset = self.algebra.position(&index, &ty.shape);
            self.address(target, ty.element, offset)
        };
        let addresses: Vec<Address> = (0..packs.len()).map(locate).collect();
        packs.iter().zip(addresses).for_each(|(pack, address)| self.e.store(pack, address));
    }
}
