//! Why something could not be loaded, or a call did not finish.

use std::ops::Range;

use oarlock_abi::Location;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op's argument is of the wrong kind, or missing.
    #[error("{0}")]
    Type(String),
    /// An op's argument or output has a wrong value, or fails one of the op's conditions.
    #[error("{0}")]
    Argument(String),
    /// There is no variant for a call, or no code for its device.
    #[error("{0}")]
    NotCovered(String),
    /// A file is damaged, too new, or no bundle.
    #[error("{0}")]
    Bundle(String),
    /// An environment variable or a setting has a value that cannot be used.
    #[error("{0}")]
    Setting(String),
    #[error("cannot load the kernel's object code: {0}")]
    Object(String),
    /// The grid or the arguments do not suit the kernel. Unless its programs were deadlocked, none has run.
    #[error("{0}")]
    Launch(String),
    /// The operating system refused memory or a thread.
    #[error("{0}")]
    System(String),
    /// A `device_assert` failed. `lane` has one index per axis of the condition.
    #[error("{location}: device assertion failed in program {}{}: {message}", tuple(program), at_lane(lane))]
    Assert { location: Location, message: String, program: [u32; 3], lane: Vec<u32> },
    /// Checked mode stopped an access. `offset` and `valid` count elements from the argument's pointer.
    #[error(
        "{location}: out-of-bounds {} argument {argument} in program {}{}: offset {offset}, but {}",
        if *write { "write to" } else { "read of" }, tuple(program), at_lane(lane), storage(valid)
    )]
    OutOfBounds {
        location: Location,
        write: bool,
        argument: String,
        program: [u32; 3],
        lane: Vec<u32>,
        offset: i64,
        valid: Range<i64>,
    },
    /// Checked mode found a race, a wrapped offset, or memory that was not written.
    #[error("{0}")]
    Check(String),
    /// The host program stopped this kernel, whose programs were waiting.
    #[error("{0} was interrupted")]
    Interrupted(String),
    /// Generated code broke its contract with the runtime.
    #[error("internal error: {0}")]
    Internal(String),
}

pub(crate) fn tuple(indices: &[u32]) -> String {
    format!("({})", indices.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
}

fn storage(valid: &Range<i64>) -> String {
    match valid.is_empty() {
        true => "its storage is empty".into(),
        false => format!("its storage has offsets {} to {}", valid.start, valid.end - 1),
    }
}

pub(crate) fn at_lane(lane: &[u32]) -> String {
    if lane.is_empty() { String::new() } else { format!(", lane {}", tuple(lane)) }
}
