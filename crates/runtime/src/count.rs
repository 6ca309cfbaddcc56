//! Works out a launch's bytes and operations for a profile, from the formulas that the compiler left.

use std::sync::Mutex;

use oarlock_abi::{Elem, Formula, Operator};

/// Beyond this many programs, or iterations of one loop, evenly spread ones stand for the rest.
const MOST_PROGRAMS: u64 = 4096;
const MOST_ITERATIONS: u64 = 512;
/// A count that would take more steps is given up.
const MOST_STEPS: u64 = 1 << 24;
const REMEMBERED: usize = 32;

/// 0 stands for unknown.
#[derive(Clone, Copy)]
pub struct Totals {
    pub flops: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Counter(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    /// The parameters that the formulas read, found for the first launch.
    params: Vec<usize>,
    /// Launches, by their grid and those arguments.
    recent: Vec<([u32; 3], Vec<u64>, Totals)>,
}

impl Counter {
    /// The formulas are for operations and for bytes, and `elem` gives the type of each argument.
    pub fn totals(
        &self,
        formulas: [Option<&Formula>; 2],
        elem: &dyn Fn(usize) -> Option<Elem>,
        arguments: &[u64],
        grid: [u32; 3],
    ) -> Totals {
        let work_out = || {
            let [flops, bytes] = formulas.map(|formula| {
                let mut scope = Scope { elem, arguments, grid, program: [0; 3], indices: vec![], steps: MOST_STEPS };
                formula.and_then(|formula| scope.over_grid(formula)).map_or(0, |total| total.max(0) as u64)
            });
            Totals { flops, bytes }
        };
        // Waiting would hang a child that was forked while the lock was held.
        let Ok(mut memory) = self.0.try_lock() else { return work_out() };
        let Memory { params, recent } = &mut *memory;
        if recent.is_empty() {
            let is_read = |index: &usize| {
                let mut is_param = |part: &Formula| *part == Formula::Param(*index as u32);
                formulas.into_iter().flatten().any(|formula| formula.any(&mut is_param))
            };
            *params = (0..arguments.len()).filter(is_read).collect();
        }
        let key = || params.iter().map(|&index| arguments[index]);
        if let Some(&(.., totals)) = recent.iter().find(|(at, known, _)| *at == grid && key().eq(known.iter().copied()))
        {
            return totals;
        }
        recent.truncate(REMEMBERED - 1);
        recent.insert(0, (grid, key().collect(), work_out()));
        recent[0].2
    }
}

struct Scope<'a> {
    elem: &'a dyn Fn(usize) -> Option<Elem>,
    arguments: &'a [u64],
    grid: [u32; 3],
    program: [u64; 3],
    indices: Vec<(u32, i64)>,
    steps: u64,
}

impl Scope<'_> {
    fn over_grid(&mut self, formula: &Formula) -> Option<i64> {
        // Programs differ only along the axes that the formula reads.
        let reads = |axis: usize| formula.any(&mut |part| *part == Formula::ProgramId(axis as u8));
        let [x, y, z] = [0, 1, 2].map(|axis| if reads(axis) { u64::from(self.grid[axis]) } else { 1 });
        let total = sum(x * y * z, MOST_PROGRAMS, |program| {
            self.program = [program % x, program / x % y, program / x / y];
            self.value(formula)
        })?;
        total.checked_mul((self.grid.map(u64::from).iter().product::<u64>() / (x * y * z)) as i64)
    }

    fn value(&mut self, formula: &Formula) -> Option<i64> {
        self.steps = self.steps.checked_sub(1)?;
        match formula {
            Formula::Const(value) => Some(*value),
            Formula::Param(index) => match (self.elem)(*index as usize)? {
                Elem::I1 => Some(*self.arguments.get(*index as usize)? as i64 & 1),
                elem => Some(elem.signed(*self.arguments.get(*index as usize)?)),
            },
            Formula::ProgramId(axis) => Some(*self.program.get(usize::from(*axis))? as i64),
            Formula::NumPrograms(axis) => Some((*self.grid.get(usize::from(*axis))?).into()),
            Formula::Index(label) => Some(self.indices.iter().rfind(|(known, _)| known == label)?.1),
            Formula::Apply(operator, parts) => apply(*operator, self.value(&parts[0])?, self.value(&parts[1])?),
            Formula::If(parts) => {
                let holds = self.value(&parts[0])? != 0;
                self.value(&parts[if holds { 1 } else { 2 }])
            }
            Formula::Sum(label, parts) => {
                let (start, end, step) = (self.value(&parts[0])?, self.value(&parts[1])?, self.value(&parts[2])?);
                let step = u64::try_from(step).ok().filter(|&step| step > 0)?;
                let iterations = (end.checked_sub(start)?.max(0) as u64).div_ceil(step);
                let varies = parts[3].any(&mut |part| *part == Formula::Index(*label));
                sum(iterations, if varies { MOST_ITERATIONS } else { 1 }, |iteration| {
                    self.indices.push((*label, start + (iteration * step) as i64));
                    let term = self.value(&parts[3]);
                    self.indices.pop();
                    term
                })
            }
        }
    }
}

/// The sum of `term` over `0..count`, from at most `most` of them.
fn sum(count: u64, most: u64, mut term: impl FnMut(u64) -> Option<i64>) -> Option<i64> {
    // Steps of the golden ratio spread evenly, and fall in with no period of the grid.
    let spread =
        |sample: u64| ((u128::from(sample.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(count)) >> 64) as u64;
    let samples = count.min(most);
    let mut terms = (0..samples).map(|sample| term(if samples == count { sample } else { spread(sample) }));
    let total = terms.try_fold(0i64, |total, term| total.checked_add(term?))?;
    (i128::from(total) * i128::from(count) / i128::from(samples.max(1))).try_into().ok()
}

fn apply(operator: Operator, a: i64, b: i64) -> Option<i64> {
    match operator {
        Operator::Add => a.checked_add(b),
        Operator::Sub => a.checked_sub(b),
        Operator::Mul => a.checked_mul(b),
        Operator::Div => a.checked_div(b),
        Operator::Rem => a.checked_rem(b),
        Operator::Min => Some(a.min(b)),
        Operator::Max => Some(a.max(b)),
        Operator::And => Some(a & b),
        Operator::Or => Some(a | b),
        Operator::Xor => Some(a ^ b),
        Operator::Shl => a.checked_shl(b.try_into().ok()?),
        Operator::Shr => a.checked_shr(b.try_into().ok()?),
        Operator::Less => Some((a < b).into()),
        Operator::Equal => Some((a == b).into()),
    }
}
