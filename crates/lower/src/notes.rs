//! What was chosen, and what fell off the fast path, in words for the kernel's author.

use oarlock_ir::Location;

/// The schedule of a nest or a dot.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub location: Location,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub location: Location,
    pub problem: String,
    pub remedy: String,
    /// Whether the problem arises only if a guard on that line fails at run time.
    pub is_guard: bool,
}

impl Note {
    pub fn library_call(location: &Location) -> Note {
        Slowdown::LibraryCall.describe(location)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slowdown {
    Gather,
    Scatter,
    StrideGuard,
    Buffered,
    CarriedPointers,
    ScalarLoop(&'static str),
    LibraryCall,
    BigScratch(u64),
}

impl Slowdown {
    pub fn describe(self, location: &Location) -> Note {
        let contiguous = "make one axis of the tile step through memory by one element";
        let (problem, remedy) = match self {
            Slowdown::Gather => ("gather: each element is loaded on its own".into(), contiguous),
            Slowdown::Scatter => ("scatter: each element is stored on its own".into(), contiguous),
            Slowdown::StrideGuard => (
                "failed guard: the stride at run time was not 1, so each element is moved on its own".into(),
                "pass a tensor that is contiguous along one axis of the tile",
            ),
            Slowdown::Buffered => (
                "copy: the tile goes through scratch, as a store may overwrite its memory before its last use".into(),
                "write the result to a tensor that shares no storage with this one",
            ),
            Slowdown::CarriedPointers => (
                "gather: a tile of pointers is carried through a loop or branch, which hides its pattern".into(),
                "advance all its pointers by one scalar, or compute them from a scalar offset",
            ),
            Slowdown::ScalarLoop(what) => (
                format!("scalar loop: {what} takes one element at a time"),
                "reduce the tile first, or use a smaller one",
            ),
            Slowdown::LibraryCall => (
                "scalar loop: a math function with no vector code takes one element at a time".into(),
                "compute in f32, or use the functions that docs/math.md lists as inline",
            ),
            Slowdown::BigScratch(bytes) => (
                format!("big scratch buffer: {} KiB does not stay in a core's cache", bytes / 1024),
                "use a smaller block, and loop over blocks",
            ),
        };
        Note { location: location.clone(), problem, remedy: remedy.into(), is_guard: self == Slowdown::StrideGuard }
    }
}
