//! Tiles as lazy expressions.
//!
//! An expression gives a tile's element from the bits of its row-major index. Nothing is computed until a
//! loop nest needs it. Equal expressions are one [`Expr`].

mod combiner;
mod disjoint;
mod simplify;
mod stride;

use oarlock_ir::{Binary, Cast, Compare, Elem, Folded, Loc, Pointwise, Unary, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::combiner::{Combiner, Neutral, may_reorder};
pub use self::stride::Stride;
use crate::analysis::Origins;
use crate::bits::{BitMap, Bits};

/// A buffer in the per-thread scratch arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Expr(u32);

/// The memory that an access may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Scratch(Buffer),
    Global(Origins),
}

impl Place {
    pub fn may_overlap(self, other: Place) -> bool {
        match (self, other) {
            (Place::Global(a), Place::Global(b)) => a.meets(b),
            _ => self == other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Const(u64),
    /// A scalar of the loop IR.
    Scalar(Value),
    /// An integer made of some bits of the index.
    Index(BitMap),
    /// The address of a scratch buffer.
    Base(Buffer),
    /// An argument of a combiner.
    Argument(usize),
    Map(Pointwise),
    /// `(pointer, mask, other)`. Whoever holds one sees to it that the memory does not change before its last use.
    Load(Place),
}

/// Where and under which mask memory is read or written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub place: Place,
    pub pointer: Expr,
    pub mask: Expr,
    pub elem: Elem,
}

impl Access {
    pub fn buffer(self) -> Buffer {
        let Place::Scratch(buffer) = self.place else { unreachable!("arrays are in scratch") };
        buffer
    }
}

pub struct Data {
    pub node: Node,
    pub args: Vec<Expr>,
    pub elem: Elem,
    /// The bits of the index that the value depends on.
    pub bits: Bits,
    /// Roughly the instructions per vector, with shared operands counted again. Address arithmetic is free.
    pub cost: u32,
    pub depth: u32,
    pub has_load: bool,
    pub loc: Loc,
}

#[derive(Default)]
pub struct Exprs {
    data: Vec<Data>,
    known: FxHashMap<(Node, Vec<Expr>, Elem), Expr>,
    /// Given to each new expression.
    pub loc: Loc,
}

impl std::ops::Index<Expr> for Exprs {
    type Output = Data;

    fn index(&self, expr: Expr) -> &Data {
        &self.data[expr.0 as usize]
    }
}

impl Exprs {
    fn intern(&mut self, node: Node, args: &[Expr], elem: Elem) -> Expr {
        let key = (node, args.to_vec(), elem);
        if let Some(&expr) = self.known.get(&key) {
            return expr;
        }
        let operands = || args.iter().map(|&arg| &self[arg]);
        let own_bits = if let Node::Index(map) = node { map.sources() } else { 0 };
        let bits = operands().fold(own_bits, |bits, arg| bits | arg.bits);
        let inherited = operands().fold(0u32, |cost, arg| cost.saturating_add(arg.cost));
        let data = Data {
            node,
            args: args.to_vec(),
            elem,
            bits,
            cost: if bits == 0 { 0 } else { inherited.saturating_add(own_cost(node, inherited)) },
            depth: operands().map(|arg| arg.depth + 1).max().unwrap_or(0),
            has_load: matches!(node, Node::Load(_)) || operands().any(|arg| arg.has_load),
            loc: self.loc,
        };
        let expr = Expr(self.data.len() as u32);
        self.data.push(data);
        self.known.insert(key, expr);
        expr
    }

    pub fn leaf(&mut self, node: Node, elem: Elem) -> Expr {
        match node {
            Node::Index(map) if map.sources() == 0 => self.int(elem, 0),
            _ => self.intern(node, &[], elem),
        }
    }

    pub fn int(&mut self, elem: Elem, value: i64) -> Expr {
        self.intern(Node::Const(value as u64 & elem.ones()), &[], elem)
    }

    pub fn truth(&mut self, value: bool) -> Expr {
        self.int(Elem::I1, value.into())
    }

    /// The position that `bits` tell, as an `I64`.
    pub fn position(&mut self, bits: Bits) -> Expr {
        self.leaf(Node::Index(BitMap::packing(&[bits])), Elem::I64)
    }

    pub fn bits_of(&self, expr: Expr) -> Option<u64> {
        if let Node::Const(bits) = self[expr].node { Some(bits) } else { None }
    }

    pub fn int_of(&self, expr: Expr) -> Option<i64> {
        self.bits_of(expr).map(|bits| self[expr].elem.signed(bits))
    }

    pub fn map(&mut self, op: Pointwise, args: &[Expr], elem: Elem) -> Expr {
        let constants: Vec<Option<u64>> = args.iter().map(|&arg| self.bits_of(arg)).collect();
        match op.fold(self[args[0]].elem, elem, &constants, matches!(args, [.., a, b] if a == b)) {
            Some(Folded::Const(bits)) => self.int(elem, bits as i64),
            Some(Folded::Operand(index)) => args[index],
            None => self.simplify(op, args, elem).unwrap_or_else(|| self.intern(Node::Map(op), args, elem)),
        }
    }

    pub fn binary(&mut self, op: Binary, a: Expr, b: Expr) -> Expr {
        self.map(Pointwise::Binary(op), &[a, b], self[a].elem)
    }

    pub fn binary_int(&mut self, op: Binary, a: Expr, b: i64) -> Expr {
        let b = self.int(self[a].elem, b);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: Compare, a: Expr, b: Expr) -> Expr {
        self.map(Pointwise::Compare(op), &[a, b], Elem::I1)
    }

    pub fn is_zero(&mut self, a: Expr) -> Expr {
        let zero = self.int(self[a].elem, 0);
        self.compare(Compare::Eq, a, zero)
    }

    pub fn not(&mut self, a: Expr) -> Expr {
        self.binary_int(Binary::Xor, a, -1)
    }

    pub fn select(&mut self, condition: Expr, a: Expr, b: Expr) -> Expr {
        self.map(Pointwise::Select, &[condition, a, b], self[a].elem)
    }

    pub fn cast(&mut self, op: Cast, a: Expr, to: Elem) -> Expr {
        self.map(Pointwise::Cast(op), &[a], to)
    }

    pub fn add_ptr(&mut self, pointer: Expr, offset: Expr, scale: u32) -> Expr {
        self.map(Pointwise::AddPtr(scale), &[pointer, offset], Elem::Ptr)
    }

    /// An `I1` is a byte in memory.
    pub fn load(&mut self, place: Place, pointer: Expr, mask: Expr, other: Expr) -> Expr {
        let elem = self[other].elem;
        match self.bits_of(mask) {
            Some(0) => other,
            _ if elem == Elem::I1 => {
                let other = self.cast(Cast::ZExt, other, Elem::I8);
                let byte = self.load(place, pointer, mask, other);
                self.cast(Cast::Trunc, byte, Elem::I1)
            }
            Some(_) => {
                let unused = self.int(elem, 0);
                self.intern(Node::Load(place), &[pointer, mask, unused], elem)
            }
            None => self.intern(Node::Load(place), &[pointer, mask, other], elem),
        }
    }

    /// Every element that `access` addresses, whatever its mask.
    pub fn read(&mut self, access: Access) -> Expr {
        let (all, unused) = (self.truth(true), self.int(access.elem, 0));
        self.load(access.place, access.pointer, all, unused)
    }

    pub fn as_load(&self, expr: Expr) -> Option<Access> {
        let Data { node: Node::Load(place), ref args, elem, .. } = self[expr] else { return None };
        Some(Access { place, pointer: args[0], mask: args[1], elem })
    }

    /// The scratch array that `expr` is a plain read of.
    pub fn as_array(&self, expr: Expr) -> Option<Access> {
        self.as_load(expr).filter(|access| {
            matches!(access.place, Place::Scratch(_))
                && self.bits_of(access.mask) == Some(1)
                && self.is_layout(access.pointer)
        })
    }

    /// The operands of `expr`, if it applies `op`.
    pub fn as_map(&self, expr: Expr, op: Pointwise) -> Option<&[Expr]> {
        (self[expr].node == Node::Map(op)).then(|| &self[expr].args[..])
    }

    pub fn as_not(&self, expr: Expr) -> Option<Expr> {
        let args = self.as_map(expr, Pointwise::Binary(Binary::Xor))?;
        (self.int_of(args[1]) == Some(-1)).then_some(args[0])
    }

    /// Whether `pointer` is a buffer's address plus constant multiples of indices and scalars, so that its strides
    /// are exact and it stays inside the buffer.
    fn is_layout(&self, pointer: Expr) -> bool {
        self.parts([pointer]).into_iter().all(|part| match self[part].node {
            _ if self[part].bits == 0 => true,
            Node::Map(Pointwise::Binary(Binary::Mul)) => self.bits_of(self[part].args[1]).is_some(),
            Node::Index(_) | Node::Map(Pointwise::AddPtr(_) | Pointwise::Binary(Binary::Add)) => true,
            _ => false,
        })
    }

    /// Whether `access` is to the user's memory, and its whole tile moves with its first element.
    pub fn moves_whole(&self, access: Access) -> bool {
        let is_rigid = self.loads([access.pointer]).iter().all(|load| self[load.pointer].bits == 0);
        is_rigid && matches!(access.place, Place::Global(_))
    }

    /// The cost of `expr` without that of its operands.
    pub fn own_cost(&self, expr: Expr) -> u32 {
        own_cost(self[expr].node, self[expr].args.iter().any(|&arg| self[arg].cost > 0).into())
    }

    /// Conditions that all hold exactly where `mask` does.
    pub fn conjuncts(&mut self, mask: Expr) -> Vec<Expr> {
        let (mut found, mut seen, mut pending) = (vec![], FxHashSet::default(), vec![mask]);
        while let Some(mask) = pending.pop() {
            if !seen.insert(mask) || self.bits_of(mask) == Some(1) {
                continue;
            }
            let negated_or = self.as_not(mask).and_then(|inner| self.as_map(inner, Pointwise::Binary(Binary::Or)));
            if let Some(&[a, b]) = negated_or {
                pending.extend([self.not(b), self.not(a)]);
            } else if let Some(&[a, b]) = self.as_map(mask, Pointwise::Binary(Binary::And)) {
                pending.extend([b, a]);
            } else {
                found.push(mask);
            }
        }
        found
    }

    /// Everything that `roots` are made of, operands first.
    pub fn parts(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<Expr> {
        let (mut seen, mut pending) = (FxHashSet::default(), Vec::from_iter(roots));
        while let Some(expr) = pending.pop() {
            if seen.insert(expr) {
                pending.extend(&self[expr].args);
            }
        }
        let mut parts = Vec::from_iter(seen);
        parts.sort();
        parts
    }

    pub fn loads(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<Access> {
        self.parts(roots).into_iter().filter_map(|expr| self.as_load(expr)).collect()
    }

    /// Rebuilds `root` with the parts that `rule` replaces, outermost first.
    pub fn substitute(&mut self, root: Expr, mut rule: impl FnMut(&mut Exprs, Expr) -> Option<Expr>) -> Expr {
        let loc = self.loc;
        let result = self.substitute_shared(root, &mut rule, &mut FxHashMap::default());
        self.loc = loc;
        result
    }

    fn substitute_shared(
        &mut self,
        expr: Expr,
        rule: &mut impl FnMut(&mut Exprs, Expr) -> Option<Expr>,
        done: &mut FxHashMap<Expr, Expr>,
    ) -> Expr {
        if let Some(&result) = done.get(&expr) {
            return result;
        }
        let result = rule(self, expr).unwrap_or_else(|| {
            let Data { node, elem, loc, ref args, .. } = self[expr];
            let args: Vec<Expr> = args.clone().into_iter().map(|arg| self.substitute_shared(arg, rule, done)).collect();
            self.loc = loc;
            match node {
                Node::Map(op) => self.map(op, &args, elem),
                Node::Load(place) => self.load(place, args[0], args[1], args[2]),
                _ => expr,
            }
        });
        done.insert(expr, result);
        result
    }

    pub fn replace(&mut self, root: Expr, pairs: &[(Expr, Expr)]) -> Expr {
        self.substitute(root, |_, expr| pairs.iter().find(|pair| pair.0 == expr).map(|pair| pair.1))
    }

    /// The same elements under another index: each bit is now found where `rename` sends it. Bits that it
    /// drops are fixed, at 1 if they are in `ones`.
    pub fn reindex(&mut self, root: Expr, rename: &BitMap, ones: Bits) -> Expr {
        self.substitute(root, |exprs, expr| match exprs[expr] {
            Data { bits: 0, .. } => Some(expr),
            Data { node: Node::Index(map), elem, .. } => {
                let moved = map.pairs().filter_map(|(bit, place)| Some((rename.get(bit)?, place))).collect();
                let index = exprs.leaf(Node::Index(moved), elem);
                Some(exprs.binary_int(Binary::Add, index, map.apply(ones).into()))
            }
            _ => None,
        })
    }
}

fn own_cost(node: Node, inherited: u32) -> u32 {
    use Binary::*;
    match node {
        Node::Load(_) => 1,
        Node::Map(Pointwise::Math(_)) => 12,
        Node::Map(Pointwise::Binary(FDiv) | Pointwise::Unary(Unary::Sqrt)) => 8,
        Node::Map(Pointwise::Binary(Xor | UMulHigh | FAdd | FSub | FMul)) => 1,
        Node::Map(Pointwise::Binary(SDiv | UDiv | SRem | URem)) if inherited > 0 => 12,
        Node::Map(Pointwise::Cast(Cast::SignedToFloat | Cast::UnsignedToFloat)) => 1,
        Node::Map(_) => (inherited > 0).into(),
        _ => 0,
    }
}
