//! Asks libtorch about a tensor, or the thread, directly. Python's methods for the same questions are slower,
//! and `is_neg` releases the GIL.

use std::ffi::{CStr, c_void};
use std::mem::transmute;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

/// An `at::Tensor`, which is one pointer to its `TensorImpl`.
type Tensor = *const c_void;
/// A getter of AOTInductor's stable C interface, which returns 0 on success.
type Getter = unsafe extern "C" fn(*const Tensor, *mut u64) -> i32;

pub struct Libtorch {
    /// The dispatch keys that a mode, the tracer and functorch's transforms add to a thread. Their numbers vary.
    observing_keys: [u16; 3],
    is_key_included: unsafe extern "C" fn(u16) -> bool,
    is_neg: unsafe extern "C" fn(*const Tensor) -> bool,
    requires_grad: unsafe extern "C" fn(Tensor) -> bool,
    address: Getter,
    storage_bytes: Getter,
    storage_offset: Getter,
}

/// A tensor that Python keeps alive.
#[derive(Clone, Copy)]
pub struct Handle<'a> {
    library: &'a Libtorch,
    tensor: &'a Tensor,
}

impl Libtorch {
    /// `None` if this PyTorch lacks a function, or lays out its Python objects in another way, as before 2.10.
    /// `native` is `torch._C`.
    pub fn find(native: &Bound<PyAny>, sample: &Bound<PyAny>) -> Option<Libtorch> {
        let expected: usize = sample.getattr("_cdata").ok()?.extract().ok()?;
        let key = |name| native.call_method1("_parse_dispatch_key", (name,)).ok()?.extract().ok();
        let observing_keys = [key("Python")?, key("Tracer")?, key("FuncTorchDynamicLayerFrontMode")?];
        // SAFETY: a tensor's object is longer than this in every release. Only a library that is loaded is opened, and
        // it is never closed. The C++ names spell out their parameters, and the C functions never change.
        unsafe {
            let library = libc::dlopen(c"libtorch_cpu.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if library.is_null() || *inner(sample) as usize != expected {
                return None;
            }
            let symbol = |name: &CStr| Some(libc::dlsym(library, name.as_ptr())).filter(|it| !it.is_null());
            let getter = |name| symbol(name).map(|it| transmute::<*mut c_void, Getter>(it));
            #[allow(clippy::missing_transmute_annotations)]
            Some(Libtorch {
                observing_keys,
                is_key_included: transmute(symbol(c"_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE")?),
                is_neg: transmute(symbol(c"_ZN2at6native6is_negERKNS_6TensorE")?),
                requires_grad: transmute(symbol(c"_ZNK3c1010TensorImpl13requires_gradEv")?),
                address: getter(c"aoti_torch_get_data_ptr")?,
                storage_bytes: getter(c"aoti_torch_get_storage_size")?,
                storage_offset: getter(c"aoti_torch_get_storage_offset")?,
            })
        }
    }

    /// Whether a dispatch mode, a tracer or a transform is following this thread's operators.
    pub fn is_observed(&self) -> bool {
        // SAFETY: it reads a bit of the thread's state, for a key of this PyTorch.
        self.observing_keys.iter().any(|&key| unsafe { (self.is_key_included)(key) })
    }

    /// # Safety
    /// `tensor` must be an instance of `torch.Tensor`.
    pub unsafe fn handle<'a>(&'a self, tensor: &'a Bound<PyAny>) -> Option<Handle<'a>> {
        // SAFETY: `find` has checked the layout of such objects.
        let tensor = unsafe { &*inner(tensor) };
        (!tensor.is_null()).then_some(Handle { library: self, tensor })
    }
}

/// What `THPVariable_Unpack` gives.
fn inner(tensor: &Bound<PyAny>) -> *const Tensor {
    tensor.as_ptr().wrapping_byte_add(size_of::<PyObject>()).cast()
}

impl Handle<'_> {
    pub fn is_neg(self) -> bool {
        // SAFETY: it reads a flag of a live tensor, and cannot throw.
        unsafe { (self.library.is_neg)(self.tensor) }
    }

    pub fn requires_grad(self) -> bool {
        // SAFETY: likewise.
        unsafe { (self.library.requires_grad)(*self.tensor) }
    }

    pub fn address(self) -> Option<u64> {
        self.get(self.library.address)
    }

    /// Its storage's size in bytes, and its offset there in elements.
    pub fn storage(self) -> Option<(u64, u64)> {
        Some((self.get(self.library.storage_bytes)?, self.get(self.library.storage_offset)?))
    }

    fn get(self, getter: Getter) -> Option<u64> {
        let mut value = 0;
        // SAFETY: it takes a live tensor, writes 8 bytes, and catches its exceptions.
        (unsafe { getter(self.tensor, &mut value) } == 0).then_some(value)
    }
}
