//! Arrays as people type and read them.

use std::fmt;
use std::str::FromStr;

use hlolift_frontend::{element_text, element_type_named, parse_elements};

use super::checked_type;
use crate::{Array, Error, Result};

/// An array of more elements than this shows only `EDGE` entries at each end of each dimension.
const WHOLE: usize = 1000;
const EDGE: usize = 3;
/// The most bytes that one value may be repeated to.
const MAX_FILLED: usize = 1 << 32;

/// `2x3xf32=1,2,3,4,5,6`. One value fills the whole array.
impl FromStr for Array {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || Error::usage("expected a shape, a type and values, such as 2x3xf32=1,2,3,4,5,6");
        let (mut ty, values) = text.split_once('=').ok_or_else(malformed)?;
        let mut shape = Vec::new();
        while let Some((size, rest)) = ty.split_once('x').and_then(|(size, rest)| Some((size.parse().ok()?, rest))) {
            shape.push(size);
            ty = rest;
        }
        let ty = checked_type(element_type_named(ty).ok_or_else(malformed)?, &shape)?;
        let mut bytes = parse_elements(&values.replace(['[', ']'], " "), ty.element).map_err(Error::usage)?;
        if bytes.len() == ty.element.bytes() && ty.bytes() <= MAX_FILLED {
            bytes = bytes.repeat(ty.count());
        }
        Array::from_bytes(ty.element, &shape, bytes)
    }
}

impl Array {
    /// The positions to show along a dimension. `None` stands for those left out.
    fn shown(&self, size: usize) -> Vec<Option<usize>> {
        if self.ty().count() <= WHOLE || size <= 2 * EDGE {
            return (0..size).map(Some).collect();
        }
        (0..EDGE).map(Some).chain([None]).chain((size - EDGE..size).map(Some)).collect()
    }

    /// The part that starts at a position and spans the dimensions from `depth` on, with elements padded to `width`.
    /// `widest` learns how wide they are.
    fn nested(&self, position: usize, depth: usize, width: usize, widest: &mut usize) -> String {
        let ty = self.ty();
        let Some(&size) = ty.shape.get(depth) else {
            let text = element_text(ty.element, &self.bytes()[position * ty.element.bytes()..][..ty.element.bytes()]);
            *widest = text.len().max(*widest);
            return format!("{text:>width$}");
        };
        let stride = ty.strides()[depth];
        let mut entry = |i: Option<usize>| {
            i.map_or("...".to_owned(), |i| self.nested(position + i * stride, depth + 1, width, widest))
        };
        let separator = match ty.rank() - depth - 1 {
            0 => " ".to_owned(),
            inner => "\n".repeat(inner) + &" ".repeat(depth + 1),
        };
        format!("[{}]", self.shown(size).into_iter().map(&mut entry).collect::<Vec<_>>().join(&separator))
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ty().count() == 0 {
            return f.write_str("[]");
        }
        let mut width = 0;
        self.nested(0, 0, 0, &mut width);
        f.write_str(&self.nested(0, 0, width, &mut 0))
    }
}
