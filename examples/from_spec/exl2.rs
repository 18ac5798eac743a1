//! spec/formats/exl2.md. `q_groups` says all that the format's name does.

use crate::case::{Case, Part};
use crate::numerics::{bits, from_float16, to_float16};

pub struct Parts {
    weight: Part<u32, 2>,
    scale: Part<u32, 2>,
    scale_max: Part<f32, 1>,
    groups: Part<u16, 1>,
    invperm: Part<i64, 1>,
}

impl Parts {
    pub fn read(case: &Case) -> Self {
        let words = |name: &str| case.each(name, u32::from_le_bytes);
        Parts {
            weight: Part::new(case, "q_weight", words),
            scale: Part::new(case, "q_scale", words),
            scale_max: Part::new(case, "q_scale_max", |name| case.floats(name)),
            groups: Part::new(case, "q_groups", |name| case.each(name, u16::from_le_bytes)),
            invperm: Part::new(case, "q_invperm", |name| case.integers(name)),
        }
    }

    pub fn value(&self, matrix: usize, n: usize, k: usize) -> f32 {
        let width_of = |group: usize| usize::from(self.groups.at(matrix, [2 * group]));
        let row_of = |group: usize| usize::from(self.groups.at(matrix, [2 * group + 1]));
        let (mut group, mut position) = (0, self.invperm.at(matrix, [k]) as usize);
        while 2 * group + 2 < self.groups.shape[0] {
            let size = 32 * (row_of(group + 1) - row_of(group)) / width_of(group);
            if position < size {
                break;
            }
            (group, position) = (group + 1, position - size);
        }
        let width = width_of(group);
        let start = 32 * row_of(group) + position * width;
        let code = stream(|row| self.weight.at(matrix, [row, n]), start, width);
        let nibble = stream(|word| self.scale.at(matrix, [group, word]), 4 * n, 4);
        let step = rounded(self.scale_max.at(matrix, [group]) / 256.0);
        let scale = rounded((nibble + 1).pow(2) as f32 * step);
        (code - (1 << (width - 1))) as f32 * scale
    }
}

/// `count` bits from bit `start` of words laid end to end. They may cross into a second word.
fn stream(word: impl Fn(usize) -> u32, start: usize, count: usize) -> i32 {
    let (first, last) = (word(start / 32), word((start + count - 1) / 32));
    bits(u64::from(last) << 32 | u64::from(first), start % 32, count)
}

fn rounded(x: f32) -> f32 {
    from_float16(to_float16(x))
}
