//! Builds of a kernel that watch it run.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Nothing,
    /// Reports the run-time guards that fail, which cost speed only.
    Guards,
    /// Stops before an access outside the storage of the argument that its pointer came from.
    Bounds,
    /// Also stops at a race between programs, and at a read of what an op has not written yet.
    BoundsAndRaces,
}

impl Watch {
    pub const ALL: [Watch; 4] = [Watch::Nothing, Watch::Guards, Watch::Bounds, Watch::BoundsAndRaces];

    pub fn name(self) -> &'static str {
        ["nothing", "guards", "bounds", "races"][self as usize]
    }
}

impl FromStr for Watch {
    type Err = String;

    fn from_str(name: &str) -> Result<Watch, String> {
        Watch::ALL.into_iter().find(|watch| watch.name() == name).ok_or_else(|| format!("cannot watch {name:?}"))
    }
}

/// A kernel that checks its accesses takes more words after its arguments: the launch's first tag, then for each pointer
/// parameter the start and size of its storage, and the addresses of three shadows of that, or zeros.
///
/// Two shadows have a `u32` tag for each element, which tells the access that last stored it, and the one that first
/// loaded it: `first tag + 2 * (program * accesses + access)`, plus 1 for a store that kept the value. Tags of earlier
/// launches are lower. The third has *marks*: a byte for each byte, which is 0 until that is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// How many loads and stores are watched for races.
    pub accesses: u32,
    pub watches_loads: bool,
    /// For each parameter, the bytes of tags for each byte of its storage.
    pub shadow_scales: Vec<u32>,
    /// False if it may write through a pointer that belongs to no parameter.
    pub keeps_marks: bool,
}
