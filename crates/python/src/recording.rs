//! Begins and ends recordings, and turns them into files, for `oarlock._profile`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use oarlock_report::Trace;
use oarlock_trace::spool::{Options, Spool, Window};
use pyo3::prelude::*;

use crate::errors::guard;

/// The window is its pattern, and how many occurrences to skip and to record.
#[pyfunction]
pub fn create_spool(
    path: PathBuf,
    max_ranges: u64,
    window: Option<(String, u64, u64)>,
    capture_range: bool,
    operators: bool,
    gpu: bool,
) -> PyResult<()> {
    let window = window.as_ref().map(|&(ref pattern, skip, count)| Window { pattern, skip, count });
    Ok(Spool::create(&path, Options { max_ranges, window, capture_range, operators, gpu })?)
}

#[pyfunction]
pub fn close_spool(path: PathBuf) -> PyResult<()> {
    Spool::open(&path)?.close();
    Ok(())
}

#[pyfunction]
pub fn refresh_listeners() {
    oarlock_trace::refresh_every_copy();
}

#[pyclass(frozen, name = "Trace", module = "oarlock._native")]
pub struct PyTrace(Trace);

#[pymethods]
impl PyTrace {
    #[new]
    fn read(py: Python, path: PathBuf) -> PyResult<PyTrace> {
        guard(|| Ok(PyTrace(py.detach(|| Trace::read(&path))?)))
    }

    fn table(&self) -> PyResult<String> {
        guard(|| Ok(self.0.table()))
    }

    fn diff(&self, after: &PyTrace) -> PyResult<String> {
        guard(|| Ok(self.0.diff(&after.0)))
    }

    /// Writes the page if it is given a title, and else JSON.
    fn write(&self, py: Python, path: PathBuf, title: Option<PathBuf>) -> PyResult<()> {
        let write = || {
            let mut out = BufWriter::new(File::create(path)?);
            match title {
                Some(title) => self.0.write_html(&title.to_string_lossy(), &mut out)?,
                None => self.0.write_json(&mut out)?,
            }
            out.flush()
        };
        guard(|| Ok(py.detach(write)?))
    }
}
