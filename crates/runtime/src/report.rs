//! Acts on what a running kernel reports.

use std::sync::{Mutex, PoisonError};

use oarlock_abi::{Location, Site, SiteKind};

use crate::error::{at_lane, tuple};
use crate::launch::State;
use crate::{Error, check, print};

static FAILED_GUARDS: Mutex<Vec<(String, Location)>> = Mutex::new(Vec::new());

/// The kernels and lines where a guard has failed, in builds that watch their guards.
pub fn failed_guards() -> Vec<(String, Location)> {
    FAILED_GUARDS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// An error stops the launch.
pub fn handle(state: &State, site: &Site, program: u64, lane: u64, values: &[u64]) -> Result<(), Error> {
    let ids = |program: u64| {
        let [x, y, z] = state.launch.grid;
        let ids = unflatten(program, &[z, y, x]);
        [ids[2], ids[1], ids[0]]
    };
    let place = || (site.location.clone(), ids(program), unflatten(lane, &site.shape));
    let in_lane = || format!("in program {}{}", tuple(&ids(program)), at_lane(&place().2));
    let name = |param: usize| state.info.params[param].name.clone();
    let malformed = || Error::Internal(format!("a malformed report from {}", site.location));
    let checking = || state.checking.ok_or_else(malformed);
    match (&site.kind, values) {
        (SiteKind::Print { .. }, _) => print::write_to_stdout(&print::lines(site, ids(program), &place().2, values)),
        (SiteKind::Assert { message }, _) => {
            let (location, program, lane) = place();
            return Err(Error::Assert { location, message: message.clone(), program, lane });
        }
        (&SiteKind::OutOfBounds { ref params, write, bytes }, &[address, meant]) => {
            // Storage that is not known takes in every address but the impossible ones.
            let found = check::nearest(state.launch, params, meant, bytes);
            let (param, valid) = found.or(params.first().map(|&param| (param as usize, 0..0))).ok_or_else(malformed)?;
            let [offset, meant] = [address, meant].map(|address| check::offset(state.launch, param, address, bytes));
            // The kernel does not follow an offset that a loop carries.
            let carried = offset.checked_add(1 << 32).filter(|meant| offset < 0 && valid.contains(meant));
            if let Some(meant) = (meant != offset).then_some(meant).or(carried) {
                return Err(Error::Check(format!(
                    "{}: a 32-bit offset into argument {} wrapped {}: it is {offset} and not {meant}; convert an index \
                     with .to(tl.int64) before it is multiplied or added",
                    site.location,
                    name(param),
                    in_lane()
                )));
            }
            let (location, program, lane) = place();
            return Err(Error::OutOfBounds { location, write, argument: name(param), program, lane, offset, valid });
        }
        (&SiteKind::Race { param, write, bytes, .. }, &[address, tag]) => {
            let (other, other_site) = checking()?.author(state.info, tag).ok_or_else(malformed)?;
            let (does, did) = match (write, &other_site.kind) {
                (true, SiteKind::Race { write: true, .. }) => ("stores a different value there than", "did"),
                (true, _) => ("changes the value that", "read"),
                (false, _) => ("reads the value that", "stored"),
            };
            return Err(Error::Check(format!(
                "{}: race on argument {} at offset {}: program {} {does} program {} {did} at {}",
                site.location,
                name(param as usize),
                check::offset(state.launch, param as usize, address, bytes),
                tuple(&ids(program)),
                tuple(&ids(other)),
                other_site.location
            )));
        }
        (&SiteKind::Unwritten { param, bytes }, &[address]) => {
            return Err(Error::Check(format!(
                "{}: read of argument {} {}: nothing has written offset {} yet; mask the access, or allocate the \
                 tensor with oarlock.zeros",
                site.location,
                name(param as usize),
                in_lane(),
                check::offset(state.launch, param as usize, address, bytes)
            )));
        }
        (SiteKind::Lock, &[first, last]) => {
            // The holder may have failed, and will then never let go.
            while !checking()?.try_hold(first..=last) && !state.has_failed() {
                crate::helpers::pause();
            }
        }
        (SiteKind::Unlock, &[first, last]) => checking()?.let_go(first..=last),
        (SiteKind::FailedGuard, _) => {
            let mut failed = FAILED_GUARDS.lock().unwrap_or_else(PoisonError::into_inner);
            if !failed.iter().any(|(name, location)| *name == state.info.name && *location == site.location) {
                failed.push((state.info.name.clone(), site.location.clone()));
            }
        }
        _ => return Err(malformed()),
    }
    Ok(())
}

/// The indices of the element at row-major position `flat`.
fn unflatten(mut flat: u64, shape: &[u32]) -> Vec<u32> {
    let mut indices = vec![0; shape.len()];
    for (index, &size) in indices.iter_mut().zip(shape).rev() {
        let size = u64::from(size.max(1));
        *index = (flat % size) as u32;
        flat /= size;
    }
    indices
}
