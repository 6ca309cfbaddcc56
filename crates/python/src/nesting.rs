//! Puts a call's results in the structure that the op's function gave them.

use std::sync::Arc;

use oarlock_runtime::Nesting;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// The function of `_results.py` for each structure that an op has returned, by the address of its text and its certainty.
#[derive(Default)]
pub struct Builders(boxcar::Vec<(Arc<str>, bool, Py<PyAny>)>);

impl Builders {
    pub fn nest<'py>(
        &self,
        nesting: Nesting,
        results: &Bound<'py, PyTuple>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = arguments.py();
        let Nesting { text, numbers, is_certain } = nesting;
        let index = match self.0.iter().find(|(_, it)| Arc::ptr_eq(&it.0, &text) && it.1 == is_certain) {
            Some((index, _)) => index,
            None => {
                let builder = py.import("oarlock._results")?.call_method1("builder", (&*text, is_certain))?;
                self.0.push((text, is_certain, builder.unbind()))
            }
        };
        self.0[index].2.bind(py).call1((results, arguments, numbers))
    }
}
