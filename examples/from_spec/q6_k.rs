//! spec/formats/q6_k.md

use crate::numerics::{bits, from_float16};

pub fn value(block: &[u8], i: usize) -> f32 {
    let (ql, qh, scales) = (&block[..128], &block[128..192], &block[192..208]);
    let d = from_float16([block[208], block[209]]);
    let (half, j) = (i / 128, i % 128);
    let low = bits(ql[64 * half + j % 64], 4 * (j / 64), 4);
    let high = bits(qh[32 * half + j % 32], 2 * (j / 32), 2);
    (d * f32::from(scales[i / 16] as i8)) * (low + 16 * high - 32) as f32
}
