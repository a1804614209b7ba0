//! A concatenation of very many parts becomes a tree of shorter ones, as a kernel keeps an address on the stack for
//! each of its operands.

use hlolift_frontend::{Op, Term};

const MOST_PARTS: usize = 256;

pub fn in_groups<'b>(parts: &[Term<'b>], dimension: usize) -> Option<Term<'b>> {
    if parts.len() <= MOST_PARTS {
        return None;
    }
    let builder = parts[0].builder;
    let stored = |group| builder.apply(Op::Barrier, &[builder.concatenate(group, dimension)]);
    let groups: Vec<Term> = parts.chunks(MOST_PARTS).map(stored).collect();
    in_groups(&groups, dimension).or_else(|| Some(builder.concatenate(&groups, dimension)))
}
