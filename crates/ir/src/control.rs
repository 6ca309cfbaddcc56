//! Builds control flow from closures.

use crate::{Builder, Op, Value};

/// For anything that holds a [`Builder`], so that the closures get the holder back.
pub trait Control: AsMut<Builder> + Sized {
    /// Builds only the branch taken when the condition is a constant.
    fn branch(&mut self, condition: Value, mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>) -> Vec<Value> {
        if let Some(known) = self.as_mut().bits_of(condition) {
            return arm(self, known == 1);
        }
        let regions = [true, false].map(|taken| {
            self.as_mut().open(&[]);
            let yields = arm(self, taken);
            self.as_mut().close(yields)
        });
        let b = self.as_mut();
        b.push(Op::If, &[condition], &b.types(&regions[0].yields), regions.into())
    }

    fn when(&mut self, condition: Value, mut then: impl FnMut(&mut Self)) {
        self.branch(condition, |this, taken| {
            if taken {
                then(this);
            }
            vec![]
        });
    }

    /// A loop over `start..end`. One that is known to run once or never is not built as a loop.
    fn repeat(
        &mut self,
        [start, end, step]: [Value; 3],
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let b = self.as_mut();
        match [start, end, step].map(|value| b.int_of(value)) {
            _ if start == end => return initial.to_vec(),
            [Some(start), Some(end), _] if start >= end => return initial.to_vec(),
            [Some(first), Some(end), Some(step)] if first.checked_add(step).is_some_and(|next| next >= end) => {
                return body(self, start, initial);
            }
            _ => {}
        }
        let types = b.types(&[&[start], initial].concat());
        let args = b.open(&types);
        let yields = body(self, args[0], &args[1..]);
        let b = self.as_mut();
        let region = b.close(yields);
        b.push(Op::For, &[&[start, end, step], initial].concat(), &types[1..], vec![region])
    }

    /// Runs `body` at least once, and again while the condition that it returns holds.
    fn do_while(
        &mut self,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> (Value, Vec<Value>),
    ) -> Vec<Value> {
        let types = self.as_mut().types(initial);
        let args = self.as_mut().open(&types);
        let (again, next) = body(self, &args);
        let b = self.as_mut();
        let head = b.close([vec![again], next].concat());
        let passed = b.open(&types);
        let tail = b.close(passed);
        b.push(Op::While, initial, &types, vec![head, tail])
    }
}

impl<T: AsMut<Builder>> Control for T {}
