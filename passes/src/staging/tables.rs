//! Vectors gather only elements of 32 bits or more, so a narrower table that is looked into many times is widened first.

use hlolift_frontend::{ElementType, Op, Term};

use crate::machine::Core;

/// How many times an element must be read in the mean.
const FEWEST_READS: usize = 8;

pub fn widened<'b>(gather: &Op, sizes: &[usize], table: Term<'b>, indices: Term<'b>, core: &Core) -> Option<Term<'b>> {
    let (builder, element) = (table.builder, table.element());
    let is_narrow = element.bits() < 32 && !element.is_float() && sizes.iter().all(|&size| size == 1);
    if !is_narrow
        || !core.stays_in_l2(table.count() * ElementType::S32.bytes())
        || indices.count() < FEWEST_READS * table.count()
    {
        return None;
    }
    let wide = builder.apply(Op::Barrier, &[table.convert(ElementType::S32)]);
    Some(builder.apply(gather.clone(), &[wide, indices]).convert(element))
}
