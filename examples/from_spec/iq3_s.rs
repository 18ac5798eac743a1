//! spec/formats/iq3_s.md

use crate::numerics::{bits, from_float16};

/// 512 entries of 4 magnitudes.
pub fn table() -> Vec<Vec<i32>> {
    let text = include_str!("../../spec/codebooks/iq3_s.txt");
    let entry = |line: &str| {
        line.split_whitespace()
            .map(|x| x.parse().unwrap())
            .collect()
    };
    text.lines().skip(1).map(entry).collect()
}

pub fn value(table: &[Vec<i32>], block: &[u8], i: usize) -> f32 {
    let d = from_float16([block[0], block[1]]);
    let (qs, qh) = (&block[2..66], &block[66..74]);
    let (signs, scales) = (&block[74..106], &block[106..]);
    let entry = i / 4;
    let index = i32::from(qs[entry]) + 256 * bits(qh[entry / 8], entry % 8, 1);
    let scale = bits(scales[i / 64], 4 * (i / 32 % 2), 4);
    let sign = 1 - 2 * bits(signs[i / 8], i % 8, 1);
    (d * (2 * scale + 1) as f32) * (sign * table[index as usize][i % 4]) as f32
}
