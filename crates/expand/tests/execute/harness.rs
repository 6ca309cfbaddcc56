//! Builds, compiles and launches small loop IR functions.

use oarlock_abi::{KernelInfo, Level, ParamInfo};
use oarlock_ir::{Builder, Cast, Control, Elem, Function, Location, Op, Type, Value, verify_loop};
use oarlock_runtime::{Kernel, Launch, host_level};

pub fn runs_here(level: Level) -> bool {
    let rank = |level| Level::ALL.iter().position(|&other| other == level);
    (level == Level::Neon) == (host_level() == Level::Neon) && rank(level) <= rank(host_level())
}

/// An entry point whose body runs once a program, and gets one argument of each of `params`.
pub fn function(params: &[Elem], body: impl FnOnce(&mut Builder, &[Value])) -> Function {
    let mut b = Builder::new("test", vec![Location::default()]);
    let [context, begin, end, ..] =
        [Elem::Ptr, Elem::I64, Elem::I64, Elem::Ptr, Elem::I64].map(|elem| b.param("p", elem));
    let (table, one) = (b.load(context, Elem::Ptr), b.int(Elem::I64, 1));
    let argument = |(index, &elem)| {
        let address = b.add_bytes(table, 8 * index as i64);
        b.load(address, elem)
    };
    let arguments: Vec<Value> = params.iter().enumerate().map(argument).collect();
    b.repeat([begin, end, one], &[], |b, _, _| {
        body(b, &arguments);
        vec![]
    });
    b.finish()
}

pub struct Compiled {
    pub level: Level,
    kernel: Kernel,
}

/// Compiles for every level, and loads what can run here.
pub fn compile(function: &Function, params: usize) -> Vec<Compiled> {
    verify_loop(function).unwrap();
    let load = |level| {
        let expanded = oarlock_expand::expand(function, level);
        verify_loop(&expanded).unwrap();
        let object = oarlock_llvm::emit(&expanded, &oarlock_llvm::Options { machine: level, contract: true });
        let object = object.unwrap_or_else(|error| panic!("{error}\n{function}"));
        let param = ParamInfo { name: "p".into(), elem: Elem::I64, read: true, written: true };
        let info = KernelInfo {
            name: "test".into(),
            params: vec![param; params],
            sites: vec![],
            scratch_bytes: 0,
            work: 1 << 20,
            has_loops: true,
            merged_programs: 1,
            defers_updates: false,
            waits: false,
            atomics: Default::default(),
            assumes_disjoint: false,
            checks: None,
            counts: Default::default(),
        };
        runs_here(level).then(|| Compiled { level, kernel: Kernel::load(&object, info).unwrap() })
    };
    Level::ALL.into_iter().filter_map(load).collect()
}

impl Compiled {
    /// # Safety
    /// Whatever the function accesses with these arguments must be valid.
    pub unsafe fn launch(&self, arguments: &[u64], programs: u32) {
        // SAFETY: only levels that run here were loaded, and the caller vouches for the addresses.
        unsafe { self.kernel.launch(&Launch { arguments, grid: [programs, 1, 1], ..Launch::default() }) }.unwrap();
    }
}

pub fn pack(elem: Elem, values: &[u64]) -> Vec<u8> {
    let size = elem.bytes() as usize;
    let mut bytes = Vec::with_capacity(values.len() * size);
    values.iter().for_each(|value| bytes.extend_from_slice(&value.to_le_bytes()[..size]));
    bytes
}

pub fn unpack(elem: Elem, bytes: &[u8]) -> Vec<u64> {
    let word = |chunk: &[u8]| chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(elem.bytes() as usize).map(word).collect()
}

/// A lane-wise computation over arrays.
pub struct Map {
    inputs: Vec<Elem>,
    output: Elem,
    lanes: u32,
    builds: Vec<Compiled>,
}

impl Map {
    pub fn of(op: impl Into<Op>, inputs: &[Elem], output: Elem, lanes: u32) -> Map {
        Map::new(inputs, output, lanes, |b, operands| b.op(op, operands, Type::vector(output, lanes)))
    }

    pub fn new(inputs: &[Elem], output: Elem, lanes: u32, body: impl FnOnce(&mut Builder, &[Value]) -> Value) -> Map {
        let stored = |elem| if elem == Elem::I1 { Elem::I8 } else { elem };
        let params = [vec![Elem::I64], vec![Elem::Ptr; 1 + inputs.len()]].concat();
        let function = function(&params, |b, arguments| {
            let bounds = [b.int(Elem::I64, 0), arguments[0], b.int(Elem::I64, lanes.into())];
            b.repeat(bounds, &[], |b, index, _| {
                let load = |(&elem, &array): (&Elem, &Value)| {
                    let address = b.add_ptr(array, index, elem.bytes());
                    let value = b.load(address, Type::vector(stored(elem), lanes));
                    b.cast(Cast::Trunc, value, elem)
                };
                let operands: Vec<Value> = inputs.iter().zip(&arguments[2..]).map(load).collect();
                let result = body(b, &operands);
                let (address, result) =
                    (b.add_ptr(arguments[1], index, output.bytes()), b.cast(Cast::ZExt, result, stored(output)));
                b.store(address, result);
                vec![]
            });
        });
        Map { inputs: inputs.to_vec(), output, lanes, builds: compile(&function, params.len()) }
    }

    /// The results on each level that runs here.
    pub fn run(&self, columns: &[&[u64]]) -> Vec<(Level, Vec<u64>)> {
        assert_eq!(columns.len(), self.inputs.len());
        let count = columns[0].len();
        let padded = |elem: Elem, values: &[u64]| {
            let mut bytes = pack(elem, values);
            bytes.resize(count.next_multiple_of(self.lanes as usize) * elem.bytes() as usize, 0);
            bytes
        };
        let arrays: Vec<Vec<u8>> =
            self.inputs.iter().zip(columns).map(|(&elem, column)| padded(elem, column)).collect();
        let run = |build: &Compiled| {
            let mut results = padded(self.output, &[]);
            let mut arguments = vec![count as u64, results.as_mut_ptr() as u64];
            arguments.extend(arrays.iter().map(|array| array.as_ptr() as u64));
            // SAFETY: every array holds `count` elements, rounded up to whole vectors.
            unsafe { build.launch(&arguments, 1) };
            (build.level, unpack(self.output, &results[..count * self.output.bytes() as usize]))
        };
        self.builds.iter().map(run).collect()
    }

    /// Asserts that each result has the expected bits, or that both are NaNs.
    pub fn check(&self, what: impl std::fmt::Debug, columns: &[&[u64]], expected: impl Fn(&[u64]) -> u64) {
        let is_nan = |bits| self.output.is_float() && crate::reference::decode(self.output, bits).is_nan();
        let results = self.run(columns);
        for index in 0..columns[0].len() {
            let operands: Vec<u64> = columns.iter().map(|column| column[index]).collect();
            let expected = expected(&operands) & self.output.ones();
            for (level, results) in &results {
                let found = results[index];
                assert!(
                    found == expected || is_nan(found) && is_nan(expected),
                    "{what:?} of {:?} {operands:x?} to {} x {} on {level}: {found:x}, not {expected:x}",
                    self.inputs,
                    self.output,
                    self.lanes,
                );
            }
        }
    }
}

/// Two columns that hold every pair.
pub fn pairs(a: &[u64], b: &[u64]) -> [Vec<u64>; 2] {
    a.iter().flat_map(|&a| b.iter().map(move |&b| (a, b))).collect::<(Vec<_>, Vec<_>)>().into()
}

/// A fixed sequence of well-mixed words.
pub fn random(seed: u64) -> impl Iterator<Item = u64> {
    let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (1..).map(move |count: u64| mix(mix(mix(count + (seed << 40)))).rotate_left(32))
}
