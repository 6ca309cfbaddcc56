//! Ops and bundles.

use std::path::PathBuf;
use std::sync::Arc;

use oarlock_runtime::{DeviceId, Output, Tensor, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::errors::{self, guard, with_context};
use crate::placement;
use crate::source::{Jit, exception};
use crate::values::{self, Role, Values};

#[pyclass(frozen, module = "oarlock._native")]
pub struct Bundle(oarlock_runtime::Bundle);

#[pymethods]
impl Bundle {
    #[new]
    fn new(py: Python, bytes: &[u8], path: PathBuf) -> PyResult<Bundle> {
        guard(|| py.detach(|| oarlock_runtime::Bundle::from_file(bytes, &path)).map(Bundle).map_err(exception))
    }

    #[staticmethod]
    fn pack(manifest: &str, objects: Vec<(String, Vec<u8>)>) -> PyResult<Vec<u8>> {
        guard(|| oarlock_runtime::Bundle::pack(manifest, objects).map_err(exception))
    }

    #[staticmethod]
    fn write(path: PathBuf, bytes: &[u8]) -> PyResult<()> {
        Ok(oarlock_runtime::replace_file(&path, bytes)?)
    }

    fn describe(&self) -> PyResult<String> {
        guard(|| Ok(self.0.describe()))
    }

    /// The name of that op, or of the only one.
    fn find(&self, name: Option<&str>) -> PyResult<&str> {
        Ok(self.0.op(name).map_err(exception)?.name())
    }

    fn tune(&self, py: Python, backend: &str, index: u32) -> PyResult<()> {
        let device = placement::named(backend, index);
        // SAFETY: the user trusts the bundle, and asked for it to be run on zeros.
        guard(|| py.detach(|| unsafe { self.0.tune(device) }).map_err(exception))
    }
}

enum Owner {
    Traced(Box<oarlock_runtime::Op>),
    Bundle(Py<Bundle>, String),
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Op {
    owner: Owner,
    parameters: Vec<(String, Role)>,
}

#[pymethods]
impl Op {
    #[staticmethod]
    fn traced(signature: &str, jit: Py<PyAny>, tuning: Option<PathBuf>) -> PyResult<Op> {
        let op = oarlock_runtime::Op::traced(signature, Arc::new(Jit(jit)), tuning).map_err(exception)?;
        Op::new(Owner::Traced(Box::new(op)))
    }

    #[staticmethod]
    fn loaded(bundle: Py<Bundle>, name: String) -> PyResult<Op> {
        Op::new(Owner::Bundle(bundle, name))
    }

    /// A `const oarlock_op *` for this module's own copy of the C ABI.
    #[getter]
    fn handle(&self) -> PyResult<usize> {
        Ok(std::ptr::from_ref(self.op()?) as usize)
    }

    /// Takes PyTorch's tensors or NumPy's. `allocate(shape, dtype, first_tensor)` makes each new one.
    fn call<'py>(&self, arguments: &Bound<'py, PyTuple>, allocate: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        guard(|| {
            let py = arguments.py();
            let values = self.values(arguments, false)?;
            let values = values.borrow();
            let call = self.op()?.prepare(&values).map_err(exception)?;
            let first = values.iter().enumerate().find_map(|(index, value)| match value {
                Value::Tensor(tensor) => Some((index, tensor.device)),
                _ => None,
            });
            let (first, device) = first.unwrap_or_default();
            let (wanted, results, mut outputs) = (call.outputs(), PyList::empty(py), vec![]);
            for output in &wanted {
                let (result, tensor) = match output {
                    Output::New(dtype, shape) => {
                        let result =
                            allocate.call1((PyTuple::new(py, shape)?, dtype.name(), arguments.get_item(first)?))?;
                        let address = values::address(&result)?;
                        (result, Some(Tensor { address, device, dtype: *dtype, shape, strides: None }))
                    }
                    Output::Argument(index) => (arguments.get_item(*index)?, None),
                    _ => (py.None().into_bound(py), None),
                };
                results.append(result)?;
                outputs.push(tensor);
            }
            let stream = if device == DeviceId::Cpu { 0 } else { placement::stream(&arguments.get_item(first)?)? };
            // SAFETY: the frameworks describe their own memory, which `arguments` and `results` keep alive.
            py.detach(|| unsafe { call.run(&outputs, stream) }).map_err(exception)?;
            Ok(results)
        })
    }

    /// Each item is `None`, the index of an in-place argument, or a shape and a dtype.
    fn infer<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = arguments.py();
        let convert = |output| match output {
            Output::New(dtype, shape) => (PyTuple::new(py, shape)?, dtype.name()).into_bound_py_any(py),
            Output::Argument(index) => index.into_bound_py_any(py),
            _ => Ok(py.None().into_bound(py)),
        };
        guard(|| {
            self.op()?
                .infer(&self.values(arguments, true)?.borrow())
                .map_err(exception)?
                .into_iter()
                .map(convert)
                .collect()
        })
    }

    /// The JSON of the plan that `infer` uses.
    fn plan(&self, arguments: &Bound<PyTuple>) -> PyResult<String> {
        guard(|| self.op()?.plan(&self.values(arguments, true)?.borrow()).map_err(exception))
    }
}

impl Op {
    fn new(owner: Owner) -> PyResult<Op> {
        let op = Op { owner, parameters: vec![] };
        let role = |is_tensor, is_mutated| match (is_tensor, is_mutated) {
            (false, _) => Role::Attribute,
            (true, false) => Role::Read,
            (true, true) => Role::Written,
        };
        let parameters = op.op()?.parameters().map(|(name, tensor, mutated)| (name.into(), role(tensor, mutated)));
        Ok(Op { parameters: parameters.collect(), ..op })
    }

    fn op(&self) -> PyResult<&oarlock_runtime::Op> {
        match &self.owner {
            Owner::Traced(op) => Ok(op),
            Owner::Bundle(bundle, name) => bundle.get().0.op(Some(name)).map_err(errors::from_runtime),
        }
    }

    fn values<'py>(&self, arguments: &Bound<'py, PyTuple>, shapes_only: bool) -> PyResult<Values<'py>> {
        let mut values = Values::new(arguments.len());
        for (value, (name, role)) in arguments.iter().zip(&self.parameters) {
            let role = if shapes_only && *role != Role::Attribute { Role::Shape } else { *role };
            if let Err(error) = values.push(&value, role) {
                return Err(with_context(value.py(), error, &format!("argument {name} of {}", self.op()?.name())));
            }
        }
        Ok(values)
    }
}
