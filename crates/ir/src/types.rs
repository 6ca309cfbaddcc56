//! Types of values.

use std::fmt;
use std::ops::Range;

use crate::Elem;

pub const MAX_RANK: usize = 30;

/// A tile holds at most `2^MAX_TILE_LOG2` elements. Triton's own limit is 2^20.
pub const MAX_TILE_LOG2: u32 = 24;

/// A list of dimensions, each a power of two as in Triton. Rank 0 is a scalar.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    rank: u8,
    log2: [u8; MAX_RANK],
}

impl Shape {
    pub const SCALAR: Shape = Shape { rank: 0, log2: [0; MAX_RANK] };

    /// `None` unless every dimension is a power of two and the rank and size are within the limits.
    pub fn try_new(dims: &[u32]) -> Option<Shape> {
        if dims.len() > MAX_RANK || !dims.iter().all(|dim| dim.is_power_of_two()) {
            return None;
        }
        let mut shape = Shape { rank: dims.len() as u8, ..Shape::SCALAR };
        for (log2, dim) in shape.log2.iter_mut().zip(dims) {
            *log2 = dim.ilog2() as u8;
        }
        (shape.index_bits() <= MAX_TILE_LOG2).then_some(shape)
    }

    pub fn new(dims: &[u32]) -> Shape {
        Shape::try_new(dims).unwrap_or_else(|| panic!("{dims:?} is not a shape"))
    }

    pub fn rank(self) -> usize {
        self.rank.into()
    }

    pub fn dim(self, axis: usize) -> u32 {
        1 << self.log2[..self.rank()][axis]
    }

    pub fn dims(self) -> Vec<u32> {
        (0..self.rank()).map(|axis| self.dim(axis)).collect()
    }

    pub fn size(self) -> u32 {
        1 << self.index_bits()
    }

    /// How many bits a row-major index into this shape has.
    pub fn index_bits(self) -> u32 {
        self.log2.iter().map(|&log2| u32::from(log2)).sum()
    }

    /// The bits of a row-major index that hold the position along `axis`.
    pub fn axis_bits(self, axis: usize) -> Range<u32> {
        let start = self.log2[axis + 1..].iter().map(|&log2| u32::from(log2)).sum();
        start..start + u32::from(self.log2[axis])
    }

    pub fn without(self, axis: usize) -> Shape {
        let mut dims = self.dims();
        dims.remove(axis);
        Shape::new(&dims)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.dims().fmt(f)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Type {
    pub elem: Elem,
    pub shape: Shape,
}

impl Type {
    pub fn tile(elem: Elem, dims: &[u32]) -> Type {
        Type { elem, shape: Shape::new(dims) }
    }

    /// A loop IR vector; one lane is a scalar.
    pub fn vector(elem: Elem, lanes: u32) -> Type {
        if lanes == 1 { elem.into() } else { Type::tile(elem, &[lanes]) }
    }

    pub fn with_elem(self, elem: Elem) -> Type {
        Type { elem, ..self }
    }

    pub fn is_scalar(self) -> bool {
        self.shape.rank() == 0
    }

    pub fn lanes(self) -> u32 {
        self.shape.size()
    }
}

impl From<Elem> for Type {
    fn from(elem: Elem) -> Type {
        Type { elem, shape: Shape::SCALAR }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_scalar() { write!(f, "{}", self.elem) } else { write!(f, "{}{:?}", self.elem, self.shape) }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
