//! The operators of PyTorch and Paddle. Each framework brackets one with the life of a C++ object.

pub mod paddle;
pub mod torch;

use std::cell::RefCell;

use oarlock_trace::spool::{MAX_DEPTH, Quota};
use oarlock_trace::{Kind, collect};

thread_local! {
    /// The address of each object whose range is open, and whether other tools were told of it.
    static OPEN: RefCell<Vec<(usize, bool)>> = const { RefCell::new(Vec::new()) };
}

/// Whether a recording wants them without the program's asking.
fn are_recorded() -> bool {
    oarlock_trace::is_recording() && collect::is_wanted(Quota::Operators)
}

fn key(object: usize) -> u32 {
    (object >> 3) as u32 | 1 << 31
}

/// Tools such as `nsys` hear only of what the program has asked for.
fn begin(object: usize, kind: Kind, name: &[u8], is_requested: bool) {
    // An earlier object in this place may have ended on another thread.
    end(object);
    let add = |open: &RefCell<Vec<_>>| {
        let mut open = open.try_borrow_mut().ok().filter(|open| open.len() < MAX_DEPTH)?;
        open.push((object, is_requested));
        Some(())
    };
    if OPEN.try_with(add) == Ok(Some(())) {
        if is_requested {
            collect::push_to_other_tools(name);
        }
        collect::push(kind, key(object), name);
    }
}

/// Does nothing for an object that has no open range.
fn end(object: usize) {
    let take = |open: &RefCell<Vec<(usize, bool)>>| {
        let mut open = open.try_borrow_mut().ok()?;
        let index = open.iter().rposition(|&(known, _)| known == object)?;
        Some(open.remove(index).1)
    };
    if let Ok(Some(is_requested)) = OPEN.try_with(take) {
        collect::pop(key(object));
        if is_requested {
            collect::pop_from_other_tools();
        }
    }
}
