//! Vectors gather only elements of 32 bits or more, so a narrower table that is looked into many times is widened first.

use hlolift_frontend::{ElementType, Op, Term};

/// How many times an element must be read in the mean, and the most elements, which keeps the table in a cache.
const FEWEST_READS: usize = 8;
const LONGEST: usize = 1 << 16;

pub fn widened<'b>(gather: &Op, sizes: &[usize], table: Term<'b>, indices: Term<'b>) -> Option<Term<'b>> {
    let (builder, element) = (table.builder, table.element());
    let is_narrow = element.bits() < 32 && !element.is_float() && sizes.iter().all(|&size| size == 1);
    if !is_narrow || table.count() > LONGEST || indices.count() < FEWEST_READS * table.count() {
        return None;
    }
    let wide = builder.apply(Op::Barrier, &[table.convert(ElementType::S32)]);
    Some(builder.apply(gather.clone(), &[wide, indices]).convert(element))
}
