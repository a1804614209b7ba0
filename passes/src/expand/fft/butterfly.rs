//! Short Fourier transforms as formulas, by Cooley and Tukey's recursion down to odd lengths.

use hlolift_frontend::Term;

use super::twiddles::root_of_unity;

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

    /// `self ± other * (c + i s)`. With the larger of `c` and `s` taken out, each part of the product is one
    /// multiply-add, and so is each part of the two sums.
    fn plus_and_minus(self, other: Self, (c, s): (f64, f64)) -> [Self; 2] {
        let (turned, (c, s)) = match c.abs() >= s.abs() {
            true => (other.plus_turned(other, (0.0, s / c)), (c, 0.0)),
            false => (other.plus_turned(other, (0.0, -c / s)), (0.0, s)),
        };
        [self.plus_turned(turned, (c, s)), self.plus_turned(turned, (-c, -s))]
    }

    /// From a real part, and perhaps an imaginary one.
    pub fn of(parts: &[Term<'b>]) -> Self {
        Self { re: parts[0], im: parts.get(1).copied() }
    }

    pub fn parts(self) -> [Term<'b>; 2] {
        [self.re, self.im.unwrap_or_else(|| self.re.like(0.0))]
    }

    pub fn times(self, other: Self) -> Self {
        let [re, im] = other.parts();
        match self.im {
            None => Self { re: self.re * re, im: Some(self.re * im) },
            Some(own) => Self { re: self.re * re - own * im, im: Some(self.re * im + own * re) },
        }
    }
}

/// The transform of `n` inputs. Each is asked for just before its use, so that few values are alive at a time.
pub fn transform<'b>(n: usize, input: &dyn Fn(usize) -> Number<'b>) -> Vec<Number<'b>> {
    if n % 2 == 1 {
        return of_odd_length(n, input);
    }
    let [even, odd] = [0, 1].map(|first| transform(n / 2, &|j| input(first + 2 * j)));
    let pairs: Vec<_> = (0..n / 2).map(|k| even[k].plus_and_minus(odd[k], root_of_unity(k, n))).collect();
    (0..n).map(|k| pairs[k % (n / 2)][k / (n / 2)]).collect()
}

/// Inputs `j` and `n - j` meet conjugate roots, so cosines multiply only their sum, and sines their difference.
/// Outputs `k` and `n - k` share both totals.
fn of_odd_length<'b>(n: usize, input: &dyn Fn(usize) -> Number<'b>) -> Vec<Number<'b>> {
    let pairs: Vec<_> = (1..=n / 2).map(|j| (j, input(j).plus_and_minus(input(n - j), (1.0, 0.0)))).collect();
    let origin = input(0);
    let cosines =
        |k| pairs.iter().fold(origin, |total, &(j, [sum, _])| total.plus_turned(sum, (root_of_unity(j * k, n).0, 0.0)));
    let mut y = vec![cosines(0); n];
    for k in 1..=n / 2 {
        // The first sine is taken out, and comes back in the last multiply-add.
        let first = root_of_unity(k, n).1;
        let sines = pairs[1..].iter().fold(pairs[0].1[1], |total, &(j, [_, difference])| {
            total.plus_turned(difference, (root_of_unity(j * k, n).1 / first, 0.0))
        });
        [y[k], y[n - k]] = cosines(k).plus_and_minus(sines, (0.0, first));
    }
    y
}
