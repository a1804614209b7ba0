//! An array's type, in the terms of both the API and hlolift.

use hlolift::ArrayType;
use hlolift::ElementType::{self, *};

use crate::error::{Result, invalid, unimplemented};

/// `PJRT_Buffer_Type`, but for tokens and integers of one bit.
#[rustfmt::skip]
const CODES: [(i32, ElementType); 30] = [
    (1, Pred), (2, S8), (3, S16), (4, S32), (5, S64), (6, U8), (7, U16), (8, U32), (9, U64), (10, F16), (11, F32),
    (12, F64), (13, Bf16), (14, C64), (15, C128), (16, F8E5M2), (17, F8E4M3Fn), (18, F8E4M3B11Fnuz), (19, F8E5M2Fnuz),
    (20, F8E4M3Fnuz), (21, S4), (22, U4), (24, S2), (25, U2), (26, F8E4M3), (27, F8E3M4), (28, F8E8M0Fnu),
    (29, F4E2M1Fn), (32, F6E2M3Fn), (33, F6E3M2Fn),
];
const TOKEN: i32 = 23;

pub struct Shape {
    /// For a token, an empty array.
    pub ty: ArrayType,
    pub code: i32,
    pub dimensions: Vec<i64>,
}

impl Shape {
    pub fn token() -> Self {
        Self { ty: ArrayType::new(Pred, &[0]), code: TOKEN, dimensions: Vec::new() }
    }

    pub fn of(ty: &ArrayType) -> Self {
        let code = CODES.iter().find(|(_, element)| *element == ty.element).expect("the API has every type").0;
        Self { ty: ty.clone(), code, dimensions: ty.shape.iter().map(|&size| size as i64).collect() }
    }

    pub fn from_api(code: i32, dimensions: &[i64]) -> Result<Self> {
        let Some(&(_, element)) = CODES.iter().find(|(other, _)| *other == code) else {
            return if code == TOKEN { Ok(Self::token()) } else { unimplemented(&format!("the buffer type {code}")) };
        };
        let shape: Option<Vec<usize>> = dimensions.iter().map(|&size| size.try_into().ok()).collect();
        match shape.map(|shape| ArrayType::new(element, &shape)).filter(ArrayType::is_within_limits) {
            Some(ty) => Ok(Self::of(&ty)),
            None => invalid(format!("no array can have the dimensions {dimensions:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_a_code_of_its_own() {
        for &element in ElementType::ALL.iter() {
            let shape = Shape::of(&ArrayType::new(element, &[2, 3]));
            assert_eq!(Shape::from_api(shape.code, &shape.dimensions).ok().map(|shape| shape.ty), Some(shape.ty));
        }
        assert!(Shape::from_api(11, &[-1]).is_err() && Shape::from_api(11, &[1 << 40, 1 << 40]).is_err());
    }
}
