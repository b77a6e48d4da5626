//! Floats of eight bits and integers of two or four, which take a byte each. They are only stored and converted.

use super::unary::{MapFn, map_bytes};
use crate::support::*;

/// The conversion from a narrow dtype to one that holds all its values.
pub(super) fn widening(from: DType) -> Option<(MapFn, DType)> {
    Some(match from {
        DType::F8E5M2 => (|x, out| map_bytes(x, out, |code| E5M2.value(code)), DType::F64),
        DType::F8E4M3Fn => (|x, out| map_bytes(x, out, |code| E4M3.value(code)), DType::F64),
        DType::I4 => (|x, out| map_bytes(x, out, |x: i8| x << 4 >> 4), DType::I8),
        DType::I2 => (|x, out| map_bytes(x, out, |x: i8| x << 6 >> 6), DType::I8),
        DType::U4 => (low_bits::<4>, DType::U8),
        DType::U2 => (low_bits::<2>, DType::U8),
        _ => return None,
    })
}

/// The conversion to a narrow dtype, and the dtype that it takes.
pub(super) fn narrowing(to: DType) -> Option<(MapFn, DType)> {
    Some(match to {
        DType::F8E5M2 => (|x, out| map_bytes(x, out, |x| E5M2.code(x)), DType::F64),
        DType::F8E4M3Fn => (|x, out| map_bytes(x, out, |x| E4M3.code(x)), DType::F64),
        DType::I4 | DType::U4 => (low_bits::<4>, DType::U8),
        DType::I2 | DType::U2 => (low_bits::<2>, DType::U8),
        _ => return None,
    })
}

fn low_bits<const BITS: u32>(x: &[u8], out: &mut [u8]) {
    map_bytes(x, out, |x: u8| x & ((1 << BITS) - 1));
}

/// A sign, an exponent and a mantissa in eight bits. The codes here are without the sign.
struct Float8 {
    mantissa_bits: i32,
    bias: i32,
    largest: u8,
    infinity: Option<u8>,
    nan: u8,
}

const E5M2: Float8 = Float8 { mantissa_bits: 2, bias: 15, largest: 0x7b, infinity: Some(0x7c), nan: 0x7e };
const E4M3: Float8 = Float8 { mantissa_bits: 3, bias: 7, largest: 0x7e, infinity: None, nan: 0x7f };
const SIGN: u8 = 0x80;

impl Float8 {
    fn value(&self, signed: u8) -> f64 {
        let code = signed & !SIGN;
        let magnitude = if code <= self.largest {
            // Subnormal numbers share the spacing of the least normal ones.
            let exponent = (i32::from(code) >> self.mantissa_bits).max(1);
            let steps = i32::from(code) - ((exponent - 1) << self.mantissa_bits);
            libm::ldexp(steps.into(), exponent - self.bias - self.mantissa_bits)
        } else if Some(code) == self.infinity {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if signed & SIGN == 0 { magnitude } else { -magnitude }
    }

    /// The nearest, with ties to even. What is too large becomes infinite, or NaN if there is no infinity.
    fn code(&self, value: f64) -> u8 {
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        if value.is_nan() {
            return sign | self.nan;
        }
        let exponent = (libm::ilogb(value).clamp(-64, 64) + self.bias).max(1);
        let steps = libm::ldexp(value.abs(), self.bias + self.mantissa_bits - exponent).round_ties_even();
        let code = f64::from((exponent - 1) << self.mantissa_bits) + steps;
        sign | if code <= self.largest.into() { code as u8 } else { self.infinity.unwrap_or(self.nan) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_exponent_bits_are_the_high_byte_of_a_half() {
        for code in 0..=u8::MAX {
            let (ours, half) = (E5M2.value(code), half::f16::from_bits(u16::from(code) << 8).to_f64());
            assert!(ours.to_bits() == half.to_bits() || ours.is_nan() && half.is_nan(), "{code:#x}");
        }
    }

    #[test]
    fn a_value_takes_the_nearest_code_and_a_tie_the_even_one() {
        for format in [E5M2, E4M3] {
            for code in 0..format.largest {
                let middle = (format.value(code) + format.value(code + 1)) / 2.0;
                let found = [format.value(code), middle.next_down(), middle, middle.next_up(), -middle.next_up()];
                assert_eq!(found.map(|x| format.code(x)), [code, code, code + code % 2, code + 1, SIGN | (code + 1)]);
            }
        }
        assert_eq!([464.0, 465.0, 1e300, f64::INFINITY].map(|x| E4M3.code(x)), [0x7e, 0x7f, 0x7f, 0x7f]);
        assert_eq!([61439.0, 61440.0, f64::NEG_INFINITY, f64::NAN].map(|x| E5M2.code(x)), [0x7b, 0x7c, 0xfc, 0x7e]);
    }
}
