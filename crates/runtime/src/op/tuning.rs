//! Picks the config of an autotuned launch, by timing each on the call's own tensors.

use std::sync::{Mutex, TryLockError};
use std::time::Duration;

use oarlock_abi::Watch;
use oarlock_trace::{Details, Kind};

use super::Launchable;
use super::launch::Ready;
use super::steps::Running;
use crate::device::Allocation;
use crate::plan::{KernelLaunch, Operand, Place};
use crate::{DType, DeviceId, Error, Tensor};

/// For one launch on one device. Further keys take the result of the nearest.
pub(super) const MAX_KEYS: usize = 64;

/// A config is timed until it has had this long, or this many runs.
const BUDGET: Duration = Duration::from_millis(25);
const MAX_ROUNDS: usize = 20;

/// Trials at the same time would spoil each other's timings.
static TRIALS: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
struct Conditions {
    device: DeviceId,
    setting: u64,
    checked: bool,
}

struct Choice {
    conditions: Conditions,
    key: Vec<i8>,
    config: usize,
}

#[derive(Default)]
pub(super) struct Choices(boxcar::Vec<Choice>);

/// The exponent of the power of two at or above the number, plus one, with the number's sign.
fn magnitude(number: i64) -> i8 {
    (65 - number.unsigned_abs().saturating_sub(1).leading_zeros()) as i8 * number.signum() as i8
}

impl<'a> Running<'a> {
    /// # Safety
    /// All of the call's memory must be valid.
    pub(super) unsafe fn choose_config(&self, launch: &'a KernelLaunch, state: &'a Launchable) -> Result<usize, Error> {
        let call = self.call;
        let checked = matches!(self.watch, Watch::Bounds | Watch::BoundsAndRaces);
        let conditions = Conditions { device: self.device.id(), setting: self.device.setting()?, checked };
        // A kernel's own key is often too coarse to outlive the process.
        let places = launch.configs[0].operands.iter().filter_map(Operand::place);
        let bytes = places.map(|place| call.memory(place).bytes()).fold(0, u64::saturating_add);
        let key = launch.key.iter().map(|&node| magnitude(call.numbers.get(node)));
        let key: Vec<i8> = key.chain([magnitude(bytes as i64) / 2]).collect();

        let known =
            || state.choices.0.iter().map(|(_, choice)| choice).filter(|choice| choice.conditions == conditions);
        let distance =
            |choice: &&Choice| choice.key.iter().zip(&key).map(|(a, b)| u32::from(a.abs_diff(*b))).sum::<u32>();
        let nearest = || (known().count() >= MAX_KEYS).then(|| known().min_by_key(distance)).flatten();
        if let Some(choice) = known().find(|choice| choice.key == key).or_else(nearest) {
            return Ok(choice.config.min(launch.configs.len() - 1));
        }
        // SAFETY: the contracts are the same.
        let (config, is_final) = unsafe { self.search(launch, state, &key, checked)? };
        if is_final {
            state.choices.0.push(Choice { conditions, key, config });
        }
        Ok(config)
    }

    /// Returns a config, and whether later calls should keep to it.
    ///
    /// # Safety
    /// All of the call's memory must be valid.
    unsafe fn search(
        &self,
        launch: &'a KernelLaunch,
        state: &'a Launchable,
        key: &[i8],
        checked: bool,
    ) -> Result<(usize, bool), Error> {
        let (store, model) = (&self.call.op.store, self.device.model()?);
        let watch = if checked { self.watch } else { Watch::Nothing };
        let ready = |index: usize| self.ready(launch, &launch.configs[index], &state.builds[index], watch);
        // Checked timings would mislead other runs, and a stored result would leave the other configs unchecked.
        if !checked && let Some(config) = store.find(&model, launch, key).filter(|&config| ready(config).is_ok()) {
            return Ok((config, true));
        }
        let measures = store.may_measure && self.device.may_tune();
        let (mut usable, mut first_failure) = (Vec::<(usize, Ready)>::new(), None);
        for index in 0..launch.configs.len() {
            match ready(index) {
                Ok(_) if !measures => return Ok((index, !store.may_measure)),
                Ok(new) if usable.iter().any(|(_, old)| does_the_same(old, &new)) => {}
                Ok(new) => usable.push((index, new)),
                Err(error @ Error::NotCovered(_)) => _ = first_failure.get_or_insert(error),
                Err(error) => return Err(error),
            }
        }
        match usable[..] {
            [] => return Err(first_failure.unwrap_or_else(|| Error::Internal("a launch has no config".into()))),
            [(only, _)] => return Ok((only, true)),
            _ => {}
        }
        // Waiting would stall a request behind another's search, and hang a child that was forked during one.
        let _turn = match TRIALS.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok((usable[0].0, false)),
            turn => turn,
        };
        let _range = oarlock_trace::span(Kind::Tune, &launch.name, Details::default);
        // SAFETY: the contracts are the same.
        let best = unsafe { self.fastest(&launch.name, &usable, if checked { 1 } else { MAX_ROUNDS })? };
        Ok((if checked { best } else { store.keep(&model, launch, key, best) }, true))
    }

    /// Configs take turns, so that a slow spell of the machine hits them alike, and each counts its best time.
    ///
    /// # Safety
    /// All of the call's memory must be valid.
    unsafe fn fastest(&self, name: &str, configs: &[(usize, Ready)], rounds: usize) -> Result<usize, Error> {
        let mut places: Vec<Place> = vec![];
        for (_, Ready { config, .. }) in configs {
            for place in config.operands.iter().filter_map(Operand::place).chain(config.zeroed.iter().copied()) {
                places.extend((self.call.may_write(place) && !places.contains(&place)).then_some(place));
            }
        }
        // SAFETY: the contracts are the same.
        let saved =
            places.into_iter().map(|place| unsafe { Saved::new(self, place) }).collect::<Result<Vec<_>, _>>()?;
        let restore_marks = self.marks.save();
        let mut times = vec![(Duration::MAX, Duration::ZERO); configs.len()];
        for round in 0..rounds {
            let lead = times.iter().map(|&(best, _)| best).min().unwrap_or_default();
            for ((_, ready), (best, spent)) in configs.iter().zip(&mut times) {
                // A first run pays for cold caches, so each config gets a second.
                if round >= 2 && (*spent >= BUDGET || *best / 2 > lead) {
                    continue;
                }
                let details = || Details { config: &ready.config.label, ..Details::default() };
                let _range = oarlock_trace::span(Kind::Trial, name, details);
                // SAFETY: the contracts are the same.
                let time = self.device.time(&mut || unsafe { self.start(ready) });
                // SAFETY: as above.
                saved.iter().try_for_each(|saved| unsafe { saved.copy(self, true) })?;
                restore_marks();
                let time = time?;
                (*best, *spent) = (time.min(*best), *spent + time);
            }
        }
        Ok(configs.iter().zip(times).min_by_key(|(_, (best, _))| *best).map_or(0, |((index, _), _)| *index))
    }
}

fn does_the_same(a: &Ready, b: &Ready) -> bool {
    (a.build.fingerprint, a.grid, &a.words, &a.config.zeroed)
        == (b.build.fingerprint, b.grid, &b.words, &b.config.zeroed)
}

/// What a tensor held before the trials.
struct Saved<'a> {
    place: Place,
    bytes: i64,
    copy: Allocation<'a>,
}

impl<'a> Saved<'a> {
    /// # Safety
    /// All of the call's memory must be valid.
    unsafe fn new(running: &Running<'a>, place: Place) -> Result<Saved<'a>, Error> {
        let strided =
            running.call.strided(place).and_then(|tensor| tensor.dtype.bytes_of(tensor.shape.iter().copied()));
        let bytes = strided.unwrap_or(running.call.memory(place).bytes());
        let saved = Saved { place, bytes: bytes as i64, copy: Allocation::new(running.tuning_allocator, bytes)? };
        // SAFETY: the contracts are the same.
        unsafe { saved.copy(running, false)? };
        Ok(saved)
    }

    /// The gaps of a strided tensor are left alone, since another thread may be using them.
    ///
    /// # Safety
    /// All of the call's memory must be valid.
    unsafe fn copy(&self, running: &Running, back: bool) -> Result<(), Error> {
        let (address, device) = (running.call.memory(self.place).address, running.device.id());
        let bytes = Tensor { address, device, dtype: DType::UInt8, shape: &[self.bytes], strides: None };
        let original = running.call.strided(self.place).unwrap_or(&bytes);
        let copy = &Tensor { address: self.copy.address, strides: None, ..*original };
        let (to, from) = if back { (original, copy) } else { (copy, original) };
        // SAFETY: the copy has room for the original.
        if original.is_empty() { Ok(()) } else { unsafe { running.copy(to, from) } }
    }
}

#[cfg(test)]
mod tests {
    use super::magnitude;

    #[test]
    fn keys_round_up_to_a_power_of_two() {
        assert_eq!([0, 1, 2, 3, 4, 5, -4, i64::MAX, i64::MIN].map(magnitude), [0, 1, 2, 3, 3, 4, -3, 64, -64]);
    }
}
