//! Bits, casts and sums: spec/numerics.md, and the notation of spec/formats/README.md.

pub fn bits(x: impl Into<u64>, from: usize, count: usize) -> i32 {
    (x.into() >> from & ((1 << count) - 1)) as i32
}

/// m × 2^e, where 2^e is a normal float32.
pub fn ldexp(m: i32, e: i32) -> f32 {
    m as f32 * f32::from_bits(((e + 127) as u32) << 23)
}

/// The finite number that a small float's fields stand for.
fn small_float(word: u16, exponent_bits: usize, fraction_bits: usize) -> f32 {
    let bias = (1 << (exponent_bits - 1)) - 1;
    let exponent = bits(word, fraction_bits, exponent_bits);
    let leading = i32::from(exponent > 0) << fraction_bits;
    let significand = leading + bits(word, 0, fraction_bits);
    let magnitude = ldexp(significand, exponent.max(1) - bias - fraction_bits as i32);
    match bits(word, exponent_bits + fraction_bits, 1) {
        0 => magnitude,
        _ => -magnitude,
    }
}

pub fn from_e4m3(byte: u8) -> f32 {
    match byte {
        0x7F | 0xFF => f32::NAN,
        _ => small_float(byte.into(), 4, 3),
    }
}

pub fn from_float16(bytes: [u8; 2]) -> f32 {
    match u16::from_le_bytes(bytes) {
        0x7C00 => f32::INFINITY,
        0xFC00 => f32::NEG_INFINITY,
        word if word & 0x7FFF > 0x7C00 => f32::NAN,
        word => small_float(word, 5, 10),
    }
}

/// x / 2^count, to nearest with ties to even.
fn shift_and_round(x: u32, count: u32) -> u32 {
    (x + (1 << (count - 1)) - 1 + (x >> count & 1)) >> count
}

pub fn to_float16(x: f32) -> [u8; 2] {
    let (sign, magnitude) = (x.to_bits() >> 16 & 0x8000, x.to_bits() & 0x7FFF_FFFF);
    let word = if x.is_nan() {
        0x7E00
    } else if x.abs() < ldexp(1, -14) {
        // From 0.5 up, float32's steps are those of a subnormal float16, so the sum does the rounding.
        sign | ((x.abs() + 0.5).to_bits() - 0.5f32.to_bits())
    } else {
        sign | shift_and_round(magnitude - ((127 - 15) << 23), 13).min(0x7C00)
    };
    (word as u16).to_le_bytes()
}

fn to_bfloat16(x: f32) -> [u8; 2] {
    (shift_and_round(quiet(x), 16) as u16).to_le_bytes()
}

fn quiet(x: f32) -> u32 {
    if x.is_nan() {
        0x7FC0_0000
    } else {
        x.to_bits()
    }
}

/// The bytes of computed values, each cast once.
pub fn store(values: &[f32], dtype: &str) -> Vec<u8> {
    let values = values.iter().copied();
    match dtype {
        "float32" => values.flat_map(|x| quiet(x).to_le_bytes()).collect(),
        "float16" => values.flat_map(to_float16).collect(),
        "bfloat16" => values.flat_map(to_bfloat16).collect(),
        other => panic!("an output has the dtype {other}"),
    }
}

/// Padding with −0 changes nothing, so the tree just splits at a power of two.
pub fn pairwise_sum(row: &[f32]) -> f32 {
    match row {
        [] => -0.0,
        [only] => *only,
        _ => {
            let (left, right) = row.split_at(row.len().next_power_of_two() / 2);
            pairwise_sum(left) + pairwise_sum(right)
        }
    }
}
