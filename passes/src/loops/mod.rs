//! `while-simplifier`, `loop-fission` and `update-mover`.
//!
//! The first makes `for i < 2: x = x * exp(c)` into `e = exp(c); x * e * e`. The second makes
//! `for i: s = f(s, log(x[i]))` into `l = log(x); for i: s = f(s, l[i])`.

mod batch;
mod counted;
mod duplicates;
mod fission;
mod grouped_trips;
mod invariants;
mod updates;

pub use fission::split_loops;
use hlolift_frontend::Body;
pub use invariants::{hoist_invariants, sink_constants, unchanged};
pub use updates::move_updates;

pub fn simplify_loops(root: &Body) -> Body {
    let root = duplicates::merge_duplicates(&crate::rewrite::map_functions(root, |body, _| sink_constants(body)));
    hoist_invariants(&counted::simplify_counted(&root))
}
