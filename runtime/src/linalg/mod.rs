//! The factorisations and solves behind LAPACK calls, for f32, f64 and their complex twins.
//!
//! They keep LAPACK's conventions for reflectors, pivots and `info`. They never allocate, and give the same bits on every
//! CPU. (`faer` would allocate its packing buffers in a thread's first call, which a compiled function must not.)
//!
//! Compiled code calls `int32_t hlolift_NAME(operands, results, scratch, arguments)`. The arguments are the element type (0
//! to 3 for f32, f64, c64, c128), the batch size, the scratch's size in bytes, and four numbers that each routine
//! describes. Matrices are dense and column-major; the compiler transposes, and reduces other sides and triangles to these.
//!
//! The compiler writes `potrf`, `getrf`, `trsm`, `geqrf`, `orgqr` and `ormqr` itself. Stored objects and printed HLO of
//! format 1 may call them here.

mod bidiagonal;
mod call;
mod eigenvectors;
mod householder;
mod matrix;
mod merge;
mod schur;
mod secular;
mod spectral;
#[cfg(test)]
mod tests;
mod triangular;
mod tridiagonal;

use call::Call;
use num_complex::Complex;

macro_rules! routines {
    ($($symbol:ident => $module:ident::$routine:ident,)*) => {
        $(
            /// # Safety
            /// The buffers have the sizes that the arguments imply, and no result overlaps another buffer.
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $symbol(operands: *const *const u8, results: *const *mut u8, scratch: *mut u8, arguments: *const [usize; 7]) -> i32 {
                // SAFETY: the caller passes seven arguments.
                let [element, batch, scratch_bytes, sizes @ ..] = unsafe { *arguments };
                let routine = [$module::$routine::<f32>, $module::$routine::<f64>, $module::$routine::<Complex<f32>>, $module::$routine::<Complex<f64>>][element];
                for item in 0..batch {
                    // SAFETY: the caller vouches for the buffers.
                    routine(&mut unsafe { Call::new(operands, results, item, scratch, scratch_bytes) }, sizes);
                }
                0
            }
        )*

        pub(crate) fn symbol(name: &str) -> Option<*const u8> {
            [$((stringify!($symbol), $symbol as *const u8)),*].into_iter().find(|entry| entry.0 == name).map(|entry| entry.1)
        }
    };
}

routines! {
    hlolift_potrf => triangular::potrf,
    hlolift_getrf => triangular::getrf,
    hlolift_trsm => triangular::trsm,
    hlolift_gtsv => tridiagonal::gtsv,
    hlolift_lagts => tridiagonal::lagts,
    hlolift_geqrf => householder::geqrf,
    hlolift_geqp3 => householder::geqp3,
    hlolift_orgqr => householder::orgqr,
    hlolift_ormqr => householder::ormqr,
    hlolift_gehrd => householder::gehrd,
    hlolift_sytrd => householder::sytrd,
    hlolift_syev => spectral::syev,
    hlolift_gesvd => spectral::gesvd,
    hlolift_bdsqr => bidiagonal::bdsqr,
    hlolift_merge_eigen => merge::merge_eigen,
    hlolift_merge_singular => merge::merge_singular,
    hlolift_gees => schur::gees,
    hlolift_geev => eigenvectors::geev,
}
