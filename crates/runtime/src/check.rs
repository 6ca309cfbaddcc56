//! The runtime's half of checked mode: what a checking kernel is passed, and words for what it finds.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, PoisonError};

use oarlock_abi::{Checks, Elem, KernelInfo, Site, SiteKind, Watch};

use crate::mapping::Mapping;
use crate::{Error, Launch};

/// Shadows up to this size are kept for the next launch, which spares it their page faults.
const KEPT_BYTES: u64 = 1 << 30;

/// The variable is read at each launch, so that a test can set it for itself.
pub fn requested_checks() -> Result<Watch, Error> {
    match std::env::var_os("OARLOCK_CHECK").unwrap_or_default().to_string_lossy().trim() {
        "" | "0" => Ok(Watch::Nothing),
        "1" => Ok(Watch::BoundsAndRaces),
        other if other.eq_ignore_ascii_case("bounds") => Ok(Watch::Bounds),
        other => Err(Error::Setting(format!("OARLOCK_CHECK must be 0, 1 or bounds, not {other:?}"))),
    }
}

struct Shadow {
    memory: Mapping,
    bytes: u64,
    /// Above every tag in it, so it need not be cleared.
    next_tag: u32,
}

static SPARE: Mutex<Option<Shadow>> = Mutex::new(None);

pub struct Checking {
    /// The launch's arguments, and the words that [`Checks`] describes.
    pub words: Vec<u64>,
    first_tag: u32,
    shadow: Option<Shadow>,
    /// The addresses that programs are storing to.
    held: Mutex<Vec<RangeInclusive<u64>>>,
}

impl Checking {
    pub fn new(info: &KernelInfo, checks: &Checks, launch: &Launch, programs: u64) -> Result<Checking, Error> {
        let storage = |param: usize| launch.storages.get(param).cloned().flatten();
        let layout = |param: usize| Some((storage(param)?, checks.shadow_scales[param])).filter(|it| it.1 > 0);
        // Arguments that share storage share their tags. Those of the readers come after all those of the writers.
        let (mut offsets, mut bytes) = (HashMap::new(), 0);
        for param in (0..info.params.len()).filter(|&param| info.params[param].written) {
            if let Some((storage, scale)) = layout(param) {
                offsets.entry((storage.clone(), scale)).or_insert_with(|| {
                    let size = ((storage.end - storage.start) * u64::from(scale) + 4).next_multiple_of(64);
                    bytes += size;
                    bytes - size
                });
            }
        }
        let shadow_bytes = bytes << u32::from(checks.watches_loads);

        let tags = programs.checked_mul(2 * u64::from(checks.accesses)).and_then(|tags| u32::try_from(tags).ok());
        let tags = tags.filter(|&tags| tags < u32::MAX - 1).ok_or_else(|| {
            Error::Launch(format!("{programs} programs are too many to check for races; set OARLOCK_CHECK=bounds"))
        })?;
        // Only trying for the lock keeps a forked child from waiting on a thread that it does not have.
        let spare = SPARE.try_lock().ok().and_then(|mut spare| spare.take());
        let mut shadow = match spare
            .filter(|spare| spare.bytes >= shadow_bytes && spare.next_tag.checked_add(tags).is_some())
        {
            Some(spare) => spare,
            None => Shadow { memory: Mapping::new(shadow_bytes.max(1) as usize)?, bytes: shadow_bytes, next_tag: 2 },
        };
        let first_tag = shadow.next_tag;
        shadow.next_tag += tags;

        let mut words = [launch.arguments, &[first_tag.into()]].concat();
        for param in (0..info.params.len()).filter(|&param| info.params[param].elem == Elem::Ptr) {
            let Range { start, end } = storage(param).unwrap_or(0..i64::MAX as u64);
            let writers = layout(param).and_then(|it| offsets.get(&it)).map(|at| shadow.memory.start() as u64 + at);
            let [writers, readers] = [0, bytes].map(|after| writers.map_or(0, |writers| writers + after));
            words.extend([start, end - start, writers, readers, launch.marks.get(param).copied().unwrap_or(0)]);
        }
        Ok(Checking { words, first_tag, shadow: Some(shadow), held: Mutex::default() })
    }

    pub fn try_hold(&self, addresses: RangeInclusive<u64>) -> bool {
        let Ok(mut held) = self.held.try_lock() else { return false };
        let is_free = held.iter().all(|other| other.end() < addresses.start() || addresses.end() < other.start());
        held.extend(is_free.then_some(addresses));
        is_free
    }

    pub fn let_go(&self, addresses: RangeInclusive<u64>) {
        self.held.lock().unwrap_or_else(PoisonError::into_inner).retain(|held| *held != addresses);
    }

    /// The number of the program that left `tag`, and the site of its access.
    pub fn author<'a>(&self, info: &'a KernelInfo, tag: u64) -> Option<(u64, &'a Site)> {
        let (number, accesses) =
            (tag.checked_sub(self.first_tag.into())? / 2, u64::from(info.checks.as_ref()?.accesses));
        let is_it = |site: &&Site| matches!(site.kind, SiteKind::Race { access, .. } if Some(access.into()) == number.checked_rem(accesses));
        Some((number.checked_div(accesses)?, info.sites.iter().find(is_it)?))
    }
}

impl Drop for Checking {
    fn drop(&mut self) {
        if let Ok(mut spare) = SPARE.try_lock() {
            *spare = self.shadow.take().filter(|shadow| shadow.bytes <= KEPT_BYTES);
        }
    }
}

/// An address in elements from a parameter's own pointer, rounded down.
pub fn offset(launch: &Launch, param: usize, address: u64, bytes: u32) -> i64 {
    (address.wrapping_sub(launch.arguments[param]) as i64).div_euclid(bytes.into())
}

/// Of the parameters that a stray pointer may have come from, the nearest, and the offsets that its storage has.
pub fn nearest(launch: &Launch, params: &[u32], address: u64, bytes: u32) -> Option<(usize, Range<i64>)> {
    let known =
        params.iter().filter_map(|&param| Some((param as usize, launch.storages.get(param as usize)?.clone()?)));
    let (param, storage) =
        known.min_by_key(|(_, storage)| address.abs_diff(storage.start).min(address.abs_diff(storage.end)))?;
    let first = offset(launch, param, storage.start + u64::from(bytes) - 1, bytes);
    Some((param, first..offset(launch, param, storage.end, bytes)))
}
