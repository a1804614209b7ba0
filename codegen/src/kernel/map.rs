//! The loop kernel: every result's element at each position, or each element of an update.

use hlolift_frontend::{Function, Op, Value};
use hlolift_passes::plan::{is_stack, updates_in_place};

use super::elements::{Elements, Mode, Source};
use crate::emit::{Access, Address, Pack};
use crate::index::{Algebra, Expr, Index, MANY_PARTS, Nest, Points, Width, start};

/// A value that a kernel stores: a result, the update that a result takes in place, or one part of a stack.
#[derive(Clone, Copy)]
struct Stored {
    value: Value,
    result: usize,
    /// Its number in a stack.
    part: usize,
}

fn stored(function: &Function) -> Vec<Stored> {
    let parts = |(result, value): (usize, &Value)| {
        let values = match function.producer(*value) {
            Some(root) if updates_in_place(function, root) > 0 => &root.operands[1..2],
            Some(root) if function.results().len() == 1 && is_stack(function, root) => &root.operands[..],
            _ => std::slice::from_ref(value),
        };
        values.iter().enumerate().map(|(part, &value)| Stored { value, result, part }).collect::<Vec<_>>()
    };
    function.results().iter().enumerate().flat_map(parts).collect()
}

/// The elementwise results from which elementwise work alone leads to the parts, the last first.
fn elementwise_sources(function: &Function, parts: &[Stored]) -> Vec<Value> {
    let (mut is_read, mut sources) = (vec![false; function.value_count()], Vec::new());
    parts.iter().for_each(|part| is_read[part.value.index()] = true);
    for instruction in function.instructions().iter().rev().filter(|instruction| instruction.op.is_elementwise()) {
        if is_read[instruction.result().index()] {
            sources.push(instruction.result());
            instruction.operands.iter().for_each(|operand| is_read[operand.index()] = true);
        }
    }
    sources
}

impl Stored {
    /// Where in its result the element at a position goes.
    fn destination(self, algebra: &mut Algebra, function: &Function, position: Expr) -> Index {
        let result = function.results()[self.result];
        let (own, whole) = (&function.ty(self.value).shape, &function.ty(result).shape);
        let mut index = algebra.index_at(position, own);
        match function.producer(result).filter(|_| result != self.value).map(|root| (&root.op, &root.operands)) {
            Some((&Op::Concatenate(d), _)) => index[d] = algebra.shifted(index[d], (self.part * own[d]) as i64),
            Some((_, operands)) => {
                for (d, x) in index.iter_mut().enumerate() {
                    let first = start(algebra, function, operands[2 + d], Index::new(), whole[d] - own[d]);
                    *x = algebra.add(*x, first);
                }
            }
            None => {}
        }
        index
    }
}

impl Elements<'_> {
    pub(super) fn plan_map(&mut self, width: Width) -> Nest {
        let (function, stored) = (self.function, stored(self.function));
        let strides = &self.strides[function.parameters().len()..];
        let points = (function.ty(stored[0].value).count(), Points::Independent);
        Nest::plan(&mut self.algebra, (function, &self.strides), width, points, &|survey, position| {
            for part in &stored {
                survey.read_at(part.value, position);
                let index = part.destination(survey.algebra, function, position);
                survey.write(&index, &strides[part.result], function.ty(part.value).element.bytes());
            }
        })
    }

    /// Returns the number of tasks.
    pub(super) fn map(&mut self, results: &[Address], is_parallel: bool) -> usize {
        let nest = self.plan_map(self.width());
        (self.prefetches, self.streams) = (nest.prefetches, self.overflows_caches());
        let (tasks, share) = if is_parallel { self.share(&nest) } else { (1, None) };
        self.walk(&nest, share, &mut Vec::new(), &mut |this, point, _| this.store_results(results, point.position));
        if self.streams {
            self.e.fence();
        }
        tasks
    }

    /// Whether the results would mostly leave the caches before anything reads them. A result that takes an operand's
    /// place does not count, as its lines are at hand already.
    fn overflows_caches(&self) -> bool {
        let (function, stored) = (self.function, stored(self.function));
        let cache = self.e.target().cache_to_bypass(stored.len());
        let Some(cache) = cache.filter(|_| self.e.bits() > 128) else { return false };
        let points = function.ty(stored[0].value).count();
        let bytes = |value: Value| function.ty(value).count().min(points) * function.ty(value).element.bytes();
        let read: usize = function.parameters().iter().map(|&parameter| bytes(parameter)).sum();
        let written: usize = stored.iter().map(|part| bytes(part.value)).sum();
        let is_apart = self.sources.iter().all(|source| matches!(source, Source::Memory(_, Access::ReadOnly)));
        is_apart && read + written >= cache / 4 * 3
    }

    /// Computes all results at a position before it stores any, since a result may take an operand's place. A stack
    /// never does, so each part is stored at once, which frees its registers. One of many parts is computed in the
    /// function's order: part by part, a butterfly network would start all its branches and finish none.
    pub(super) fn store_results(&mut self, results: &[Address], position: Expr) {
        let (function, mut stored) = (self.function, stored(self.function));
        let mut early = Vec::new();
        if results.len() == 1 && stored.len() > MANY_PARTS {
            stored.sort_by_key(|part| part.value);
            early = elementwise_sources(function, &stored);
        }
        for group in stored.chunks(results.len()) {
            while let Some(value) = early.pop_if(|value| *value < group[0].value) {
                self.value_at(value, position);
            }
            let packs: Vec<Pack> = group.iter().map(|part| self.value_at(part.value, position)).collect();
            for (part, pack) in group.iter().zip(&packs) {
                let index = part.destination(&mut self.algebra, function, position);
                let offset = self.algebra.offset(&index, &self.strides[function.parameters().len() + part.result]);
                self.store(pack, results[part.result], offset);
                self.note_store(part.result, offset, pack);
            }
        }
    }

    /// Unrolls the update of a dense array in memory. It reads everything before it stores anything.
    pub fn update(&mut self, target: Address) {
        let (function, update) = (self.function, stored(self.function)[0]);
        if self.mode == Mode::Loops {
            let position = self.algebra.lane(function.ty(update.value).count());
            return self.store_results(&[target], position);
        }
        let (packs, ty) = (self.whole(update.value), function.ty(function.results()[0]));
        let locate = |position| {
            let position = self.algebra.constant(position as i64);
            let index = update.destination(&mut self.algebra, function, position);
            let offset = self.algebra.position(&index, &ty.shape);
            self.address(target, ty.element, offset)
        };
        let addresses: Vec<Address> = (0..packs.len()).map(locate).collect();
        packs.iter().zip(addresses).for_each(|(pack, address)| self.e.store(pack, address));
    }
}
