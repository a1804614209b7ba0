//! A pair of terms as a complex number, with its arithmetic.

use std::ops;

use hlolift_frontend::{Comparison, ElementType, Term, Terms};

use crate::expand::formulas::{copy_sign, is_infinite};

#[derive(Clone, Copy)]
pub(super) struct Complex<'b> {
    pub re: Term<'b>,
    pub im: Term<'b>,
}

pub(super) fn complex<'b>(re: Term<'b>, im: Term<'b>) -> Complex<'b> {
    Complex { re, im }
}

impl<'b> Complex<'b> {
    /// From both parts, or from a real number.
    pub fn of(parts: &[Term<'b>]) -> Self {
        complex(parts[0], parts.get(1).copied().unwrap_or_else(|| parts[0].like(0.0)))
    }

    pub fn parts(self) -> Terms<'b> {
        [self.re, self.im][..].into()
    }

    /// A real constant of its type.
    pub fn like(self, value: f64) -> Self {
        Self::of(&[self.re.like(value)])
    }

    pub fn map(self, f: impl Fn(Term<'b>) -> Term<'b>) -> Self {
        complex(f(self.re), f(self.im))
    }

    pub fn convert(self, part: ElementType) -> Self {
        self.map(|x| x.convert(part))
    }

    /// `i` times its conjugate. An odd function that is real on the reals is turned a quarter by doing this around it.
    pub fn swapped(self) -> Self {
        complex(self.im, self.re)
    }

    pub fn times_i(self) -> Self {
        complex(-self.im, self.re)
    }

    /// `condition ? other : self`.
    pub fn unless(self, condition: Term<'b>, other: Self) -> Self {
        complex(condition.select(other.re, self.re), condition.select(other.im, self.im))
    }

    pub fn is(self, value: f64) -> Term<'b> {
        self.re.equals(value) & self.im.equals(0.0)
    }

    pub fn is_infinite(self) -> Term<'b> {
        is_infinite(self.re) | is_infinite(self.im)
    }

    /// The order is lexicographic.
    pub fn compare(self, comparison: Comparison, other: Self) -> Term<'b> {
        let (re, im) = (self.re.compare(comparison, other.re), self.im.compare(comparison, other.im));
        self.re.equals(other.re).select(im, re)
    }
}

impl ops::Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        complex(self.re + other.re, self.im + other.im)
    }
}

impl ops::Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        complex(self.re - other.re, self.im - other.im)
    }
}

impl ops::Neg for Complex<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(|x| -x)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}

impl<'b> ops::Div for Complex<'b> {
    type Output = Self;

    /// Smith's method, which divides through by the divisor's larger part. Where that gives two NaNs, the zeros and
    /// infinities are recovered as in Annex G of C99.
    fn div(self, divisor: Self) -> Self {
        let is_turned = divisor.re.abs().lt(divisor.im.abs());
        let [a, b] = [self, divisor].map(|z| z.unless(is_turned, z.times_i()));
        let ratio = b.im / b.re;
        let quotient = complex(a.re + a.im * ratio, a.im - a.re * ratio).map(|x| x / (b.re + b.im * ratio));

        let is_finite = |z: Self| z.re.is_finite() & z.im.is_finite();
        let direction = |z: Self| z.map(|x| copy_sign(is_infinite(x).convert(x.element()), x));
        let conjugate = complex(divisor.re, -divisor.im);
        let recovered = quotient
            .unless(is_finite(self) & divisor.is_infinite(), (self * direction(conjugate)).map(|x| x * 0.0))
            .unless(self.is_infinite() & is_finite(divisor), (direction(self) * conjugate).map(|x| x * f64::INFINITY))
            .unless(divisor.is(0.0), self.map(|x| x * copy_sign(x.like(f64::INFINITY), divisor.re)));
        quotient.unless(quotient.re.is_nan() & quotient.im.is_nan(), recovered)
    }
}
