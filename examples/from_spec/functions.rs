//! The sigmoid, sine and cosine of spec/functions.md.

use crate::numerics::ldexp;

/// Rust has no hexadecimal floats, so `0x1.62e430p-1` is written `hex(0x1_62e430, -1)`.
fn hex(digits: i32, exponent: i32) -> f32 {
    ldexp(digits, exponent - 24)
}

fn horner(x: f32, coefficients: &[f32]) -> f32 {
    let downwards = coefficients.iter().copied().rev();
    downwards.reduce(|t, c| t.mul_add(x, c)).unwrap()
}

fn exp(x: f32) -> f32 {
    const K: f32 = 1.5 * 8_388_608.0 + 127.0;
    let x = x.clamp(-88.0, 89.0);
    let s = x.mul_add(hex(0x1_715476, 0), K);
    let f = x.mul_add(hex(0x1_4ae0c0, -26), x.mul_add(hex(0x1_715476, 0), K - s));
    let coefficients = [
        1.0,
        hex(0x1_62e430, -1),
        hex(0x1_ebfbde, -3),
        hex(0x1_c6afa4, -5),
        hex(0x1_3b2c3a, -7),
        hex(0x1_5ef13e, -10),
        hex(0x1_4299fe, -13),
    ];
    horner(f, &coefficients) * f32::from_bits(s.to_bits() << 23)
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// For |x| up to 2^26.
pub fn sin_cos(x: f32) -> (f32, f32) {
    const WHOLE: f64 = 1.5 * (1u64 << 52) as f64;
    let q = f64::from(x) * (0x1_45f306dc9c883_u64 as f64 / (1u64 << 53) as f64);
    let s = q + WHOLE;
    let r = (q - (s - WHOLE)) as f32;
    let odd = [
        hex(0x1_921fb6, 0),
        -hex(0x1_4abc24, -1),
        hex(0x1_4680a4, -4),
        -hex(0x1_331990, -8),
    ];
    let even = [
        1.0,
        -hex(0x1_3bd3cc, 0),
        hex(0x1_03c1ae, -2),
        -hex(0x1_55b146, -6),
        hex(0x1_d47d5e, -11),
    ];
    let (sine, cosine) = (r * horner(r * r, &odd), horner(r * r, &even));
    match s.to_bits() % 4 {
        0 => (sine, cosine),
        1 => (cosine, -sine),
        2 => (-sine, -cosine),
        _ => (-cosine, sine),
    }
}
