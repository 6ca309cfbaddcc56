//! Writes LLVM's text: types, constants, instructions and blocks.
//!
//! Floats narrower than `f32` are held as integers, so that LLVM never computes on them.

use std::fmt::{self, Display, Write};
use std::rc::Rc;

use oarlock_abi::Level;
use oarlock_ir::{Elem, Type};

/// An operand. It displays with its type, as most places in LLVM's syntax want it.
#[derive(Clone)]
pub struct Val {
    pub ty: Type,
    pub name: Rc<str>,
    /// The bits of each lane of a constant.
    pub known: Option<Rc<[u64]>>,
    /// Whether this is a condition that seldom holds.
    pub rare: bool,
    /// Whether this is known to be no signalling NaN.
    pub quiet: bool,
}

impl Val {
    pub fn named(ty: impl Into<Type>, name: &str) -> Val {
        Val { ty: ty.into(), name: name.into(), known: None, rare: false, quiet: false }
    }

    pub fn constant(ty: impl Into<Type>, bits: u64) -> Val {
        let ty = ty.into();
        Val::lanes(ty, vec![bits & ty.elem.ones(); ty.lanes() as usize])
    }

    /// An `f32` or `f64` constant.
    pub fn float(ty: Type, value: f64) -> Val {
        Val::constant(ty, if ty.elem == Elem::F64 { value.to_bits() } else { (value as f32).to_bits().into() })
    }

    pub fn lanes(ty: Type, lanes: Vec<u64>) -> Val {
        let elem = Ty(ty.elem.into());
        let literal = |bits: u64| match ty.elem {
            Elem::F32 | Elem::F64 => format!("bitcast (i{} {bits} to {elem})", ty.elem.bits()),
            Elem::Ptr => format!("inttoptr (i64 {bits} to ptr)"),
            _ => bits.to_string(),
        };
        let name = match lanes[..] {
            [bits] if ty.is_scalar() => literal(bits),
            [first, ..] if lanes.iter().all(|&bits| bits == first) => format!("splat ({elem} {})", literal(first)),
            _ => format!("<{}>", list(lanes.iter().map(|&bits| format!("{elem} {}", literal(bits))))),
        };
        Val { known: Some(lanes.into()), ..Val::named(ty, &name) }
    }
}

impl Display for Val {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", Ty(self.ty), self.name)
    }
}

/// A type in LLVM's spelling.
#[derive(Clone, Copy)]
pub struct Ty(pub Type);

impl Display for Ty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Ty(ty) = *self;
        match ty.elem {
            elem if !ty.is_scalar() => write!(f, "<{} x {}>", ty.lanes(), Ty(elem.into())),
            Elem::F32 => f.write_str("float"),
            Elem::F64 => f.write_str("double"),
            Elem::Ptr => f.write_str("ptr"),
            elem => write!(f, "i{}", elem.bits()),
        }
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut text = String::new();
    for item in items {
        let separator = if text.is_empty() { "" } else { ", " };
        let _ = write!(text, "{separator}{item}");
    }
    text
}

#[derive(Clone, Copy)]
pub struct Block(u32);

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "%b{}", self.0)
    }
}

/// The values that arrive at a block from one predecessor.
pub type Edge = (Block, Vec<Val>);

/// Phis whose edges are not all known yet.
pub struct Phis {
    line: usize,
    pub values: Vec<Val>,
}

/// Metadata that instructions refer to, and its definitions.
pub const UNLIKELY: &str = ", !prof !0";
pub const STREAMING: &str = ", !nontemporal !1";
pub const ALIGN_LOOP: &str = "!2";
pub const METADATA: &str =
    "!0 = !{!\"branch_weights\", i32 1, i32 2000}\n!1 = !{i32 1}\n!2 = !{!\"llvm.loop.align\", i32 64}\n";

pub struct Writer {
    pub machine: Level,
    pub contract: bool,
    pub block: Block,
    pub lines: Vec<String>,
    /// The size of the stack slot that [`Writer::slot`] hands out.
    pub slot_bytes: u32,
    names: u32,
}

impl Writer {
    pub fn new(machine: Level, contract: bool) -> Writer {
        Writer { machine, contract, block: Block(0), lines: vec![], slot_bytes: 0, names: 0 }
    }

    pub fn line(&mut self, text: impl Into<String>) {
        self.lines.push(text.into());
    }

    fn fresh(&mut self, ty: Type) -> Val {
        self.names += 1;
        Val::named(ty, &format!("%v{}", self.names))
    }

    pub fn define(&mut self, ty: impl Into<Type>, text: impl Display) -> Val {
        let value = self.fresh(ty.into());
        self.line(format!("{} = {text}", value.name));
        value
    }

    pub fn binary(&mut self, op: &str, a: &Val, b: &Val) -> Val {
        self.define(a.ty, format_args!("{op} {a}, {}", b.name))
    }

    pub fn binary_int(&mut self, op: &str, a: &Val, b: u64) -> Val {
        self.binary(op, a, &Val::constant(a.ty, b))
    }

    pub fn compare(&mut self, op: &str, a: &Val, b: &Val) -> Val {
        Val { ty: a.ty.with_elem(Elem::I1), ..self.binary(op, a, b) }
    }

    pub fn compare_int(&mut self, op: &str, a: &Val, b: u64) -> Val {
        self.compare(op, a, &Val::constant(a.ty, b))
    }

    pub fn select(&mut self, condition: &Val, a: &Val, b: &Val) -> Val {
        self.define(a.ty, format_args!("select {condition}, {a}, {b}"))
    }

    pub fn convert(&mut self, op: &str, a: &Val, to: impl Into<Type>) -> Val {
        let to = to.into();
        if a.ty == to { a.clone() } else { self.define(to, format_args!("{op} {a} to {}", Ty(to))) }
    }

    /// The parser declares an intrinsic, and adds its type suffixes, from the call.
    pub fn intrinsic(&mut self, ty: Type, name: &str, operands: impl IntoIterator<Item = impl Display>) -> Val {
        self.define(ty, format_args!("call {} @llvm.{name}({})", Ty(ty), list(operands)))
    }

    /// Stack memory that holds nothing from one loop IR instruction to the next.
    pub fn slot(&mut self, ty: Type) -> Val {
        self.slot_bytes = self.slot_bytes.max(ty.lanes() * ty.elem.bytes());
        Val::named(Elem::Ptr, "%slot")
    }

    pub fn new_block(&mut self) -> Block {
        self.names += 1;
        Block(self.names)
    }

    pub fn start(&mut self, block: Block) {
        self.block = block;
        self.line(format!("b{}:", block.0));
    }

    /// Ends the current block, and returns it.
    pub fn jump(&mut self, to: Block) -> Block {
        self.line(format!("br label {to}"));
        self.block
    }

    /// Ends the current block, and returns it.
    pub fn branch(&mut self, condition: &Val, then: Block, otherwise: Block, metadata: &str) -> Block {
        self.line(format!("br {condition}, label {then}, label {otherwise}{metadata}"));
        self.block
    }

    /// Starts a block with one phi for each of `like`.
    pub fn start_with_phis(&mut self, block: Block, like: &[Val]) -> Phis {
        self.start(block);
        self.line("");
        Phis { line: self.lines.len() - 1, values: like.iter().map(|value| self.fresh(value.ty)).collect() }
    }

    pub fn connect(&mut self, phis: Phis, edges: &[Edge]) -> Vec<Val> {
        for (index, phi) in phis.values.iter().enumerate() {
            let incoming =
                edges.iter().filter_map(|(from, values)| Some(format!("[{}, {from}]", values.get(index)?.name)));
            let _ = writeln!(self.lines[phis.line], "{} = phi {} {}", phi.name, Ty(phi.ty), list(incoming));
        }
        phis.values
    }

    /// Starts a block where all its edges are known.
    pub fn join(&mut self, block: Block, edges: &[Edge]) -> Vec<Val> {
        let phis = self.start_with_phis(block, &edges[0].1);
        self.connect(phis, edges)
    }

    pub fn if_else(&mut self, condition: &Val, mut arm: impl FnMut(&mut Writer, bool) -> Vec<Val>) -> Vec<Val> {
        let [then, otherwise, done] = [(); 3].map(|()| self.new_block());
        self.branch(condition, then, otherwise, "");
        let edges = [(then, true), (otherwise, false)].map(|(block, taken)| {
            self.start(block);
            let values = arm(self, taken);
            (self.jump(done), values)
        });
        self.join(done, &edges)
    }
}
