//! Short Fourier transforms as formulas, by Cooley and Tukey's recursion down to prime lengths.

use hlolift_frontend::Term;

/// A complex value. One that is known to be real has no imaginary part.
#[derive(Clone, Copy)]
pub struct Number<'b> {
    pub re: Term<'b>,
    pub im: Option<Term<'b>>,
}

impl<'b> Number<'b> {
    /// `self + other * (c + i s)`, without the products by 0 and ±1.
    fn plus_turned(self, other: Self, (c, s): (f64, f64)) -> Self {
        let step = |total: Option<Term<'b>>, (part, factor): (Option<Term<'b>>, f64)| match (
            total,
            part.filter(|_| factor != 0.0),
        ) {
            (total, None) => total,
            (None, Some(part)) => Some(if factor == 1.0 {
                part
            } else if factor == -1.0 {
                -part
            } else {
                part * factor
            }),
            (Some(total), Some(part)) => Some(if factor == 1.0 {
                total + part
            } else if factor == -1.0 {
                total - part
            } else {
                total + part * factor
            }),
        };
        let re = [(Some(other.re), c), (other.im, -s)].into_iter().fold(Some(self.re), step);
        Self {
            re: re.expect("it starts from a value"),
            im: [(other.im, c), (Some(other.re), s)].into_iter().fold(self.im, step),
        }
    }

    pub fn times(self, re: Term<'b>, im: Term<'b>) -> Self {
        match self.im {
            None => Self { re: self.re * re, im: Some(self.re * im) },
            Some(own) => Self { re: self.re * re - own * im, im: Some(self.re * im + own * re) },
        }
    }
}

/// The transform of `x`, where `root(k, n)` is the `k`th power of the `n`th root of unity that it uses.
pub fn transform<'b>(x: &[Number<'b>], root: &dyn Fn(usize, usize) -> (f64, f64)) -> Vec<Number<'b>> {
    let n = x.len();
    let Some(factor) = (2..=n).find(|factor| n.is_multiple_of(*factor)) else { return x.to_vec() };
    let part = |first: usize| transform(&x[first..].iter().step_by(factor).copied().collect::<Vec<_>>(), root);
    let parts: Vec<Vec<Number>> = (0..factor).map(part).collect();
    let output = |k: usize| {
        let at = k % (n / factor);
        (1..factor).fold(parts[0][at], |total, j| total.plus_turned(parts[j][at], root(j * k, n)))
    };
    (0..n).map(output).collect()
}
