//! The `yarn` schedule of spec/rope.md. It works out its own frequencies, and reads no `derived.` key.

use crate::case::Case;
use crate::functions::sin_cos;
use std::f64::consts::PI;

/// The one choice of each other field that is implemented here.
const FIXED: [(&str, Option<&str>); 7] = [
    ("rope.schedule", Some("yarn")),
    ("rope.pairing", Some("half")),
    ("rope.casts", Some("once")),
    ("rope.reverse", Some("false")),
    ("rope.divisors", Some("")),
    ("rope.sections", Some("")),
    ("rope.width", None),
];

/// ω for each pair of `d` channels. Float64 stands in for the real numbers.
fn frequencies(case: &Case, d: usize) -> Vec<f32> {
    let (base, factor) = (case.number("rope.base"), case.number("rope.factor"));
    let (context, width) = (case.number("rope.context"), d as f64);
    let pair = |beta| width * (context / (2.0 * PI * case.number(beta))).ln() / (2.0 * base.ln());
    let (mut low, mut high) = (pair("rope.beta_fast"), pair("rope.beta_slow"));
    if case.text("rope.truncate") == "true" {
        (low, high) = (low.floor(), high.ceil());
    }
    (low, high) = (low.max(0.0), high.min(width - 1.0));
    if low == high {
        high += 0.001;
    }
    let frequency = |i: f64| {
        let ramp = ((i - low) / (high - low)).clamp(0.0, 1.0);
        base.powf(-2.0 * i / width) * (1.0 - ramp + ramp / factor)
    };
    (0..d / 2).map(|i| frequency(i as f64) as f32).collect()
}

fn magnitude(case: &Case) -> f64 {
    let g = |k: f64| 1.0 + 0.1 * k * case.number("rope.factor").max(1.0).ln();
    let mscale = case.number("rope.mscale");
    let all_dim = case.number("rope.mscale_all_dim");
    if case.get("rope.attention_factor").is_some() {
        case.number("rope.attention_factor")
    } else if mscale != 0.0 && all_dim != 0.0 {
        g(mscale) / g(all_dim)
    } else {
        g(1.0)
    }
}

/// x [tokens, heads, d], turned.
pub fn rope(case: &Case) -> Option<Vec<f32>> {
    if FIXED.iter().any(|&(key, value)| case.get(key) != value) {
        return None;
    }
    let shape = case.sizes("x.shape");
    let (heads, d) = (shape[1], shape[2]);
    let (frequencies, m) = (frequencies(case, d), magnitude(case) as f32);
    let positions = case.integers("positions");
    let mut x = case.floats("x");
    for (index, head) in x.chunks_mut(d).enumerate() {
        for (i, frequency) in frequencies.iter().enumerate() {
            let (sin, cos) = sin_cos(positions[index / heads] as f32 * frequency);
            let (c, s) = (cos * m, sin * m);
            let (a, b) = (head[i], head[i + d / 2]);
            head[i] = a * c + -b * s;
            head[i + d / 2] = b * c + a * s;
        }
    }
    Some(x)
}
