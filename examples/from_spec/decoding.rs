//! `dequantize` and `gather`: spec/decoding.md. Values are float32 until they are stored.

use crate::case::Case;
use crate::{exl2, iq3_s, nvfp4, q6_k};

pub fn dequantize(case: &Case) -> Option<Vec<f32>> {
    let mut words = case.text("w.format").split('-');
    let family = words.next()?;
    let options: Vec<&str> = words.collect();
    Some(match family {
        "q6_k" => blocks(case, 256, 210, q6_k::value),
        "iq3_s" => {
            let table = iq3_s::table();
            blocks(case, 256, 110, |block, i| iq3_s::value(&table, block, i))
        }
        "ggml.nvfp4" => blocks(case, 64, 36, nvfp4::ggml_value),
        "modelopt.nvfp4" | "ct.nvfp4" => {
            let parts = nvfp4::Parts::read(case, family, &options);
            matrices(case, |matrix, n, k| parts.value(matrix, n, k))
        }
        "exl2" => {
            let parts = exl2::Parts::read(case);
            matrices(case, |matrix, n, k| parts.value(matrix, n, k))
        }
        _ => return None,
    })
}

pub fn gather(case: &Case) -> Option<Vec<f32>> {
    let table = dequantize(case)?;
    let width = case.sizes("w.shape")[1];
    let row = |id| &table[id as usize * width..][..width];
    let ids = case.integers("ids");
    Some(ids.into_iter().flat_map(row).copied().collect())
}

/// A GGUF format, from `value(block, i)`. No block spans two rows, so the shape does not matter.
fn blocks(case: &Case, count: usize, size: usize, value: impl Fn(&[u8], usize) -> f32) -> Vec<f32> {
    let mut values = Vec::new();
    for block in case.bytes("w.data").chunks(size) {
        values.extend((0..count).map(|i| value(block, i)));
    }
    values
}

/// A format of several parts, from `value(matrix, n, k)`, for a tensor [*stack, N, K].
fn matrices(case: &Case, value: impl Fn(usize, usize, usize) -> f32) -> Vec<f32> {
    let shape = case.sizes("w.shape");
    let (stack, sizes) = shape.split_at(shape.len() - 2);
    let mut values = Vec::new();
    for matrix in 0..stack.iter().product() {
        for n in 0..sizes[0] {
            values.extend((0..sizes[1]).map(|k| value(matrix, n, k)));
        }
    }
    values
}
