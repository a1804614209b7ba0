//! A `top_k` that its kernel does not suit becomes a sort.

use hlolift_frontend::ElementType::{Pred, S32};
use hlolift_frontend::{ArrayType, Builder, Comparison, Term, Terms};

use super::sort::{along_rows, suits_the_network};

pub fn as_sort<'b>(x: Term<'b>, k: usize, largest: bool, longest_ranked: usize) -> Option<Terms<'b>> {
    let last = x.rank() - 1;
    if x.shape()[last] > longest_ranked && suits_the_network(x.shape()[last], k) && x.element() != Pred {
        return None;
    }
    let pairs = [x.element(), x.element(), S32, S32].map(ArrayType::scalar);
    let comparison = if largest { Comparison::Gt } else { Comparison::Lt };
    let comparator = Builder::function("precedes", &pairs, |_, p| {
        vec![p[0].total_order_key().compare(comparison, p[1].total_order_key())]
    });
    Some(along_rows(&[x, x.builder.iota(S32, &x.shape(), last)], last, &comparator, k, longest_ranked))
}
