//! An adapter for spec/protocol.md, written from the specification alone.

mod case;
mod decoding;
mod deepseek_v3;
mod exl2;
mod functions;
mod iq3_s;
mod numerics;
mod nvfp4;
mod q6_k;
mod yarn;

use case::Case;
use std::{env, fs, io, path::PathBuf, process};

/// The bytes of each output, or None to decline.
fn compute(case: &Case) -> Option<Vec<Vec<u8>>> {
    let floats = |values: &[f32], key| numerics::store(values, case.text(key));
    match case.text("operation") {
        "dequantize" => Some(vec![floats(&decoding::dequantize(case)?, "out.0.dtype")]),
        "gather" => Some(vec![floats(&decoding::gather(case)?, "out.0.dtype")]),
        "rope" => Some(vec![floats(&yarn::rope(case)?, "out.0.dtype")]),
        "route" => {
            let (ids, weights) = deepseek_v3::route(case)?;
            let ids = ids.iter().flat_map(|id| id.to_le_bytes()).collect();
            Some(vec![ids, floats(&weights, "out.1.dtype")])
        }
        _ => None,
    }
}

fn run(folder: PathBuf) -> io::Result<()> {
    let lines = fs::read_to_string(folder.join("cases.jsonl"))?;
    let outputs = folder.join("outputs");
    if outputs.exists() {
        fs::remove_dir_all(&outputs)?;
    }
    fs::create_dir(&outputs)?;
    for line in lines.lines() {
        let case = Case::new(&folder, line);
        if case.text("format_version") != "1" {
            let cause = "the export's format_version is not 1";
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        }
        match compute(&case) {
            Some(outputs) => {
                for (n, bytes) in outputs.iter().enumerate() {
                    fs::write(case.path(&format!("out.{n}.file")), bytes)?;
                }
            }
            None => fs::write(case.path("unsupported"), "not a subject of this adapter")?,
        }
    }
    Ok(())
}

fn main() {
    let result = match env::args_os().nth(1) {
        Some(folder) => run(folder.into()).map_err(|error| error.to_string()),
        None => Err("give the folder that `qref export` wrote".to_string()),
    };
    if let Err(cause) = result {
        eprintln!("from_spec: {cause}");
        process::exit(2);
    }
}
