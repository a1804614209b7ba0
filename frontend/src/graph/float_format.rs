//! The encoding of each float type up to 32 bits, and exact conversions between its bits and f64.

use super::ElementType;

/// What a format does with its highest codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonFinite {
    /// Infinities and NaNs, as in IEEE 754.
    Ieee,
    /// No infinity. A magnitude of all ones is NaN, which is also what overflow gives.
    NanAllOnes,
    /// No infinity and no -0, whose code is the one NaN.
    NanNegativeZero,
    /// Every code is a number. Overflow saturates.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    /// A format without any holds only powers of two: it has no sign, zero or subnormals.
    pub mantissa_bits: u32,
    pub bias: i32,
    pub non_finite: NonFinite,
}

impl ElementType {
    /// Its encoding, if it is a real float.
    pub fn float_format(self) -> Option<FloatFormat> {
        let (exponent_bits, mantissa_bits, bias, non_finite) = match self {
            Self::F4E2M1Fn => (2, 1, 1, NonFinite::None),
            Self::F6E2M3Fn => (2, 3, 1, NonFinite::None),
            Self::F6E3M2Fn => (3, 2, 3, NonFinite::None),
            Self::F8E3M4 => (3, 4, 3, NonFinite::Ieee),
            Self::F8E4M3 => (4, 3, 7, NonFinite::Ieee),
            Self::F8E4M3Fn => (4, 3, 7, NonFinite::NanAllOnes),
            Self::F8E4M3Fnuz => (4, 3, 8, NonFinite::NanNegativeZero),
            Self::F8E4M3B11Fnuz => (4, 3, 11, NonFinite::NanNegativeZero),
            Self::F8E5M2 => (5, 2, 15, NonFinite::Ieee),
            Self::F8E5M2Fnuz => (5, 2, 16, NonFinite::NanNegativeZero),
            Self::F8E8M0Fnu => (8, 0, 127, NonFinite::NanAllOnes),
            Self::F16 => (5, 10, 15, NonFinite::Ieee),
            Self::Bf16 => (8, 7, 127, NonFinite::Ieee),
            Self::F32 => (8, 23, 127, NonFinite::Ieee),
            Self::F64 => (11, 52, 1023, NonFinite::Ieee),
            _ => return None,
        };
        Some(FloatFormat { exponent_bits, mantissa_bits, bias, non_finite })
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl FloatFormat {
    /// The bits of the exponent and the mantissa.
    pub fn magnitude_mask(self) -> u64 {
        (1 << (self.exponent_bits + self.mantissa_bits)) - 1
    }

    /// The sign bit, or 0 if there is none.
    pub fn sign_mask(self) -> u64 {
        if self.mantissa_bits == 0 { 0 } else { self.magnitude_mask() + 1 }
    }

    /// The code of the largest finite number.
    pub fn largest(self) -> u64 {
        match self.non_finite {
            NonFinite::Ieee => self.magnitude_mask() - (1 << self.mantissa_bits),
            NonFinite::NanAllOnes => self.magnitude_mask() - 1,
            NonFinite::NanNegativeZero | NonFinite::None => self.magnitude_mask(),
        }
    }

    /// The code that a positive number becomes when it is too large.
    pub fn overflow(self) -> u64 {
        self.largest() + u64::from(self.non_finite != NonFinite::None)
    }

    /// The code that a positive NaN becomes. A format without one takes -0, as in XLA.
    pub fn nan(self) -> u64 {
        match self.non_finite {
            NonFinite::Ieee => self.overflow() | 1 << (self.mantissa_bits - 1),
            NonFinite::NanAllOnes => self.magnitude_mask(),
            NonFinite::NanNegativeZero | NonFinite::None => self.sign_mask(),
        }
    }

    /// The code of the nearest number, ties to even.
    pub fn encode(self, value: f64) -> u64 {
        let sign = if value.is_sign_negative() { self.sign_mask() } else { 0 };
        match self.mantissa_bits {
            52 => return value.to_bits(),
            _ if value.is_nan() => return self.nan() | sign,
            23 => return (value as f32).to_bits().into(),
            0 if value <= 0.0 => return self.nan(),
            _ => {}
        }
        // The code is the number of whole binades below the value, and then the steps into its own.
        let lowest = i32::from(self.mantissa_bits > 0) - self.bias;
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(lowest, 1000);
        let steps = (value.abs() * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even().min(1e9);
        let code = (((exponent + self.bias - 1) as i64) << self.mantissa_bits) + steps as i64;
        match code.max(0) as u64 {
            0 if self.non_finite == NonFinite::NanNegativeZero => 0,
            code => code.min(self.overflow()) | sign,
        }
    }

    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let code = bits & self.magnitude_mask();
        let (exponent, mantissa) = ((code >> self.mantissa_bits) as i32, code & ((1 << self.mantissa_bits) - 1));
        let scale = |exponent: i32| power_of_two(exponent - self.bias - self.mantissa_bits as i32);
        let magnitude = match self.non_finite {
            NonFinite::Ieee if code == self.overflow() => f64::INFINITY,
            NonFinite::NanNegativeZero if bits == self.nan() => f64::NAN,
            _ if code > self.largest() => f64::NAN,
            _ if exponent == 0 && self.mantissa_bits > 0 => mantissa as f64 * scale(1),
            _ => (mantissa | 1 << self.mantissa_bits) as f64 * scale(exponent),
        };
        if bits & self.sign_mask() == 0 { magnitude } else { -magnitude }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_survives_a_round_trip() {
        for element in ElementType::ALL.iter().filter(|element| element.is_float() && element.bits() <= 16) {
            let format = element.float_format().unwrap();
            for bits in 0..1 << element.bits() {
                let value = format.decode(bits);
                assert!(format.encode(value) == bits || value.is_nan(), "{element} {bits:#x} is {value}");
                assert_eq!(format.decode(format.encode(value)).is_nan(), value.is_nan());
            }
        }
    }

    #[test]
    fn limits_and_ties_are_those_of_the_specifications() {
        let round = |element: ElementType, x| element.float_format().map(|f| f.decode(f.encode(x))).unwrap();
        assert_eq!(round(ElementType::F8E4M3Fn, 464.0), 448.0);
        assert!(round(ElementType::F8E4M3Fn, 465.0).is_nan());
        assert_eq!(round(ElementType::F8E5M2, 61440.0), f64::INFINITY);
        assert!(round(ElementType::F8E4M3Fnuz, -1e9).is_nan());
        assert_eq!(round(ElementType::F4E2M1Fn, f64::NEG_INFINITY), -6.0);
        assert_eq!(round(ElementType::F4E2M1Fn, 2.5), 2.0);
        assert_eq!(round(ElementType::F16, 1.0 + 0.5f64.powi(11) + 0.5f64.powi(50)), 1.0 + 0.5f64.powi(10));
    }
}
