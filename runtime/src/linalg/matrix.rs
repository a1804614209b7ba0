//! Numbers, column-major matrices, and the loops over columns that everything else spends its time in.

use core::ops::{Index, IndexMut};

use num_complex::{Complex, ComplexFloat};
use num_traits::NumAssign;

/// A real or complex float. What is computed once for a column, such as a norm or a rotation, is computed in f64.
pub trait Scalar: ComplexFloat + NumAssign {
    type Part: Scalar;
    type Pair: Scalar;
    const IS_COMPLEX: bool;
    const EPSILON: f64;

    fn wide(self) -> Complex<f64>;
    /// A real type drops the imaginary part.
    fn narrow(value: Complex<f64>) -> Self;
    fn times(self, factor: f64) -> Self;
    /// A quotient that does not overflow on its way.
    fn over(self, divisor: Self) -> Self;

    fn real(value: f64) -> Self {
        Self::narrow(value.into())
    }

    /// `|re| + |im|`, by which LAPACK compares sizes.
    fn size(self) -> f64 {
        self.wide().l1_norm()
    }
}

macro_rules! scalars {
    ($($real:ty),*) => {$(
        impl Scalar for $real {
            type Part = $real;
            type Pair = Complex<$real>;
            const IS_COMPLEX: bool = false;
            const EPSILON: f64 = <$real>::EPSILON as f64;

            fn wide(self) -> Complex<f64> {
                f64::from(self).into()
            }
            fn narrow(value: Complex<f64>) -> Self {
                value.re as $real
            }
            fn times(self, factor: f64) -> Self {
                self * factor as $real
            }
            fn over(self, divisor: Self) -> Self {
                self / divisor
            }
        }

        impl Scalar for Complex<$real> {
            type Part = $real;
            type Pair = Self;
            const IS_COMPLEX: bool = true;
            const EPSILON: f64 = <$real>::EPSILON as f64;

            fn wide(self) -> Complex<f64> {
                Complex::new(self.re.into(), self.im.into())
            }
            fn narrow(value: Complex<f64>) -> Self {
                Complex::new(value.re as $real, value.im as $real)
            }
            fn times(self, factor: f64) -> Self {
                self * factor as $real
            }
            fn over(self, divisor: Self) -> Self {
                let size = divisor.re.abs().max(divisor.im.abs());
                (self / size) / (divisor / size)
            }
        }
    )*};
}

scalars!(f32, f64);

pub struct Matrix<'a, T> {
    pub data: &'a mut [T],
    pub rows: usize,
}

impl<'a, T: Scalar> Matrix<'a, T> {
    pub fn copy_of(source: &[T], data: &'a mut [T], rows: usize) -> Self {
        data.copy_from_slice(source);
        Matrix { data, rows }
    }

    /// Ones on the diagonal. With no data, it stands for vectors that are not wanted, and work on it is nothing.
    pub fn identity(data: &'a mut [T], rows: usize) -> Self {
        data.fill(T::zero());
        data.iter_mut().step_by(rows + 1).take(rows).for_each(|diagonal| *diagonal = T::one());
        Matrix { data, rows }
    }

    pub fn columns(&self) -> usize {
        self.data.len() / self.rows
    }

    pub fn column(&mut self, column: usize) -> &mut [T] {
        &mut self.data[column * self.rows..][..self.rows]
    }

    /// The columns before one, that column, and those after it.
    pub fn around(&mut self, column: usize) -> (Matrix<'_, T>, &mut [T], Matrix<'_, T>) {
        let (before, rest) = self.data.split_at_mut(column * self.rows);
        let (own, after) = rest.split_at_mut(self.rows);
        (Matrix { data: before, rows: self.rows }, own, Matrix { data: after, rows: self.rows })
    }

    /// The columns from one on.
    pub fn columns_from(&mut self, first: usize) -> impl Iterator<Item = &mut [T]> {
        self.data.chunks_exact_mut(self.rows).skip(first)
    }

    /// The entries of two different columns, row by row. Columns that the matrix lacks have none.
    pub fn pairs(&mut self, a: usize, b: usize) -> impl Iterator<Item = (&mut T, &mut T)> {
        let [a, b] = self
            .data
            .get_disjoint_mut([a, b].map(|column| column * self.rows..(column + 1) * self.rows))
            .unwrap_or_default();
        a.iter_mut().zip(b)
    }

    pub fn swap_columns(&mut self, a: usize, b: usize) {
        self.pairs(a, b).for_each(|(x, y)| core::mem::swap(x, y));
    }

    /// Divides by a power of two that brings the entries to about 1, and returns it; none if an entry is not finite.
    pub fn normalise(&mut self) -> Option<f64> {
        let largest = self.data.iter().try_fold(0.0, |largest, x| x.is_finite().then(|| part_size(*x).max(largest)))?;
        let limit = if T::EPSILON > f64::EPSILON { 126 } else { 1022 };
        let scale = if largest == 0.0 { 1.0 } else { libm::scalbn(1.0, libm::ilogb(largest).clamp(-limit, limit)) };
        self.data.iter_mut().for_each(|x| *x = x.times(1.0 / scale));
        Some(scale)
    }
}

impl<T> Index<(usize, usize)> for Matrix<'_, T> {
    type Output = T;
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.data[column * self.rows + row]
    }
}

impl<T> IndexMut<(usize, usize)> for Matrix<'_, T> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.data[column * self.rows + row]
    }
}

fn part_size<T: Scalar>(x: T) -> f64 {
    x.wide().re.abs().max(x.wide().im.abs())
}

/// The Euclidean norm, without overflow or underflow on its way.
pub fn norm<T: Scalar>(x: &[T]) -> f64 {
    let squares = |scale: f64| x.iter().map(|x| (x.wide() * scale).norm_sqr()).sum::<f64>();
    let scale = match squares(1.0) {
        ..1e-280 => 1e160,
        1e280.. => 1e-160,
        plain => return libm::sqrt(plain),
    };
    libm::sqrt(squares(scale)) / scale
}

/// The first of the largest.
pub fn largest(sizes: impl Iterator<Item = f64>) -> usize {
    sizes.enumerate().reduce(|best, next| if next.1 > best.1 { next } else { best }).map_or(0, |best| best.0)
}

/// Runs a loop over so many entries, with 256-bit vectors if the CPU has them. Nothing is fused, so the bits are the same.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn vectorised<R>(length: usize, work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        cpufeatures::new!(avx2, "avx2");
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if length >= 16 && avx2::get() {
            // SAFETY: the CPU has the feature.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// `x^H y`, in sixteen sums that can share vector registers.
pub fn dot<T: Scalar>(x: &[T], y: &[T]) -> T {
    let ((x_chunks, x_rest), (y_chunks, y_rest)) = (x.as_chunks::<16>(), y[..x.len()].as_chunks::<16>());
    let rest = x_rest.iter().zip(y_rest).fold(T::zero(), |sum, (x, y)| sum + x.conj() * *y);
    if x_chunks.is_empty() {
        return rest;
    }
    let sums = vectorised(
        x.len(),
        #[inline(always)]
        || {
            let mut sums = [T::zero(); 16];
            for (x, y) in x_chunks.iter().zip(y_chunks) {
                sums = core::array::from_fn(|lane| sums[lane] + x[lane].conj() * y[lane]);
            }
            sums
        },
    );
    (0..4).fold(rest, |sum, lane| sum + ((sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12])))
}

/// `y -= factor x`.
pub fn subtract<T: Scalar>(y: &mut [T], factor: T, x: &[T]) {
    vectorised(
        y.len(),
        #[inline(always)]
        move || y.iter_mut().zip(x).for_each(|(y, &x)| *y -= factor * x),
    );
}

/// Subtracts four multiples in one pass over `y`.
pub fn subtract_four<T: Scalar>(y: &mut [T], factors: [T; 4], [a, b, c, d]: [&[T]; 4]) {
    vectorised(
        y.len(),
        #[inline(always)]
        move || {
            let [p, q, r, s] = factors;
            for ((((y, &a), &b), &c), &d) in y.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                *y = *y - p * a - q * b - r * c - s * d;
            }
        },
    );
}
