//! A kernel with its launch, and their text: a few comment lines before the kernel's own.

use std::fmt;

use oarlock_interp::float;
use oarlock_ir::{Elem, Function};

use crate::rng::{Rng, mix};

pub const ELEMS: [Elem; 12] = {
    use Elem::*;
    [I8, I16, I32, I64, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F16, BF16, F32, F64]
};

/// A small value is an integer no larger than this, which every type holds exactly.
pub const SMALL: i64 = 4;

#[derive(Clone)]
pub struct Case {
    pub function: Function,
    pub grid: [u32; 3],
    pub arguments: Vec<Argument>,
    /// Whether two parameters may point into one buffer.
    pub aliased: bool,
    pub contract: bool,
    pub streaming: bool,
    /// Whether it runs in checked mode, which must then find nothing.
    pub checked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Argument {
    Scalar(i64),
    /// To this element of the buffer.
    Pointer(Buffer, i64),
}

/// An array with no ends, whose first contents follow from its description. It is cut to what a kernel touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Buffer {
    pub id: u64,
    pub elem: Elem,
    pub small: bool,
}

impl Buffer {
    pub fn initial(self, index: i64) -> u64 {
        element(&mut Rng(mix(self.id) ^ index as u64), self.elem, self.small)
    }
}

/// Mostly ordinary values, so that one NaN or extreme does not decide every reduction. No NaN is signalling.
pub fn element(rng: &mut Rng, elem: Elem, small: bool) -> u64 {
    let kind = if small { 0 } else { rng.below(200) };
    if elem.is_int() {
        let bits = match kind {
            0..60 => rng.between(-SMALL, SMALL) as u64,
            60..150 => rng.between(-1000, 1000) as u64,
            150..154 => rng.pick(&[elem.ones() / 2, elem.ones() / 2 + 1]),
            _ => rng.word(),
        };
        return bits & elem.ones();
    }
    let value = match kind {
        0..60 => rng.between(-SMALL, SMALL) as f64,
        60..194 => rng.word() as i64 as f64 / 2f64.powi(57),
        194 => rng.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]),
        _ => float::decode(elem, rng.word() & elem.ones()),
    };
    float::round(elem, if value.is_nan() { f64::NAN } else { value })
}

impl Case {
    /// In rising order.
    pub fn buffers(&self) -> Vec<Buffer> {
        let buffer =
            |argument: &Argument| if let Argument::Pointer(buffer, _) = *argument { Some(buffer) } else { None };
        let mut buffers: Vec<Buffer> = self.arguments.iter().filter_map(buffer).collect();
        buffers.sort();
        buffers.dedup();
        buffers
    }

    /// The arguments as words, given the address of element 0 of each buffer.
    pub fn words(&self, origin: impl Fn(Buffer) -> u64) -> Vec<u64> {
        let word = |(argument, &param): (&Argument, _)| match *argument {
            Argument::Scalar(value) => value as u64 & self.function.ty(param).elem.ones(),
            Argument::Pointer(buffer, index) => {
                origin(buffer).wrapping_add_signed(index * i64::from(buffer.elem.bytes()))
            }
        };
        self.arguments.iter().zip(&self.function.body.args).map(word).collect()
    }

    pub fn parse(text: &str) -> Case {
        let function: Function = text.parse().unwrap_or_else(|error| panic!("{error}"));
        let line = |key: &str| -> Vec<&str> {
            let rest = text.lines().find_map(|line| line.trim().strip_prefix(&format!("// {key} = ")));
            rest.unwrap_or_else(|| panic!("the case has no line for `{key}`")).split_whitespace().collect()
        };
        let number = |word: &str| word.parse::<i64>().unwrap_or_else(|_| panic!("`{word}` is not a number"));
        let argument = |name: &String| match line(name)[..] {
            [value] => Argument::Scalar(number(value)),
            ["buffer", id, "of", kind, elem, "at", index] => {
                let elem = ELEMS.into_iter().find(|known| known.to_string() == elem).expect("an element type");
                Argument::Pointer(Buffer { id: number(id) as u64, elem, small: kind == "small" }, number(index))
            }
            _ => panic!("the line for `{name}` is not understood"),
        };
        let (launch, arguments) = (line("launch"), function.param_names.iter().map(argument).collect());
        let [aliased, contract, streaming, checked] =
            ["aliased", "contract", "streaming", "checked"].map(|flag| launch.contains(&flag));
        Case {
            grid: [0, 1, 2].map(|axis| number(launch[axis]) as u32),
            function,
            arguments,
            aliased,
            contract,
            streaming,
            checked,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let flags = [
            (self.aliased, " aliased"),
            (self.contract, " contract"),
            (self.streaming, " streaming"),
            (self.checked, " checked"),
        ];
        let flags: String = flags.into_iter().filter_map(|(set, name)| set.then_some(name)).collect();
        writeln!(f, "// launch = {} {} {}{flags}", self.grid[0], self.grid[1], self.grid[2])?;
        for (name, argument) in self.function.param_names.iter().zip(&self.arguments) {
            match argument {
                Argument::Scalar(value) => writeln!(f, "// {name} = {value}")?,
                Argument::Pointer(Buffer { id, elem, small }, index) => writeln!(
                    f,
                    "// {name} = buffer {id} of {} {elem} at {index}",
                    if *small { "small" } else { "any" }
                )?,
            }
        }
        self.function.fmt(f)
    }
}
