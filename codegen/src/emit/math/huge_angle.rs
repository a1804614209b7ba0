//! Reduces an angle of any size (Payne and Hanek, 1983), one lane at a time, as it is rare and should stay small.
//!
//! For `|x| = m 2^e`, the bits of `2 / pi` above `2^(2 - e)` add only whole turns to `|x| 2 / pi`, and those more than 192
//! places further down cannot matter, as no f64 is within `2^-62` of a multiple of `pi / 2`. So `m` times that window of
//! bits, modulo `2^192`, is the quadrant followed by the fraction of one.

use std::f64::consts::FRAC_PI_2;

use hlolift_frontend::ElementType::{self, F64, S64, U64};

use super::coefficients::TWO_OVER_PI;
use super::exact::{ordered_sum, product};
use crate::emit::formula::Term;
use crate::emit::{Access, Address, Carried, Emitter, Pack, Word};

/// `r` and the quadrant, for every lane from `2^16` up in size. Other lanes get anything.
pub fn reduce(x: Term<'_>) -> [Term<'_>; 2] {
    let (sizes, element) = (x.abs().convert(F64).pack(), x.element());
    let [r, quadrant] = x.with(|e| each_lane(e, &sizes, element)).map(|pack| x.adopt(pack));
    let quadrant = quadrant.convert(x.bits().element());
    // An infinity becomes NaN.
    [(r.convert(element) ^ x.sign_bit()) + x * 0.0, quadrant.unless(x.lt(0.0), -quadrant)]
}

fn each_lane(e: &mut Emitter, sizes: &Pack, element: ElementType) -> [Pack; 2] {
    let (lanes, words) = (sizes.lanes, if element == F64 { &TWO_OVER_PI[..] } else { &TWO_OVER_PI[..6] });
    let angles = Address::from(e.stack_slot(8 * (2 * lanes + words.len())));
    let (quadrants, table) = (angles.plus(8 * lanes as i64), angles.plus(16 * lanes as i64));
    e.store(sizes, angles);
    let constants = e.constants(U64, words);
    e.store(&constants, table);

    let (start, end) = (e.word(0), e.word(lanes as i64));
    let (counted, lane, _) = e.begin_loop(start, end, 1, &Carried::default());
    let at_lane = e.element_address(angles.base, lane, 8);
    let bits = e.load_word(U64, at_lane, Access::Ordered);
    let [high, low] = turns(e, bits, table, words.len()).map(|word| e.from_word(S64, word));
    let quadrant = e.formula([&high], |[high]| (high + (1 << 61)) >> 62);
    let r = e.formula([&high, &low], |[high, low]| radians(high << 2 | low >> 62, low << 2));
    e.store(&r, at_lane);
    e.store(&quadrant, at_lane.plus(quadrants.offset));
    e.end_loop(counted, &Carried::default());
    [e.load(F64, lanes, angles, Access::Ordered), e.load(S64, lanes, quadrants, Access::Ordered)]
}

/// The fraction of a whole turn in the f64 with these bits, to 128 bits.
fn turns(e: &mut Emitter, bits: Word, table: Address, table_words: usize) -> [Word; 2] {
    let [zero, one, fifty_two, sixty_three] = [0, 1, 52, 63].map(|value| e.word(value));
    let [fraction, implicit, last] =
        [(1 << 52) - 1, 1 << 52, (table_words as i64 - 3) * 64 - 1].map(|value| e.word(value));
    let significand = e.and(bits, fraction);
    let significand = e.or(significand, implicit);
    // The window starts `e - 2` bits after the point, which follows the table's first word.
    let field = e.shift_right_logical(bits, fifty_two);
    let first_bit = e.add_constant(field, 64 - 2 - 1075);
    let first_bit = e.max(first_bit, zero);
    let first_bit = e.min(first_bit, last);
    let (index, back) = (e.div(first_bit, 64), e.xor(first_bit, sixty_three));
    let first = e.element_address(table.base, index, 8).plus(table.offset);
    let words = [0, 8, 16, 24].map(|offset| e.load_word(U64, first.plus(offset), Access::Ordered));
    let [high, middle, low] = [0, 1, 2].map(|index| {
        let (upper, halved) = (e.shift_left(words[index], first_bit), e.shift_right_logical(words[index + 1], one));
        let lower = e.shift_right_logical(halved, back);
        e.or(upper, lower)
    });

    let (from_middle, from_low) = (e.mul(significand, middle), e.mul_high(significand, low));
    let second = e.add(from_middle, from_low);
    let carry = e.compare_unsigned_words(hlolift_frontend::Comparison::Lt, second, from_low);
    let (from_high, from_middle) = (e.mul(significand, high), e.mul_high(significand, middle));
    let first = e.add(from_high, from_middle);
    [e.add(first, carry), second]
}

/// A signed fraction of a quadrant, in 128 bits, as an angle that is rounded about once.
fn radians<'f>(high: Term<'f>, low: Term<'f>) -> Term<'f> {
    let piece = |bits: Term<'f>, place: i32| bits.convert(F64) * 2f64.powi(-place);
    let (sum, error) = ordered_sum(piece(high & !0xffff_ffff, 64), piece(high & 0xffff_ffff, 64));
    let (sum, error) = ordered_sum(sum, error + piece(low >> 11, 117));
    let (angle, angle_error) = product(sum, sum.constant(FRAC_PI_2));
    angle + error.mul_add(FRAC_PI_2, sum.mul_add(6.123233995736766e-17, angle_error))
}
