//! Checked mode's record of which bytes of a call's buffers have been written.

use std::slice;

use oarlock_abi::Watch;

use super::Call;
use crate::Error;
use crate::mapping::Mapping;
use crate::plan::{Place, Returned};

/// For each buffer, a byte for each of its own, which is 0 until that is written. Empty if nothing is checked.
#[derive(Default)]
pub(super) struct Marks(Vec<(Mapping, usize)>);

impl Marks {
    pub fn new(call: &Call, watch: Watch) -> Result<Marks, Error> {
        if watch != Watch::BoundsAndRaces {
            return Ok(Marks::default());
        }
        let sizes =
            (0..call.variant.plan.buffers.len()).map(|index| call.memory(Place::Buffer(index)).bytes() as usize);
        sizes.map(|bytes| Ok((Mapping::new(bytes.max(1))?, bytes))).collect::<Result<_, _>>().map(Marks)
    }

    /// The only way to the bytes. No launch is running when this is called, and no call is within another.
    fn with<T>(&self, buffer: usize, work: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        // SAFETY: the mapping has this many bytes, and nothing else uses them now.
        self.0.get(buffer).map(|(memory, bytes)| work(unsafe { slice::from_raw_parts_mut(memory.start(), *bytes) }))
    }

    /// What a kernel is passed for `place`: 0 if none of it is unwritten.
    pub fn address(&self, place: Option<Place>) -> u64 {
        let Some(Place::Buffer(buffer)) = place else { return 0 };
        self.with(buffer, |marks| if marks.contains(&0) { marks.as_mut_ptr() as u64 } else { 0 }).unwrap_or(0)
    }

    pub fn set(&self, place: Place) {
        if let Place::Buffer(buffer) = place {
            self.with(buffer, |marks| marks.fill(u8::MAX));
        }
    }

    pub fn set_all(&self) {
        (0..self.0.len()).for_each(|buffer| self.set(Place::Buffer(buffer)));
    }

    /// Returns what undoes all later marking.
    pub fn save(&self) -> impl Fn() {
        let saved: Vec<_> = (0..self.0.len()).filter_map(|buffer| self.with(buffer, |marks| marks.to_vec())).collect();
        move || saved.iter().enumerate().for_each(|(buffer, old)| _ = self.with(buffer, |new| new.copy_from_slice(old)))
    }

    pub fn check_results(&self, call: &Call) -> Result<(), Error> {
        let plan = &call.variant.plan;
        for (position, result) in plan.results.iter().enumerate().take_while(|_| !self.0.is_empty()) {
            let &Returned::Buffer(buffer, _) = result else { continue };
            let width = plan.buffers[buffer].dtype.bytes() as usize;
            let gaps = |marks: &mut [u8]| {
                let has_gap = marks.contains(&0);
                let mut offsets = (0..).zip(marks.chunks(width)).filter(|it| it.1.contains(&0)).map(|it| it.0);
                has_gap.then(|| (offsets.next().unwrap_or(0_u64), offsets.count() + 1, marks.len() / width))
            };
            if let Some((first, count, all)) = self.with(buffer, gaps).flatten() {
                return Err(Error::Check(format!(
                    "{}: no launch wrote {count} of the {all} elements of result {position}, the first at offset \
                     {first}; widen the grid or the mask, or allocate it with oarlock.zeros",
                    call.op.name()
                )));
            }
        }
        Ok(())
    }
}
