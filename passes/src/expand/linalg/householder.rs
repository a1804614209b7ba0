//! Householder reflections `H = I - tau v v^H` with LAPACK's signs, the QR factorisation, and products with its `Q`.
//!
//! Reflections act on columns, so every matrix here is held transposed, with vectors along them. A panel's reflections are
//! applied together as `I - V T V^H` (Schreiber and Van Loan, 1989).

use hlolift_frontend::{BinaryOp, ElementType, Term};

use super::blocking::{Blocking, LARGEST_IN_LANES, panels, shared_length, steps};
use super::matrix::{Entries, Matrix, repeat};
use super::solve::Triangle;
use crate::expand::formulas::copy_sign;

const LEAF: usize = LARGEST_IN_LANES;

/// The reflection for which `H^H x` is `beta` in one place, and zero after it.
pub struct Reflection<'b> {
    /// Zero before the place, and 1 in it.
    pub v: Matrix<'b>,
    pub tau: Matrix<'b>,
    pub beta: Matrix<'b>,
}

/// The larger size of each entry's parts.
pub fn sizes(x: Matrix<'_>) -> Matrix<'_> {
    x.over_parts(BinaryOp::Maximum, Term::abs)
}

/// The power of two at or below a size, but no further out than has a normal reciprocal.
pub fn power_of_two(size: Matrix<'_>) -> Matrix<'_> {
    size.map(|size| {
        let (element, bits) = (size.element(), size.element().bits());
        let least = if element == ElementType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        let exponent = size.like(f64::INFINITY).bitcast(ElementType::integer(false, bits));
        (size.bitcast(exponent.element()) & exponent).bitcast(element).max(least).min(1.0 / least)
    })
}

impl<'b> Reflection<'b> {
    /// For a row `x`. Past its end, it is the identity.
    pub fn new(x: Matrix<'b>, place: Term<'b>) -> Self {
        let at = x.column_numbers();
        let (tail, first) =
            (at.gt(place).select(x, 0.0), place.lt(x.width() as i64).beside(x).select(x.column(place), 0.0));
        let largest = sizes(tail).across(BinaryOp::Maximum);
        let scale = power_of_two(largest.zip(sizes(first), Term::max));
        let shrink = 1.0.beside(scale) / scale;
        let [tail, head] = [tail, first].map(|x| x.by_parts(|part| part * shrink));
        let [rest, own] = [tail, head].map(|x| x.over_parts(BinaryOp::Add, |part| part * part));
        let length =
            (own + rest.across(BinaryOp::Add)).zip(head.real(), |square, sign| -copy_sign(square.sqrt(), sign));
        let acts =
            first.parts()[1..].iter().fold(largest.differs(0.0), |acts, imaginary| acts | imaginary.differs(0.0));
        let beyond = head - length.as_in(x);
        Self {
            v: at.equals(place).select(1.0.beside(x), tail * acts.select(1.0.beside(x) / beyond, 0.0)),
            tau: acts.select((length.as_in(x) - head).by_parts(|part| part / length), 0.0),
            beta: acts.select(length * scale, first.real()),
        }
    }
}

fn leaf(a: Matrix<'_>) -> [Matrix<'_>; 2] {
    let count = a.height().min(a.width());
    let state = [a, a.zeros(count, a.width()), a.zeros(count, 1)];
    let [rest, done, taus] = repeat(count, [], state, |j, [], [rest, done, taus]| {
        let (own, at) = (rest.row(j), rest.column_numbers());
        let Reflection { v, tau, beta } = Reflection::new(own, j);
        let amounts = tau.conjugate() * (rest * v.conjugate()).across(BinaryOp::Add);
        let finished = at.gt(j).select(v, at.equals(j).select(beta.as_in(v), own));
        [rest - amounts * v, done.with(finished, j, 0), taus.with(tau, j, 0)]
    });
    [Matrix::stacked(&[done, rest.rows(count..a.height())]), taus]
}

impl Blocking<'_> {
    /// `Q C` or `Q^H C`, for one panel of reflections.
    fn reflected<'b>(self, c: Matrix<'b>, panel: Matrix<'b>, taus: Matrix<'b>, is_adjoint: bool) -> Matrix<'b> {
        let width = panel.height();
        let v = panel.column_numbers().gt(panel.row_numbers()).select(panel, panel.identity(width, panel.width()));
        // Each reflection sees what the earlier ones have taken away, which is a triangular system.
        let (taus, triangle) = (
            if is_adjoint { taus.conjugate() } else { taus },
            Triangle { is_lower: is_adjoint, has_unit_diagonal: true },
        );
        let overlaps = taus * v.conjugate().times(v.transposed());
        let t = self.solve_block(triangle, overlaps, taus * v.identity(width, width));
        c - c.times(v.adjoint()).times(t.transposed()).times(v)
    }

    /// `R` with the reflectors below it, and a column of their `tau`.
    pub fn qr(self, a: Matrix<'_>) -> [Matrix<'_>; 2] {
        let (n, m) = (a.height(), a.width());
        if n <= LEAF {
            return leaf(a);
        }
        let (mut factors, mut rest, mut all_taus) = (a.zeros(n, m), a, Vec::new());
        for step in steps(m.min(n), LEAF) {
            let (width, length) = (step.len(), rest.width());
            let [panel, taus] = match width <= LEAF {
                true => leaf(rest.rows(0..width)),
                false => {
                    self.shared("qr", [rest.rows(0..width).padded(width, shared_length(length, m))], |[a]| self.qr(a))
                }
            };
            let panel = panel.columns(0..length);
            factors = factors.with(panel, step.start, step.start);
            if step.end < n {
                let others = self.reflected(rest.rows(width..rest.height()), panel, taus, true);
                (factors, rest) =
                    (factors.with(others.columns(0..width), step.end, step.start), others.columns(width..length));
            }
            all_taus.push(taus);
        }
        [factors, Matrix::stacked(&all_taus)]
    }

    /// `Q C` or `Q^H C`.
    pub fn times_q<'b>(self, c: Matrix<'b>, reflectors: Matrix<'b>, taus: Matrix<'b>, is_adjoint: bool) -> Matrix<'b> {
        let (mut panels, m) = (panels(taus.height()), c.width());
        if !is_adjoint {
            panels.reverse();
        }
        panels.into_iter().fold(c, |c, step| {
            let (first, panel) = (step.start, reflectors.block(step.clone(), step.start..m));
            c.with(self.reflected(c.columns(first..m), panel, taus.rows(step), is_adjoint), 0, first)
        })
    }

    /// As many leading columns of `Q` as `reflectors` has room for. A panel leaves those before its own alone.
    pub fn q<'b>(self, reflectors: Matrix<'b>, taus: Matrix<'b>) -> Matrix<'b> {
        let (n, m) = (reflectors.height(), reflectors.width());
        panels(taus.height()).into_iter().rfold(reflectors.identity(n, m), |q, step| {
            let (first, panel) = (step.start, reflectors.block(step.clone(), step.start..m));
            q.with(self.reflected(q.block(first..n, first..m), panel, taus.rows(step), false), first, first)
        })
    }
}
