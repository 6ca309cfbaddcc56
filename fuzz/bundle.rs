//! No file may make the bundle reader panic or hang, nor any plan that it accepts. `make fuzz` runs this.
//!
//! Random bytes would never pass the checksum, so an input is a list of edits to a real bundle, which is then sealed
//! again. No kernel is run, since a bundle's code is trusted.

#![no_main]

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use oarlock_runtime::{Bundle, DType, Tensor, Value};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

const STORED: &[u8] = include_bytes!("../tests/stored/format-1.oar");
const OPS: [&str; 5] = ["norm", "row_sum", "accumulate", "count_up", "multiply_add_backward"];

/// The manifest, and the names of the other files.
static PARTS: LazyLock<(Json, Vec<String>)> = LazyLock::new(|| {
    let mut archive = zip::ZipArchive::new(Cursor::new(STORED)).unwrap();
    let mut manifest = vec![];
    archive.by_name("manifest.json").unwrap().read_to_end(&mut manifest).unwrap();
    let names =
        (1..archive.len()).map(|index| String::from_utf8_lossy(archive.by_index(index).unwrap().name_raw()).into());
    (serde_json::from_slice(&manifest).unwrap(), names.collect())
});

fuzz_target!(|input: &[u8]| {
    drop(Bundle::from_bytes(input));
    let Some((&[mode, size], edits)) = input.split_first_chunk() else { return };
    let bytes = if mode % 4 == 0 { Some(with_edited_archive(edits)) } else { with_edited_manifest(edits) };
    if let Some(bundle) = bytes.and_then(|bytes| Bundle::from_bytes(&bytes).ok()) {
        bundle.describe();
        plan_calls(&bundle, number(size));
    }
});

/// Small ones, and those around each power of two.
fn number(byte: u8) -> i64 {
    if byte < 64 { i64::from(byte) - 2 } else { (1i64 << (byte % 64)).wrapping_add(i64::from(byte / 64) - 2) }
}

/// Counts from the end, where the archive's directory is.
fn with_edited_archive(edits: &[u8]) -> Vec<u8> {
    let mut bytes = STORED[..STORED.len() - 64].to_vec();
    for &[high, low, byte] in edits.as_chunks().0 {
        let place = bytes.len() - 1 - usize::from(u16::from_be_bytes([high % 16, low]));
        bytes[place] = byte;
    }
    let digest: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    [bytes, digest.into()].concat()
}

/// Each edit puts a number, or another part of the same kind, in one place.
fn with_edited_manifest(edits: &[u8]) -> Option<Vec<u8>> {
    static PLACES: LazyLock<Vec<String>> = LazyLock::new(|| places(&PARTS.0["ops"], "/ops".into()));
    let place = |high, low| &PLACES[usize::from(u16::from_be_bytes([high, low])) % PLACES.len()];
    let mut manifest = PARTS.0.clone();
    for &[a, b, c, d] in edits.as_chunks().0 {
        let old = manifest.pointer_mut(place(a, b))?;
        *old = if old.is_number() { number(c).into() } else { PARTS.0.pointer(place(c, d))?.clone() };
    }
    Bundle::pack(&manifest.to_string(), PARTS.1.iter().map(|name| (name.clone(), vec![]))).ok()
}

fn places(json: &Json, path: String) -> Vec<String> {
    let children: Vec<(String, &Json)> = match json {
        Json::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Json::Object(fields) => fields.iter().map(|(name, item)| (name.clone(), item)).collect(),
        _ => vec![],
    };
    children.into_iter().flat_map(|(name, item)| places(item, format!("{path}/{name}"))).chain([path.clone()]).collect()
}

fn plan_calls(bundle: &Bundle, size: i64) {
    let shape = [2, size, 3, size];
    let tensor =
        |axes: std::ops::Range<usize>| Value::Tensor(Tensor::new(shape.as_ptr(), DType::Float32, &shape[axes]));
    let calls = [
        &[tensor(0..4), tensor(1..2), Value::None, Value::Int(size)][..],
        &[tensor(0..2)],
        &[tensor(1..2)],
        &[tensor(1..2); 3],
    ];
    for op in OPS.iter().filter_map(|name| bundle.op(Some(name)).ok()) {
        for arguments in calls {
            drop(op.infer(arguments));
            drop(op.prepare(arguments).map(|call| call.outputs()));
        }
    }
}
