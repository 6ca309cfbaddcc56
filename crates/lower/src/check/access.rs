//! What the checks know of one load, store or atomic.

use oarlock_ir::{Binary, Builder, Compare, Elem, Function, TileOp, Value};

use crate::analysis::{Analysis, Origins};

/// What the runtime passes for a pointer parameter; see [`oarlock_abi::Checks`].
#[derive(Clone, Copy)]
pub struct Storage {
    pub start: Value,
    pub size: Value,
    pub writers: Value,
    pub readers: Value,
    pub marks: Value,
}

impl Storage {
    pub fn declare(b: &mut Builder) -> Storage {
        let [start, size] = ["start", "size"].map(|name| b.param(name, Elem::I64));
        let [writers, readers, marks] = ["writers", "readers", "marks"].map(|name| b.param(name, Elem::Ptr));
        Storage { start, size, writers, readers, marks }
    }

    /// Whether an element at each `address` lies inside.
    pub fn holds(&self, b: &mut Builder, address: Value, elem: Elem) -> Value {
        let places = b.binary_int(Binary::Sub, self.size, i64::from(elem.bytes()) - 1);
        let places = b.binary_int(Binary::SMax, places, 0);
        let (offset, places) = (self.offset(b, address), spread(b, places, address));
        b.compare(Compare::ULt, offset, places)
    }

    /// The cell for each `address` in a shadow that has `scale` bytes for each byte.
    pub fn cells(&self, b: &mut Builder, shadow: Value, address: Value, scale: u32) -> Value {
        let (shadow, offset) = (spread(b, shadow, address), self.offset(b, address));
        b.add_ptr(shadow, offset, scale)
    }

    fn offset(&self, b: &mut Builder, address: Value) -> Value {
        let start = spread(b, self.start, address);
        b.binary(Binary::Sub, address, start)
    }
}

pub struct Access {
    /// The pointers, as integers.
    pub address: Value,
    pub mask: Value,
    pub elem: Elem,
    /// Each parameter that the pointers may come from.
    pub storages: Vec<(u32, Storage)>,
}

/// The parameters that a pointer may come from; none if it was read from memory or made from an integer.
pub fn params_of(kernel: &Function, analysis: &Analysis, pointer: Value) -> Vec<usize> {
    let (origins, params) = (analysis.derived_from(pointer), &kernel.body.args);
    let is_origin = |&index: &usize| {
        kernel.ty(params[index]).elem == Elem::Ptr && analysis.derived_from(params[index]).meets(origins)
    };
    (0..params.len()).filter(|_| origins != Origins::ANY).filter(is_origin).collect()
}

/// Whether the runtime passed this shadow.
pub fn is_given(b: &mut Builder, shadow: Value) -> Value {
    let is_null = b.compare_int(Compare::Eq, shadow, 0);
    b.not(is_null)
}

/// A scalar in the shape of `like`.
pub fn spread(b: &mut Builder, scalar: Value, like: Value) -> Value {
    b.op(TileOp::Broadcast, &[scalar], b.ty(like).with_elem(b.ty(scalar).elem))
}

/// Gives `other` in the lanes that are off.
pub fn load(b: &mut Builder, pointers: Value, mask: Value, other: Value) -> Value {
    b.op(TileOp::Load { volatile: false }, &[pointers, mask, other], b.ty(other))
}
