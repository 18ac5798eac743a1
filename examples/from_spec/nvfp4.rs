//! spec/formats/nvfp4.md, for ModelOpt and compressed-tensors, and spec/formats/ggml.nvfp4.md.

use crate::case::{Case, Part};
use crate::numerics::{bits, from_e4m3, ldexp};

/// An E2M1 code. Code 8 is −0 or +0.
fn level(code: i32, negative_zero: bool) -> f32 {
    let magnitude = ldexp([0, 1, 2, 3, 4, 6, 8, 12][code as usize % 8], -1);
    if code > 8 || (code == 8 && negative_zero) {
        -magnitude
    } else {
        magnitude
    }
}

pub fn ggml_value(block: &[u8], i: usize) -> f32 {
    let (d, qs, group) = (&block[..4], &block[4..], i / 16);
    let scale = match d[group] {
        0x7F => 0.0,
        0xFF => 480.0,
        byte => from_e4m3(byte).abs(),
    };
    scale * level(bits(qs[8 * group + i % 8], 4 * (i / 8 % 2), 4), false)
}

enum Scales {
    ByRows(Part<f32, 2>),
    Swizzled(Part<f32, 3>),
}

pub struct Parts {
    weight: Part<u8, 2>,
    scales: Scales,
    global: Part<f32, 0>,
    apply_global: fn(f32, f32) -> f32,
    negative_zero: bool,
    element_first: bool,
}

impl Parts {
    pub fn read(case: &Case, family: &str, options: &[&str]) -> Self {
        let has = |option| options.contains(&option);
        let floats = |name: &str| case.floats(name);
        let is_modelopt = family == "modelopt.nvfp4";
        let (weight, global, negative_zero) = match is_modelopt {
            true => ("weight", "weight_scale_2", has("negzero")),
            false => ("weight_packed", "weight_global_scale", !has("poszero")),
        };
        Parts {
            weight: Part::new(case, weight, |name| case.bytes(name)),
            scales: match has("swizzled") {
                true => Scales::Swizzled(Part::new(case, "weight_scale", floats)),
                false => Scales::ByRows(Part::new(case, "weight_scale", floats)),
            },
            global: Part::new(case, global, floats),
            apply_global: match (is_modelopt, has("reciprocal")) {
                (true, _) => |x, global| x * global,
                (false, true) => |x, global| x * (1.0 / global),
                (false, false) => |x, global| x / global,
            },
            negative_zero,
            element_first: has("elementfirst"),
        }
    }

    pub fn value(&self, matrix: usize, n: usize, k: usize) -> f32 {
        let block = k / 16;
        let scale = match &self.scales {
            Scales::ByRows(scales) => scales.at(matrix, [n, block]),
            Scales::Swizzled(tiles) => {
                let place = n % 32 * 16 + n % 128 / 32 * 4 + block % 4;
                tiles.at(matrix, [n / 128, block / 4, place])
            }
        };
        let code = bits(self.weight.at(matrix, [n, k / 2]), k % 2 * 4, 4);
        let level = level(code, self.negative_zero);
        let global = self.global.at(matrix, []);
        if self.element_first {
            (self.apply_global)(level * scale, global)
        } else {
            level * (self.apply_global)(scale, global)
        }
    }
}
