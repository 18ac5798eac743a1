//! A line of cases.jsonl, and the arrays that it names: spec/protocol.md.

use crate::numerics::{from_e4m3, from_float16};
use std::fs;
use std::path::{Path, PathBuf};

pub struct Case<'a> {
    folder: &'a Path,
    line: &'a str,
}

impl<'a> Case<'a> {
    pub fn new(folder: &'a Path, line: &'a str) -> Self {
        Case { folder, line }
    }

    /// A value without its quotes or brackets, or None if it is null or absent.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        let (_, rest) = self.line.split_once(&format!("\"{key}\":"))?;
        match rest.as_bytes()[0] {
            b'"' => rest[1..].split('"').next(),
            b'[' => rest[1..].split(']').next(),
            b'n' => None,
            _ => rest.split([',', '}']).next(),
        }
    }

    pub fn text(&self, key: &str) -> &'a str {
        self.get(key).unwrap_or_else(|| panic!("no key {key}"))
    }

    pub fn number(&self, key: &str) -> f64 {
        self.text(key).parse().expect(key)
    }

    pub fn sizes(&self, key: &str) -> Vec<usize> {
        let items = self.text(key).split_terminator(',');
        items.map(|item| item.parse().expect(key)).collect()
    }

    pub fn path(&self, key: &str) -> PathBuf {
        self.folder.join(self.text(key))
    }

    /// An array's elements, dense and in row-major order.
    pub fn bytes(&self, name: &str) -> Vec<u8> {
        let file = fs::read(self.path(&format!("{name}.file"))).expect(name);
        let shape = self.sizes(&format!("{name}.shape"));
        let strides = self.sizes(&format!("{name}.strides"));
        let offset = self.number(&format!("{name}.offset")) as usize;
        let size = match self.dtype(name) {
            "uint8" | "float8_e4m3fn" => 1,
            "int16" | "float16" | "bfloat16" => 2,
            "int32" | "float32" => 4,
            "int64" => 8,
            other => panic!("{name} has the dtype {other}"),
        };
        let mut dense = Vec::new();
        for mut index in 0..shape.iter().product() {
            let mut place = offset;
            for (length, stride) in shape.iter().zip(&strides).rev() {
                place += index % length * stride;
                index /= length;
            }
            dense.extend_from_slice(&file[place * size..][..size]);
        }
        dense
    }

    /// An array of floats, widened exactly.
    pub fn floats(&self, name: &str) -> Vec<f32> {
        match self.dtype(name) {
            "float8_e4m3fn" => self.each(name, |[byte]| from_e4m3(byte)),
            "float16" => self.each(name, from_float16),
            "bfloat16" => self.each(name, |[low, high]| f32::from_le_bytes([0, 0, low, high])),
            "float32" => self.each(name, f32::from_le_bytes),
            other => panic!("{name} has the dtype {other}"),
        }
    }

    pub fn integers(&self, name: &str) -> Vec<i64> {
        match self.dtype(name) {
            "int32" => self.each(name, |bytes| i32::from_le_bytes(bytes).into()),
            "int64" => self.each(name, i64::from_le_bytes),
            other => panic!("{name} has the dtype {other}"),
        }
    }

    /// An array, with `read` applied to the bytes of each element.
    pub fn each<T, const SIZE: usize>(&self, name: &str, read: fn([u8; SIZE]) -> T) -> Vec<T> {
        let element = |bytes: &[u8]| read(bytes.try_into().unwrap());
        self.bytes(name).chunks(SIZE).map(element).collect()
    }

    fn dtype(&self, name: &str) -> &'a str {
        self.text(&format!("{name}.dtype"))
    }
}

/// A part of a stack of matrices, in which each matrix has `RANK` axes of its own.
pub struct Part<T, const RANK: usize> {
    elements: Vec<T>,
    pub shape: [usize; RANK],
}

impl<T: Copy, const RANK: usize> Part<T, RANK> {
    pub fn new(case: &Case, name: &str, read: impl Fn(&str) -> Vec<T>) -> Self {
        let shape = case.sizes(&format!("w.{name}.shape"));
        Part {
            elements: read(&format!("w.{name}")),
            shape: shape[shape.len() - RANK..].try_into().unwrap(),
        }
    }

    pub fn at(&self, matrix: usize, index: [usize; RANK]) -> T {
        let axes = index.iter().zip(self.shape);
        self.elements[axes.fold(matrix, |place, (i, length)| place * length + i)]
    }
}
