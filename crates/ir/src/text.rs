//! The text form of both IRs: `Display` and `FromStr` for [`Function`](crate::Function).
//!
//! ```
//! let function: oarlock_ir::Function = r#"
//!     fn row_sum(x: ptr, out: ptr) @ "kernel.py":3 {
//!         i: i32[8] = iota @ 4
//!         xs: ptr[8] = broadcast x
//!         p = add_ptr[4] xs, i
//!         all: i1[8] = const 1
//!         zero: f32[8] = const 0.0
//!         row = load p, all, zero
//!         sum: f32 = reduce[0] row (a: f32, b: f32) {
//!             c = fadd a, b
//!             yield c
//!         }
//!         yes: i1 = const 1
//!         store out, sum, yes  // a comment
//!     }"#.parse().unwrap();
//! oarlock_ir::verify_tile(&function).unwrap();
//! ```
//!
//! An instruction is `results = op[settings] operands location regions`, on one line but for its regions. A
//! location holds until the next. The type of a result may be left out where the operands imply it. Casts are
//! `cast.sext` and so on, math is `math.exp`, and loop IR's own ops start with `vec.`.

mod names;
mod parse;
mod print;

pub(crate) use names::spell;
