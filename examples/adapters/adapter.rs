//! An adapter for qref's directory protocol (spec/protocol.md). It decodes Q8_0 and Q4_K to float32
//! and declines the rest. With serde, a line is a `HashMap<String, Value>`.
//!
//!     rustc --edition 2021 -O adapter.rs && ./adapter DIR

use std::{env, fs, io};

/// A line of cases.jsonl. Its keys are flat and each stands once, so no parser is needed.
struct Case<'a>(&'a str);

impl Case<'_> {
    /// A value without its quotes or brackets. A key that is absent is null.
    fn get(&self, key: &str) -> &str {
        let rest = self.0.split_once(&format!("\"{key}\":")).map_or("null", |pair| pair.1);
        let value = match &rest[..1] {
            "\"" => rest[1..].split('"').next(),
            "[" => rest[1..].split(']').next(),
            _ => rest.split(&[',', '}'][..]).next(),
        };
        value.unwrap()
    }

    fn numbers(&self, key: &str) -> Vec<usize> {
        self.get(key).split_terminator(',').map(|n| n.parse().unwrap()).collect()
    }

    /// An array of bytes, [rows, row bytes], without its gaps.
    fn bytes(&self, name: &str) -> io::Result<Vec<u8>> {
        let stored = fs::read(self.get(&format!("{name}.file")))?;
        let [shape, strides, offset] =
            ["shape", "strides", "offset"].map(|field| self.numbers(&format!("{name}.{field}")));
        let place = |i| offset[0] + i / shape[1] * strides[0] + i % shape[1] * strides[1];
        Ok((0..shape[0] * shape[1]).map(|i| stored[place(i)]).collect())
    }
}

fn from_float16(bytes: &[u8]) -> f32 {
    let bits = u16::from_le_bytes([bytes[0], bytes[1]]);
    let size = match (i32::from(bits >> 10 & 31), bits & 1023) {
        (31, 0) => f32::INFINITY,
        (31, _) => f32::NAN,
        (0, fraction) => f32::from(fraction) * 2f32.powi(-24),
        (exponent, fraction) => f32::from(1024 + fraction) * 2f32.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

fn q8_0(block: &[u8], i: usize) -> f32 {
    from_float16(block) * f32::from(block[2 + i] as i8)
}

fn q4_k(block: &[u8], i: usize) -> f32 {
    let (d, dmin) = (from_float16(block), from_float16(&block[2..]));
    let (scales, qs) = (&block[4..16], &block[16..]);
    let (group, j) = (i / 32, i / 32 % 4);
    let (scale, minimum) = if group < 4 {
        (scales[j] & 63, scales[j + 4] & 63)
    } else {
        let nibbles = scales[j + 8];
        ((nibbles & 15) + 16 * (scales[j] >> 6), (nibbles >> 4) + 16 * (scales[j + 4] >> 6))
    };
    let code = qs[32 * (group / 2) + i % 32] >> (4 * (group % 2)) & 15;
    (d * f32::from(scale)) * f32::from(code) - dmin * f32::from(minimum)
}

fn run(case: &Case) -> io::Result<()> {
    let decline = |reason| fs::write(case.get("unsupported"), reason);
    if case.get("operation") != "dequantize" || case.get("out.0.dtype") != "float32" {
        return decline("only dequantize, to float32");
    }
    let (decode, values, bytes): (fn(&[u8], usize) -> f32, _, _) = match case.get("w.format") {
        "q8_0" => (q8_0, 32, 34),
        "q4_k" => (q4_k, 256, 144),
        _ => return decline("only Q8_0 and Q4_K"),
    };
    let mut out = Vec::new();
    for block in case.bytes("w.data")?.chunks(bytes) {
        out.extend((0..values).flat_map(|i| decode(block, i).to_le_bytes()));
    }
    fs::write(case.get("out.0.file"), out)
}

fn main() -> io::Result<()> {
    env::set_current_dir(env::args().nth(1).expect("usage: adapter DIR"))?;
    let cases = fs::read_to_string("cases.jsonl")?;
    // No output of an earlier run may stand in for one of this run.
    fs::create_dir_all("outputs")?;
    fs::remove_dir_all("outputs")?;
    fs::create_dir("outputs")?;
    for case in cases.lines().map(Case) {
        assert_eq!(case.get("format_version"), "1", "not version 1 of the protocol");
        run(&case)?;
    }
    Ok(())
}
