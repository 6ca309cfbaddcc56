//! Operations that move lanes.

use oarlock_ir::{Elem, LoopOp, Type};

use crate::writer::{Ty, Val, Writer};

/// Whether a shuffle spreads bytes over an AVX-512 register, as for a strided store. The gaps repeat lane 0.
fn spreads_bytes(source: Type, lanes: &[u32]) -> bool {
    let picks = |lane: u32| lanes.iter().filter(|&&other| other == lane).count();
    let is_wide = source.elem.bits() == 8 && source.lanes() > 1 && lanes.len() >= 64;
    is_wide && picks(0) > 1 && lanes.iter().any(|&lane| picks(lane) == 1)
}

impl Writer {
    pub fn vector_op(&mut self, op: &LoopOp, operands: &[Val], ty: Type) -> Option<Val> {
        Some(match (op, operands) {
            (LoopOp::Lanes(lanes), []) => Val::lanes(ty, lanes.clone()),
            (LoopOp::Splat, [a]) => self.splat(a, ty.lanes()),
            (LoopOp::Shuffle(lanes), [a, b]) if lanes.iter().all(|&lane| lane < 2 * a.ty.lanes()) => {
                match self.machine.is_avx512() && spreads_bytes(a.ty, lanes) {
                    true => self.shuffle_by_words(a, b, lanes),
                    false => self.shuffle(a, b, lanes.iter().copied()),
                }
            }
            (LoopOp::Reinterpret, [a]) => self.convert("bitcast", a, ty),
            (LoopOp::Any, [a]) if a.ty.is_scalar() => a.clone(),
            (LoopOp::Any, [a]) => self.intrinsic(ty, "vector.reduce.or", [a]),
            (&LoopOp::Native(op), _) => self.native(op, operands, ty)?,
            _ => return None,
        })
    }

    pub fn splat(&mut self, a: &Val, lanes: u32) -> Val {
        self.shuffle(a, a, (0..lanes).map(|_| 0))
    }

    pub fn shuffle(&mut self, a: &Val, b: &Val, lanes: impl IntoIterator<Item = u32>) -> Val {
        let lanes: Vec<u32> = lanes.into_iter().collect();
        let (width, ty) = (a.ty.lanes(), Type::vector(a.ty.elem, lanes.len() as u32));
        if let (Some(a), Some(b)) = (&a.known, &b.known) {
            let both = [&a[..], &b[..]].concat();
            return Val::lanes(ty, lanes.iter().map(|&lane| both[lane as usize]).collect());
        }
        if let [lane] = lanes[..] {
            let source = if lane < width { a } else { b };
            return match width {
                1 => source.clone(),
                _ => self.define(ty, format_args!("extractelement {source}, i32 {}", lane % width)),
            };
        }
        let picks = Val::lanes(ty.with_elem(Elem::I32), lanes.iter().map(|&lane| lane.into()).collect());
        if width > 1 {
            return self.define(ty, format_args!("shufflevector {a}, {b}, {picks}"));
        }
        let mut vector = self.define(ty, format_args!("insertelement {} poison, {a}, i32 0", Ty(ty)));
        if lanes.contains(&1) {
            vector = self.define(ty, format_args!("insertelement {vector}, {b}, i32 1"));
        }
        self.define(ty, format_args!("shufflevector {vector}, {} poison, {picks}", Ty(ty)))
    }

    /// Gathers the even bytes and the odd ones by a shuffle of 16-bit words each. LLVM 23 may never finish lowering
    /// a shuffle of bytes with unused lanes (llvm-project issue 224266).
    fn shuffle_by_words(&mut self, a: &Val, b: &Val, lanes: &[u32]) -> Val {
        let ty = Type::vector(a.ty.elem, lanes.len() as u32);
        let words = [a, b].map(|bytes| self.convert("bitcast", bytes, Type::vector(Elem::I16, a.ty.lanes() / 2)));
        let [even, odd] = [0, 1].map(|first| {
            let sources = lanes[first..].iter().step_by(2);
            let picked = self.shuffle(&words[0], &words[1], sources.clone().map(|lane| lane / 2));
            let shifts = Val::lanes(picked.ty, sources.map(|lane| u64::from(lane % 2 * 8)).collect());
            self.binary("lshr", &picked, &shifts)
        });
        let (low, high) = (self.binary_int("and", &even, 0xff), self.binary_int("shl", &odd, 8));
        let both = self.binary("or", &low, &high);
        self.convert("bitcast", &both, ty)
    }

    pub fn slice(&mut self, a: &Val, start: u32, lanes: u32) -> Val {
        if lanes == a.ty.lanes() { a.clone() } else { self.shuffle(a, a, start..start + lanes) }
    }

    /// Fills a wider vector with copies, so that no lane holds a value that is slow to compute on.
    pub fn widen(&mut self, a: &Val, lanes: u32) -> Val {
        let width = a.ty.lanes();
        if lanes == width { a.clone() } else { self.shuffle(a, a, (0..lanes).map(|lane| lane % width)) }
    }

    /// Applies a lane-wise instruction that exists for `least..=most` lanes to operands of any lane count.
    pub fn fitted(
        &mut self,
        [least, most]: [u32; 2],
        operands: &[Val],
        apply: &dyn Fn(&mut Writer, &[Val]) -> Val,
    ) -> Val {
        let lanes = operands[0].ty.lanes();
        if lanes > most {
            let [low, high] = [0, lanes / 2].map(|start| {
                let halves: Vec<Val> = operands.iter().map(|operand| self.slice(operand, start, lanes / 2)).collect();
                self.fitted([least, most], &halves, apply)
            });
            return self.shuffle(&low, &high, 0..lanes);
        }
        let padded: Vec<Val> = operands.iter().map(|operand| self.widen(operand, lanes.max(least))).collect();
        let result = apply(self, &padded);
        self.slice(&result, 0, lanes)
    }
}
