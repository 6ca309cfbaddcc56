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
    /// Also stops when two programs store different values to one address.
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

/// A kernel that checks its accesses takes more words after its arguments: the launch's first tag, then for each
/// pointer parameter the start and size of its storage, and the address of its shadow or 0.
///
/// A shadow has a `u32` tag for each element, which tells the program and the store that last wrote it:
/// `first tag + program * stores + store`. Tags of earlier launches are lower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// How many stores are watched for races.
    pub stores: u32,
    /// For each parameter, the bytes of shadow for each byte of its storage.
    pub shadow_scales: Vec<u32>,
}
