//! Turns the arguments of an op into the runtime's values.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use oarlock_runtime::{DType, DeviceId, Tensor, Value};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::array::Array;
use crate::dlpack::Layout;
use crate::dlpack::import::Imported;
use crate::pointer::{Kind, kind};
use crate::torch::Torch;
use crate::{placement, scalar};

enum Item {
    Plain(Value<'static>),
    /// The ranges are of [`Values::numbers`].
    Tensor {
        address: u64,
        device: DeviceId,
        dtype: DType,
        shape: Range<usize>,
        strides: Option<Range<usize>>,
    },
    Ints(Range<usize>),
    Str(String),
}

/// Owns what a call's values borrow.
pub struct Values<'py> {
    items: SmallVec<[Item; 12]>,
    numbers: SmallVec<[i64; 64]>,
    copies: Vec<Bound<'py, PyAny>>,
    framework: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Attribute,
    /// Anything with a shape and a dtype will do.
    Shape,
    Read,
    Written,
}

impl<'py> Values<'py> {
    /// `framework` is the kind that the tensors must be of, if that is known.
    pub fn new(count: usize, framework: Option<Kind>) -> Values<'py> {
        Values { items: SmallVec::with_capacity(count), numbers: SmallVec::new(), copies: vec![], framework }
    }

    pub fn borrow(&self) -> SmallVec<[Value<'_>; 12]> {
        self.items.iter().map(|item| self.value(item)).collect()
    }

    /// The kind of its tensors.
    pub fn framework(&self) -> Option<Kind> {
        self.framework
    }

    fn value<'a>(&'a self, item: &'a Item) -> Value<'a> {
        let numbers = |range: &Range<usize>| &self.numbers[range.clone()];
        match *item {
            Item::Plain(value) => value,
            Item::Tensor { address, device, dtype, ref shape, ref strides } => Value::Tensor(Tensor {
                address,
                device,
                dtype,
                shape: numbers(shape),
                strides: strides.as_ref().map(numbers),
            }),
            Item::Ints(ref items) => Value::Ints(numbers(items)),
            Item::Str(ref text) => Value::Str(text),
        }
    }

    pub fn push(&mut self, value: &Bound<'py, PyAny>, role: Role) -> PyResult<()> {
        // The other tests would each look through the class.
        if matches!(role, Role::Read | Role::Written)
            && self.framework == Some(Kind::Torch)
            && Torch::get(value.py())?.is_plain(value)
        {
            let item = self.torch(value)?;
            self.items.push(item);
            return Ok(());
        }
        let item = match self.plain(value)? {
            Some(item) => item,
            None if role == Role::Attribute && needs_gradient(value)? => {
                return Err(PyTypeError::new_err("it is an attribute, so it cannot be a tensor that needs a gradient"));
            }
            // NumPy's scalars, and Paddle's counts.
            None if role == Role::Attribute => self.plain(&scalar::number(value)?)?.ok_or_else(|| refused(value))?,
            None if role == Role::Shape => self.shape(value)?,
            None => match kind(value)? {
                kind if kind != *self.framework.get_or_insert(kind) => {
                    let class = value.get_type().fully_qualified_name()?;
                    return Err(PyTypeError::new_err(format!("it is a {class}, unlike the first tensor")));
                }
                Kind::Torch => self.torch(value)?,
                Kind::DeviceArray => self.by_methods(value, placement::from_pair(&value.getattr("place")?)?)?,
                Kind::NumPy => self.numpy(value, role)?,
                Kind::Imported => self.imported(value.cast::<Imported>()?.get()),
                _ => return Err(refused(value)),
            },
        };
        self.items.push(item);
        Ok(())
    }

    fn plain(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Option<Item>> {
        Ok(Some(if value.is_none() {
            Item::Plain(Value::None)
        } else if value.is_instance_of::<PyBool>() {
            Item::Plain(Value::Bool(value.is_truthy()?))
        } else if value.is_instance_of::<PyInt>() {
            Item::Plain(Value::Int(value.extract()?))
        } else if value.is_instance_of::<PyFloat>() {
            Item::Plain(Value::Float(value.extract()?))
        } else if value.is_instance_of::<PyString>() {
            Item::Str(value.extract()?)
        } else if value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>() {
            Item::Ints(self.integers(value)?)
        } else {
            return Ok(None);
        }))
    }

    fn integers(&mut self, items: &Bound<'py, PyAny>) -> PyResult<Range<usize>> {
        let start = self.numbers.len();
        for item in items.try_iter()? {
            self.numbers.push(item?.extract()?);
        }
        Ok(start..self.numbers.len())
    }

    fn shape(&mut self, value: &Bound<'py, PyAny>) -> PyResult<Item> {
        let shape = value.getattr_opt(intern!(value.py(), "shape"))?.ok_or_else(|| refused(value))?;
        let shape = self.integers(&shape)?;
        let strides = value.getattr_opt("element_strides")?.filter(|strides| !strides.is_none());
        let strides = strides.map(|strides| self.integers(&strides)).transpose()?;
        let device = value.getattr_opt("op_device")?.map_or(Ok(DeviceId::Cpu), |it| placement::from_pair(&it))?;
        Ok(Item::Tensor { address: 0, device, dtype: dtype(value)?, shape, strides })
    }

    fn torch(&mut self, tensor: &Bound<'py, PyAny>) -> PyResult<Item> {
        let (torch, start) = (Torch::get(tensor.py())?, self.numbers.len());
        // SAFETY: the table is that of the tensor's class.
        let item = match torch.exchange_for(tensor).and_then(|it| unsafe { it.read(tensor, &mut self.numbers) }) {
            Some(Layout { address, device, dtype, rank }) => {
                let (shape, strides) = (start..start + rank, Some(start + rank..start + 2 * rank));
                Item::Tensor { address, device, dtype, shape, strides }
            }
            None => self.by_methods(tensor, torch.device(tensor)?)?,
        };
        if let Value::Tensor(layout) = self.value(&item) {
            torch.check_storage(tensor, &layout)?;
        }
        Ok(item)
    }

    /// For whatever answers as a PyTorch tensor does.
    fn by_methods(&mut self, tensor: &Bound<'py, PyAny>, device: DeviceId) -> PyResult<Item> {
        let py = tensor.py();
        let shape = self.integers(&tensor.getattr(intern!(py, "shape"))?)?;
        let strides = Some(self.integers(&tensor.call_method0(intern!(py, "stride"))?)?);
        Ok(Item::Tensor { address: address(tensor)?, device, dtype: dtype(tensor)?, shape, strides })
    }

    fn imported(&mut self, array: &Imported) -> Item {
        let mut keep = |list: &Vec<i64>| {
            self.numbers.extend_from_slice(list);
            self.numbers.len() - list.len()..self.numbers.len()
        };
        let (shape, strides) = (keep(&array.shape), array.strides.as_ref().map(keep));
        Item::Tensor { address: array.address, device: array.device, dtype: array.dtype, shape, strides }
    }

    fn numpy(&mut self, value: &Bound<'py, PyAny>, role: Role) -> PyResult<Item> {
        let (array, dtype) = (Array::new(value)?, dtype(value)?);
        let element = dtype.bytes() as i64;
        if role == Role::Written && !array.is_writeable() {
            return Err(PyValueError::new_err("the array is read-only, but the op writes to it"));
        }
        if !array.is_native() || array.axes().any(|(size, stride)| size > 1 && stride % element != 0) {
            if role == Role::Written {
                return Err(PyValueError::new_err(
                    "the op writes to it, so it must be aligned and in native byte order",
                ));
            }
            let copy =
                value.call_method1("astype", (value.getattr("dtype")?.call_method1("newbyteorder", ("=",))?,))?;
            self.copies.push(copy.clone());
            return self.numpy(&copy, role);
        }
        let start = self.numbers.len();
        self.numbers.extend(array.axes().map(|(size, _)| size));
        let middle = self.numbers.len();
        self.numbers.extend(array.axes().map(|(_, stride)| stride / element));
        let (shape, strides) = (start..middle, Some(middle..self.numbers.len()));
        Ok(Item::Tensor { address: array.address(), device: DeviceId::Cpu, dtype, shape, strides })
    }
}

/// Of a PyTorch tensor's or NumPy array's first element.
pub fn address(tensor: &Bound<PyAny>) -> PyResult<u64> {
    match kind(tensor)? {
        Kind::NumPy => Ok(Array::new(tensor)?.address()),
        _ => tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract(),
    }
}

fn needs_gradient(value: &Bound<PyAny>) -> PyResult<bool> {
    value.getattr_opt(intern!(value.py(), "requires_grad"))?.map_or(Ok(false), |flag| flag.is_truthy())
}

fn refused(value: &Bound<PyAny>) -> PyErr {
    let class = value.get_type().fully_qualified_name().map_or("object".into(), |name| name.to_string());
    PyTypeError::new_err(format!("a {class} cannot be passed here"))
}

fn dtype(tensor: &Bound<PyAny>) -> PyResult<DType> {
    /// Holding the objects keeps their addresses from being reused.
    static KNOWN: Mutex<Vec<(Py<PyAny>, DType)>> = Mutex::new(Vec::new());
    const MAX_KNOWN: usize = 64;
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let py = tensor.py();
    let theirs = tensor.getattr(intern!(py, "dtype"))?;
    if let Some(&(_, dtype)) = known().iter().find(|(known, _)| theirs.is(known)) {
        return Ok(dtype);
    }
    let name: String = py.import("oarlock._dtypes")?.call_method1("dtype_of", (&theirs,))?.extract()?;
    let dtype = DType::from_name(&name).ok_or_else(|| PyTypeError::new_err(format!("ops take no {name}")))?;
    let mut known = known();
    if known.len() < MAX_KNOWN && !theirs.is_instance_of::<PyString>() {
        known.push((theirs.unbind(), dtype));
    }
    Ok(dtype)
}
