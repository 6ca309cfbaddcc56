//! The file of tuning results. It only saves time, so no failure to read or write it is an error.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tuning::MAX_KEYS;
use crate::plan::KernelLaunch;
use crate::{Error, files};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    /// The label of the best config, by device model, launch and key.
    #[serde(default)]
    results: BTreeMap<String, BTreeMap<String, BTreeMap<String, String>>>,
}

pub(super) struct Store {
    path: Option<PathBuf>,
    pub may_measure: bool,
}

impl Store {
    pub fn new(path: Option<PathBuf>) -> Result<Store, Error> {
        match std::env::var_os("OARLOCK_TUNE").unwrap_or_default().to_string_lossy().trim() {
            "" | "1" => Ok(Store { path, may_measure: true }),
            "0" => Ok(Store { path, may_measure: false }),
            other => Err(Error::Setting(format!("OARLOCK_TUNE must be 0 or 1, not {other:?}"))),
        }
    }

    pub fn find(&self, model: &str, launch: &KernelLaunch, key: &[i8]) -> Option<usize> {
        let contents = read(self.path.as_ref()?)?;
        config(launch, contents.results.get(model)?.get(&name(launch))?.get(&format!("{key:?}"))?)
    }

    /// Returns the config to use: another process's if it stored one first, so that all agree.
    pub fn keep(&self, model: &str, launch: &KernelLaunch, key: &[i8], best: usize) -> usize {
        let keep = || {
            let path = self.path.as_ref()?;
            let _lock = lock(path)?;
            let mut contents = read(path)?;
            let keys = contents.results.entry(model.into()).or_default().entry(name(launch)).or_default();
            if let Some(first) = keys.get(&format!("{key:?}")).and_then(|label| config(launch, label)) {
                return Some(first);
            }
            if keys.len() < 4 * MAX_KEYS {
                keys.insert(format!("{key:?}"), launch.configs[best].label.clone());
                files::replace(path, &serde_json::to_vec_pretty(&contents).ok()?).ok()?;
            }
            None
        };
        keep().unwrap_or(best)
    }
}

fn name(launch: &KernelLaunch) -> String {
    format!("{} {}", launch.name, launch.id)
}

fn config(launch: &KernelLaunch, label: &str) -> Option<usize> {
    launch.configs.iter().position(|config| config.label == label)
}

/// A missing or damaged file reads as empty. One of a later release is `None`, so that it is left alone.
fn read(path: &Path) -> Option<Contents> {
    let json: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default();
    if json["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
        return None;
    }
    Some(serde_json::from_value(json).unwrap_or(Contents { format: FORMAT, results: BTreeMap::new() }))
}

/// Locks the file itself, so as to leave no other behind. It gives up on a holder that has stopped.
fn lock(path: &Path) -> Option<File> {
    for _ in 0..400 {
        let file = OpenOptions::new().append(true).create(true).open(path).ok()?;
        match file.try_lock() {
            // The holder before us may have replaced it.
            Ok(()) if file.metadata().ok()?.ino() == fs::metadata(path).ok()?.ino() => return Some(file),
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
            // Without locks a result can be lost, but the file stays whole.
            Err(TryLockError::Error(_)) => return Some(file),
        }
    }
    None
}
