//! Declares a table. The declaration also describes itself, so that a test can hold it against the vendor's header.

use std::ffi::c_void;

use super::{Handle, Status};

/// What matters about a type in a call: `i4` is any 4-byte integer or enum, `f8` a double, `s56` a struct, `*` a
/// pointer, and `_` what is not looked into.
pub trait CType {
    fn shape() -> String;
}

macro_rules! shapes {
    ($($type:ty = $shape:literal),*) => {$(
        impl CType for $type {
            fn shape() -> String {
                $shape.into()
            }
        }
    )*};
}
shapes!(i8 = "i1", u8 = "i1", i32 = "i4", u32 = "i4", u64 = "i8", usize = "i8", f32 = "f4", f64 = "f8");
shapes!(Status = "i4", Handle = "*_", c_void = "_");

impl<T: CType> CType for *const T {
    fn shape() -> String {
        format!("*{}", T::shape())
    }
}

impl<T: CType> CType for *mut T {
    fn shape() -> String {
        <*const T>::shape()
    }
}

pub struct Field {
    /// Starts with an underscore if it stands for fields that we do not use.
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

pub struct Declarations {
    pub headers: &'static [&'static str],
    pub constants: Vec<(&'static str, i32)>,
    /// Each with its size.
    pub structs: Vec<(&'static str, usize, Vec<Field>)>,
    /// Each with the shapes of its result and then its parameters.
    pub functions: Vec<(&'static str, Vec<String>)>,
}

/// Makes a module with `LIBRARY`, and the constants, structs and functions under the vendor's own names.
macro_rules! library {
    (
        mod $module:ident = $spec:expr;
        use $($header:literal),+;
        $(const $constant:ident = $value:expr;)*
        $(struct $struct:ident { $($field:ident: $field_type:ty),* $(,)? })*
        $(fn $function:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty;)*
    ) => {
        #[allow(non_snake_case, non_camel_case_types, non_upper_case_globals, clippy::too_many_arguments)]
        pub mod $module {
            use super::*;
            use $crate::library::{CType, Declarations, Library, Returned};

            pub static LIBRARY: Library = Library::new($spec, || Declarations {
                headers: &[$($header),+],
                constants: vec![$((stringify!($constant), $constant)),*],
                structs: vec![$((stringify!($struct), size_of::<$struct>(), vec![$($crate::library::Field {
                    name: stringify!($field),
                    offset: std::mem::offset_of!($struct, $field),
                    size: size_of::<$field_type>(),
                }),*])),*],
                functions: vec![$((stringify!($function), vec![<$result>::shape(), $(<$type>::shape()),*])),*],
            });

            $(pub const $constant: i32 = $value;)*

            $(
                #[repr(C)]
                pub struct $struct { $(pub $field: $field_type),* }

                impl Default for $struct {
                    fn default() -> Self {
                        // SAFETY: it holds only numbers and raw pointers.
                        unsafe { std::mem::zeroed() }
                    }
                }

                impl CType for $struct {
                    fn shape() -> String {
                        format!("s{}", size_of::<Self>())
                    }
                }
            )*

            $(
                /// # Safety
                /// As the vendor documents it.
                pub unsafe fn $function($($parameter: $type),*) -> $crate::error::Result<<$result as Returned>::Value> {
                    use std::sync::atomic::{AtomicPtr, Ordering};
                    type Function = unsafe extern "C" fn($($type),*) -> $result;
                    static ADDRESS: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
                    let mut address = ADDRESS.load(Ordering::Acquire);
                    if address.is_null() {
                        address = LIBRARY.bind(stringify!($function))?;
                        ADDRESS.store(address, Ordering::Release);
                    }
                    // SAFETY: a test holds this type against the vendor's header, and the caller answers for the rest.
                    unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(address)($($parameter),*) }
                        .checked(&LIBRARY, stringify!($function))
                }
            )*
        }
    };
}
pub(crate) use library;
