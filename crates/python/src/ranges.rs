//! Ranges, for `oarlock.nvtx` and for those of Oarlock's own that begin in Python.

use oarlock_trace::{Details, Kind};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors;

/// Names are converted with loss, since a file's name may hold lone surrogates.
#[pyfunction]
pub fn range_push(msg: &Bound<PyString>) -> i32 {
    oarlock_trace::range_push(&msg.to_string_lossy())
}

#[pyfunction]
pub fn range_pop() -> i32 {
    oarlock_trace::range_pop()
}

#[pyfunction]
pub fn range_start(msg: &Bound<PyString>) -> u64 {
    oarlock_trace::range_start(&msg.to_string_lossy())
}

#[pyfunction]
pub fn range_end(range_id: u64) {
    oarlock_trace::range_end(range_id);
}

#[pyfunction]
pub fn mark(msg: &Bound<PyString>) {
    oarlock_trace::mark(&msg.to_string_lossy());
}

/// One of Oarlock's own ranges, from its making to the end of its `with` block.
#[pyclass(unsendable, module = "oarlock._native")]
pub struct Span(Option<oarlock_trace::Range>);

#[pymethods]
impl Span {
    #[new]
    #[pyo3(signature = (kind, subject, config = ""))]
    fn new(kind: &str, subject: &str, config: &str) -> PyResult<Span> {
        let kind = Kind::from_name(kind).ok_or_else(|| errors::internal(format!("unknown kind of range {kind}")))?;
        Ok(Span(Some(oarlock_trace::span(kind, subject, || Details { config, ..Details::default() }))))
    }

    fn __enter__(&self) {}

    fn __exit__(&mut self, _class: &Bound<PyAny>, _error: &Bound<PyAny>, _traceback: &Bound<PyAny>) {
        self.0 = None;
    }
}
