//! Sine, cosine and tangent of `x = n pi / 2 + r` with `|r| <= pi / 4`, and the arctangent.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use hlolift_frontend::ElementType::{F32, F64};

use super::coefficients::{ATAN, COS, HALF_PI_24, HALF_PI_33, HALF_PI_53, SIN, TAN};
use super::exact::ordered_sum;
use super::{ByType, ROUNDER, has_fma, huge_angle, is_single, odd_polynomial, polynomial};
use crate::emit::formula::Term;

/// `r`, and an integer whose two lowest bits are those of `n`. The functions of one angle share this.
fn reduce(x: Term<'_>) -> [Term<'_>; 2] {
    x.remembered("angle", || {
        let rounded = x.mul_add(FRAC_2_PI, ROUNDER.of(x));
        let n = rounded - ROUNDER.of(x);
        // The first step is exact, and the last either matters or rounds nothing away.
        let (r, limit) = if has_fma(x) {
            let pieces = ByType(HALF_PI_24, HALF_PI_53).of(x);
            (pieces.iter().fold(x, |r, piece| n.mul_add(-piece, r)), ByType(16, 30).of(x))
        } else if is_single(x) {
            let (x, n) = (x.convert(F64), n.convert(F64));
            ((x - n * HALF_PI_33[0] - n * (HALF_PI_33[1] + HALF_PI_33[2])).convert(F32), 16)
        } else {
            let (second, second_error) = ordered_sum(x - n * HALF_PI_33[0], n * -HALF_PI_33[1]);
            let (third, third_error) = ordered_sum(second, n * -HALF_PI_33[2]);
            (third - (n * HALF_PI_33[3] - (second_error + third_error)), 20)
        };
        let (huge, quadrant) = (x.abs().gt(2f64.powi(limit)), rounded.bits());
        huge.rarely([r, quadrant], || {
            let [exact_r, exact_quadrant] = huge_angle::reduce(x);
            [r.unless(huge, exact_r), quadrant.unless(huge, exact_quadrant)]
        })
    })
}

/// Bit 1 of the integer as a float's sign.
fn second_bit_as_sign<'f>(quadrant: Term<'f>, x: Term<'f>) -> Term<'f> {
    (quadrant << ByType(30, 62).of(x)).as_float().sign_bit()
}

/// `sin r` and `cos r`, and whether `n` is even.
fn reduced<'f>(r: Term<'f>, quadrant: Term<'f>) -> (Term<'f>, Term<'f>, Term<'f>) {
    let z = r * r;
    (odd_polynomial(r, SIN), z.mul_add(polynomial(z, COS.of(r)), 1.0), (quadrant & 1).eq(0))
}

pub fn sin(x: Term<'_>) -> Term<'_> {
    let [r, quadrant] = reduce(x);
    let (sine, cosine, even) = reduced(r, quadrant);
    cosine.unless(even, sine) ^ second_bit_as_sign(quadrant, x)
}

pub fn cos(x: Term<'_>) -> Term<'_> {
    let [r, quadrant] = reduce(x);
    let (sine, cosine, even) = reduced(r, quadrant);
    sine.unless(even, cosine) ^ second_bit_as_sign(quadrant + 1, x)
}

pub fn tan(x: Term<'_>) -> Term<'_> {
    let [r, quadrant] = reduce(x);
    let tangent = odd_polynomial(r, TAN);
    (-1.0 / tangent).unless((quadrant & 1).eq(0), tangent)
}

/// The arctangent of the lesser size over the greater, reflected into its octant.
pub fn atan2<'f>(y: Term<'f>, x: Term<'f>) -> Term<'f> {
    let (across, up) = (x.abs(), y.abs());
    let steep = up.gt(across);
    let ratio = up.unless(steep, across) / across.unless(steep, up);
    // Two infinities make a diagonal, and two zeros lie on the axis.
    let ratio = ratio.unless(up.eq(across), x.constant(1.0).unless(up.eq(0.0), 0.0));
    let angle = odd_polynomial(ratio, ATAN);
    let behind = x.bits().lt(0);
    let axis = x.constant(0.0).unless(behind, PI).unless(steep, FRAC_PI_2);
    // What the rounded `pi` lacks, as a part of it.
    let shortfall = ByType(-2.7827534378485793e-8, 3.8981718325193755e-17).of(x);
    (axis + axis.mul_add(shortfall, angle.unless(steep ^ behind, -angle))) | y.sign_bit()
}
