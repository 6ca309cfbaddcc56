//! Why a kernel could not be loaded, or a launch did not finish.

use oarlock_abi::Location;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// An environment variable or a setting has a value that cannot be used.
    #[error("{0}")]
    Setting(String),
    #[error("cannot load the kernel's object code: {0}")]
    Object(String),
    /// The launch was refused before any program ran.
    #[error("{0}")]
    Launch(String),
    /// The operating system refused memory or a thread.
    #[error("{0}")]
    System(String),
    /// A `device_assert` failed. `lane` has one index per axis of the condition.
    #[error("{location}: device assertion failed in program {}{}: {message}", tuple(program), at_lane(lane))]
    Assert { location: Location, message: String, program: [u32; 3], lane: Vec<u32> },
    /// Generated code broke its contract with the runtime.
    #[error("internal error: {0}")]
    Internal(String),
}

fn tuple(indices: &[u32]) -> String {
    format!("({})", indices.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))
}

fn at_lane(lane: &[u32]) -> String {
    if lane.is_empty() { String::new() } else { format!(", lane {}", tuple(lane)) }
}
