//! The loop kernel.

use super::elements::Elements;
use super::loops::walk;
use super::stores::Stores;
use crate::emit::Pack;
use crate::index::Expr;
use crate::schedule::{MapLoops, Stored};

/// A result may take an operand's place, so all are computed at a position before any is stored. A stack never does, so
/// each of its parts is stored at once, which frees its registers.
pub fn emit(x: &mut Elements, loops: &MapLoops, stores: &mut Stores) {
    walk(x, &loops.nest, loops.split, &mut Vec::new(), &mut |x, point, _| {
        let mut early = loops.early.iter().rev().peekable();
        for group in loops.stored.chunks(stores.results.len()) {
            while let Some(&value) = early.next_if(|&&value| value < group[0].value) {
                x.value_at(value, point.position);
            }
            store_together(x, group, point.position, stores);
        }
        if point.ends_vector {
            stores.flush(x.e);
        }
    });
}

pub fn store_together(x: &mut Elements, parts: &[Stored], position: Expr, stores: &mut Stores) {
    let packs: Vec<Pack> = parts.iter().map(|part| x.value_at(part.value, position)).collect();
    for (part, pack) in parts.iter().zip(&packs) {
        let index = part.destination(&mut x.algebra, x.function, position);
        let offset = x.algebra.offset(&index, &x.strides[x.function.parameters().len() + part.result]);
        stores.store(x, part.result, offset, pack);
    }
}
