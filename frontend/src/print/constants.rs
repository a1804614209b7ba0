//! Constants as text that reads back to the same bits.

use crate::{ElementType, Literal, NonFinite};

/// One element, from its little-endian bytes, in the fewest digits that tell it from its neighbours.
pub fn element_text(element: ElementType, bytes: &[u8]) -> String {
    if element.is_complex() {
        let (real, imaginary) = bytes.split_at(bytes.len() / 2);
        return format!("({}, {})", element_text(element.real(), real), element_text(element.real(), imaginary));
    }
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let unused = 64 - element.bits();
    let Some(format) = element.float_format() else {
        return match element {
            ElementType::Pred => (bits != 0).to_string(),
            _ if element.is_signed() => ((bits << unused) as i64 >> unused).to_string(),
            _ => bits.to_string(),
        };
    };
    let value = format.decode(bits);
    if value.is_nan() {
        let is_ieee = format.non_finite == NonFinite::Ieee;
        let sign =
            if bits & format.sign_mask() != 0 && format.non_finite != NonFinite::NanNegativeZero { "-" } else { "" };
        return match bits & format.magnitude_mask() {
            code if is_ieee && code != format.nan() => format!("{sign}nan({:#x})", code - format.overflow()),
            _ => format!("{sign}nan"),
        };
    }
    // Readers go through f64. The shortest digits of an f32 may round differently that way.
    let short = format!("{:?}", value as f32);
    let text = if short.parse().is_ok_and(|read| format.encode(read) == bits) { short } else { format!("{value:?}") };
    text.strip_suffix(".0").map_or(text.clone(), str::to_owned)
}

/// Nested braces, as in `{{1, 2}, {3, 4}}`.
pub(super) fn literal_text(literal: &Literal) -> String {
    fn write(text: &mut String, element: ElementType, shape: &[usize], bytes: &[u8]) {
        let Some((&count, inner)) = shape.split_first() else { return text.push_str(&element_text(element, bytes)) };
        text.push('{');
        for row in 0..count {
            text.push_str(if row > 0 { ", " } else { "" });
            write(text, element, inner, &bytes[row * (bytes.len() / count)..][..bytes.len() / count]);
        }
        text.push('}');
    }
    let mut text = String::new();
    write(&mut text, literal.ty().element, &literal.ty().shape, literal.bytes());
    text
}
