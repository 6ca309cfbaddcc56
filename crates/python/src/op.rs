//! Ops and bundles.

use std::path::PathBuf;
use std::sync::Arc;

use oarlock_runtime::{DType, DeviceId, Output, Temporaries, Tensor, Value};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use smallvec::SmallVec;

use crate::errors::{self, guard, with_context};
use crate::nesting::Builders;
use crate::placement;
use crate::pointer::Kind;
use crate::source::{Jit, exception};
use crate::torch::{CachingAllocator, Torch};
use crate::values::{self, Role, Values};

/// A call's tensors, with `None` where the op returns that.
pub type Results<'py> = SmallVec<[Bound<'py, PyAny>; 4]>;
type Wanted = SmallVec<[Output<SmallVec<[i64; 4]>>; 2]>;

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
    builders: Builders,
}

#[pymethods]
impl Op {
    #[staticmethod]
    fn traced(signature: &str, jit: Bound<PyAny>, tuning: Option<PathBuf>) -> PyResult<Op> {
        let op = oarlock_runtime::Op::traced(signature, Arc::new(Jit::new(jit)?), tuning).map_err(exception)?;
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

    /// Takes NumPy's arrays, `DeviceArray`s or `Imported` ones. `allocate(shape, dtype, first_tensor)` makes each new one.
    fn call<'py>(&self, arguments: &Bound<'py, PyTuple>, allocate: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
        guard(|| {
            let py = arguments.py();
            let values = self.values(arguments, false)?;
            let has_stream = matches!(values.framework(), Some(Kind::DeviceArray | Kind::Imported));
            let values = values.borrow();
            let call = self.op()?.prepare(&values).map_err(exception)?;
            let (first, layout) = first_tensor(arguments, &values)?;
            let wanted: Wanted = call.each_output().collect();
            let (results, outputs) = bring(arguments, &wanted, layout.device, |_, dtype, shape| {
                let result = allocate.call1((PyTuple::new(py, shape)?, dtype.name(), &first))?;
                Ok((values::address(&result)?, result))
            })?;
            let stream = if has_stream { first.getattr("stream")?.extract()? } else { 0 };
            // SAFETY: the arrays describe their own memory, which `arguments` and `results` keep alive.
            py.detach(|| unsafe { call.run(&outputs, stream) }).map_err(exception)?;
            PyList::new(py, results)
        })
    }

    fn call_torch<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyList>> {
        guard(|| PyList::new(arguments.py(), self.run_torch(arguments, &self.values(arguments, false)?)?))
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

    #[getter]
    fn has_structure(&self) -> PyResult<bool> {
        Ok(self.op()?.has_structure())
    }

    /// The fields of the runtime's `Nesting`.
    fn take_nesting<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let nesting = self.op()?.take_nesting();
        nesting.map(|it| (&*it.text, &it.numbers, it.is_certain).into_pyobject(py)).transpose()
    }

    /// The JSON of the plan that `infer` uses.
    fn plan(&self, arguments: &Bound<PyTuple>) -> PyResult<String> {
        guard(|| self.op()?.plan(&self.values(arguments, true)?.borrow()).map_err(exception))
    }
}

impl Op {
    fn new(owner: Owner) -> PyResult<Op> {
        let op = Op { owner, parameters: vec![], builders: Builders::default() };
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

    /// What the op returns, directly after a call on real tensors.
    pub fn nest<'py>(&self, mut results: Results<'py>, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, op) = (arguments.py(), self.op()?);
        if let Some(nesting) = op.has_structure().then(|| op.take_nesting()).flatten() {
            return self.builders.nest(nesting, &PyTuple::new(py, results)?, arguments);
        }
        match results.len() {
            0 => Ok(py.None().into_bound(py)),
            1 => Ok(results.remove(0)),
            _ => Ok(PyTuple::new(py, results)?.into_any()),
        }
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.parameters.iter().map(|parameter| parameter.1)
    }

    pub fn run_torch<'py>(&self, arguments: &Bound<'py, PyTuple>, values: &Values) -> PyResult<Results<'py>> {
        let py = arguments.py();
        let (torch, values) = (Torch::get(py)?, values.borrow());
        let call = self.op()?.prepare_in_formats(&values, true).map_err(exception)?;
        let (first, layout) = first_tensor(arguments, &values)?;
        let wanted: Wanted = call.each_output().collect();
        let factory = torch.factory(&first, layout.device)?;
        let (results, outputs) = bring(arguments, &wanted, layout.device, |position, dtype, shape| {
            let result = factory.empty(dtype, shape, &call.strides(position, shape))?;
            Ok((torch.address(&result)?, result))
        })?;
        let stream = torch.stream(py, layout.device)?;
        let mut allocator = match layout.device {
            DeviceId::Cpu => None,
            _ => Some(CachingAllocator::new(&factory, layout.device, call.temporary_bytes())?),
        };
        let lent = allocator.as_mut();
        let run = || {
            let lent = lent.map_or(Temporaries::Own, |allocator| Temporaries::Allocator(allocator));
            // SAFETY: PyTorch describes its own memory, which `arguments`, `results` and `allocator` keep alive.
            unsafe { call.run_with(&outputs, stream, lent) }
        };
        py.detach(run).map_err(exception)?;
        Ok(results)
    }

    fn values<'py>(&self, arguments: &Bound<'py, PyTuple>, shapes_only: bool) -> PyResult<Values<'py>> {
        let mut values = Values::new(arguments.len(), None);
        self.read(arguments, shapes_only, &mut values).map(|()| values)
    }

    pub fn read<'py>(
        &self,
        arguments: &Bound<'py, PyTuple>,
        shapes_only: bool,
        values: &mut Values<'py>,
    ) -> PyResult<()> {
        for (value, (name, role)) in arguments.iter_borrowed().zip(&self.parameters) {
            let role = if shapes_only && *role != Role::Attribute { Role::Shape } else { *role };
            if let Err(error) = values.push(&value, role) {
                return Err(with_context(value.py(), error, &format!("argument {name} of {}", self.op()?.name())));
            }
        }
        Ok(())
    }
}

/// That of an `oarlock._op.Op`.
pub fn native<'py>(op: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Op>> {
    Ok(op.getattr(intern!(op.py(), "_native"))?.cast_into_exact()?)
}

/// It says where the call runs.
fn first_tensor<'a, 'py>(
    arguments: &Bound<'py, PyTuple>,
    values: &'a [Value],
) -> PyResult<(Bound<'py, PyAny>, &'a Tensor<'a>)> {
    let mut tensors = values.iter().enumerate().filter_map(|(index, value)| match value {
        Value::Tensor(tensor) => Some((index, tensor)),
        _ => None,
    });
    let (index, tensor) = tensors.next().ok_or_else(|| errors::internal("a call has no tensor"))?;
    Ok((arguments.get_item(index)?, tensor))
}

/// What the op returns, and for the runtime the memory of those that `allocate` made and gave the address of.
fn bring<'a, 'py>(
    arguments: &Bound<'py, PyTuple>,
    wanted: &'a Wanted,
    device: DeviceId,
    allocate: impl Fn(usize, DType, &[i64]) -> PyResult<(u64, Bound<'py, PyAny>)>,
) -> PyResult<(Results<'py>, SmallVec<[Option<Tensor<'a>>; 2]>)> {
    let py = arguments.py();
    let (mut results, mut outputs) = (Results::new(), SmallVec::with_capacity(wanted.len()));
    for (position, output) in wanted.iter().enumerate() {
        let (result, tensor) = match *output {
            Output::New(dtype, ref shape) => {
                let (address, result) = allocate(position, dtype, shape)?;
                (result, Some(Tensor { address, device, dtype, shape, strides: None }))
            }
            Output::Argument(index) => (arguments.get_item(index)?, None),
            _ => (py.None().into_bound(py), None),
        };
        results.push(result);
        outputs.push(tensor);
    }
    Ok((results, outputs))
}
