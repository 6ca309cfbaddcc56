//! Tells Python how to nest the results of the call that it has just made.
//!
//! That call may have come through a framework's dispatcher and the C ABI, which pass only tensors. So the answer is
//! left with the thread, as `errno` is.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Op;
use crate::plan::{Numbers, Plan, Verdict};

/// A plan's [`crate::plan::Structure`], in one call.
#[doc(hidden)]
pub struct Nesting {
    pub text: Arc<str>,
    /// `None` for one that depends on an unknown size.
    pub numbers: Vec<Option<i64>>,
    /// Whether no other variant could take the call once its sizes are known.
    pub is_certain: bool,
}

thread_local! {
    /// With the address of its op.
    static LAST: RefCell<Option<(usize, Nesting)>> = const { RefCell::new(None) };
}

impl Op {
    /// Whether any variant returns more than a flat list of tensors.
    #[doc(hidden)]
    pub fn has_structure(&self) -> bool {
        self.has_structure.load(Relaxed)
    }

    /// That of this thread's last call or inference of the op, if its plan has one.
    #[doc(hidden)]
    pub fn take_nesting(&self) -> Option<Nesting> {
        LAST.take().filter(|(op, _)| *op == self.address()).map(|(_, nesting)| nesting)
    }

    pub(super) fn leave_nesting(&self, plan: &Plan, numbers: &Numbers, verdict: Verdict) {
        if self.has_structure() {
            let nesting = plan.structure.as_ref().map(|structure| Nesting {
                text: structure.text.clone(),
                numbers: structure.numbers.iter().map(|&node| numbers.known(node)).collect(),
                is_certain: verdict == Verdict::Fits,
            });
            LAST.set(nesting.map(|nesting| (self.address(), nesting)));
        }
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }
}
