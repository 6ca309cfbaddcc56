//! Masked and scattered accesses. Where the machine lacks one, LLVM would spend a branch on every lane.

use oarlock_abi::Level;
use oarlock_ir::{Elem, Type};

use crate::writer::{Ty, Val, Writer};

/// A constant mask with more runs than this is treated as any other.
const MOST_RUNS: usize = 4;

/// The widest mask that fits a word.
const MOST_LANES: u32 = 64;

/// Covers a constant mask's set lanes with `(start, lanes)` runs whose lengths are powers of two.
fn runs(mask: &Val) -> Option<Vec<(u32, u32)>> {
    let lanes = mask.known.as_ref()?;
    let (mut runs, mut start) = (vec![], 0);
    while start < lanes.len() {
        let length = lanes[start..].iter().take_while(|&&lane| lane == 1).count();
        let length = length.checked_ilog2().map(|log2| 1 << log2);
        runs.extend(length.map(|length| (start as u32, length as u32)));
        start += length.unwrap_or(1);
    }
    Some(runs)
}

impl Writer {
    fn has_masked_access(&self, ty: Type) -> bool {
        !ty.is_scalar() && (self.machine.is_avx512() || self.machine == Level::Avx2 && ty.elem.bits() >= 32)
    }

    /// Below eight lanes, scalar accesses are faster than the instructions.
    fn has_scattered_access(&self, ty: Type) -> bool {
        self.machine.is_avx512() && ty.elem.bits() >= 32 && ty.lanes() >= 8
    }

    fn lane_address(&mut self, pointer: &Val, lane: u32, elem: Elem) -> Val {
        self.offset(pointer, &Val::constant(Elem::I64, lane.into()), elem.bytes())
    }

    pub fn masked_load(&mut self, pointer: &Val, mask: &Val, other: &Val) -> Val {
        let ty = other.ty;
        let native = self.has_masked_access(ty);
        if let Some(runs) = runs(mask).filter(|runs| runs.len() <= if native { 1 } else { MOST_RUNS }) {
            return runs.into_iter().fold(other.clone(), |rest, (start, lanes)| {
                let address = self.lane_address(pointer, start, ty.elem);
                let run = self.load(&address, Type::vector(ty.elem, lanes));
                let run = self.widen(&run, ty.lanes());
                let pick = |lane| if (start..start + lanes).contains(&lane) { ty.lanes() + lane - start } else { lane };
                self.shuffle(&rest, &run, (0..ty.lanes()).map(pick))
            });
        }
        if native && self.machine == Level::Avx2 && mask.known.is_none() {
            return self.avx2_masked_load(pointer, mask, other);
        }
        if native {
            if let Some(mask) = self.register_mask(mask, ty.elem) {
                let other = self.widen(other, mask.ty.lanes());
                let loaded = self.masked_load(pointer, &mask, &other);
                return self.slice(&loaded, 0, ty.lanes());
            }
            return self.intrinsic(ty, "masked.load", [aligned(pointer), mask.to_string(), other.to_string()]);
        }
        let all = self.all(mask);
        let mut loaded = self.if_else(&all, |w, all| {
            if all {
                return vec![w.load(pointer, ty)];
            }
            if ty.is_scalar() {
                return vec![other.clone()];
            }
            let slot = w.slot(ty);
            w.store(&slot, other);
            w.copy_lanes(pointer, &slot, mask, ty.elem);
            vec![w.load(&slot, ty)]
        });
        loaded.remove(0)
    }

    /// If LLVM finds only late that a register's mask is all off, it may load every lane instead. So each register has a
    /// load of its own, whose mask is hidden from it.
    fn avx2_masked_load(&mut self, pointer: &Val, mask: &Val, other: &Val) -> Val {
        let (elem, lanes) = (other.ty.elem, other.ty.lanes());
        if lanes * elem.bytes() > self.machine.vector_bytes() {
            let [low, high] = [0, lanes / 2].map(|start| {
                let address = self.lane_address(pointer, start, elem);
                let [mask, other] = [mask, other].map(|whole| self.slice(whole, start, lanes / 2));
                self.avx2_masked_load(&address, &mask, &other)
            });
            return self.shuffle(&low, &high, 0..lanes);
        }
        let padded = lanes.max(16 / elem.bytes());
        let (mask, other) = (self.shuffle(mask, &Val::constant(mask.ty, 0), 0..padded), self.widen(other, padded));
        let words = self.convert("sext", &mask, Type::vector(elem.as_int(), padded));
        let call = format_args!("call {} asm \"\", \"=x,0\"({words}) nounwind willreturn memory(none)", Ty(words.ty));
        let hidden = self.define(words.ty, call);
        let mask = self.compare_int("icmp slt", &hidden, 0);
        let loaded = self.intrinsic(other.ty, "masked.load", [aligned(pointer), mask.to_string(), other.to_string()]);
        self.slice(&loaded, 0, lanes)
    }

    pub fn masked_store(&mut self, pointer: &Val, value: &Val, mask: &Val) {
        let ty = value.ty;
        // Before AVX-512, a masked store costs more than a few plain ones.
        if let Some(runs) = runs(mask).filter(|runs| runs.len() <= if self.machine.is_avx512() { 1 } else { MOST_RUNS })
        {
            for (start, lanes) in runs {
                let (address, run) = (self.lane_address(pointer, start, ty.elem), self.slice(value, start, lanes));
                self.store(&address, &run);
            }
        } else if self.has_masked_access(ty) {
            let mask = self.register_mask(mask, ty.elem).unwrap_or_else(|| mask.clone());
            let value = self.widen(value, mask.ty.lanes());
            self.line(format!("call void @llvm.masked.store({value}, {}, {mask})", aligned(pointer)));
        } else {
            let all = self.all(mask);
            self.if_else(&all, |w, all| {
                if all {
                    w.store(pointer, value);
                } else if !ty.is_scalar() {
                    let slot = w.slot(ty);
                    w.store(&slot, value);
                    w.copy_lanes(&slot, pointer, mask, ty.elem);
                }
                vec![]
            });
        }
    }

    /// Pads the mask of an access narrower than a register with lanes that are off. LLVM would do so itself, but for
    /// AVX-512 it sometimes leaves stale bits there, so the padding is hidden from it in a general register.
    fn register_mask(&mut self, mask: &Val, elem: Elem) -> Option<Val> {
        let (lanes, padded) = (mask.ty.lanes(), 16 / elem.bytes());
        if !self.machine.is_avx512() || lanes >= padded || mask.known.is_some() {
            return None;
        }
        let bits = self.define(Elem::I32, format_args!("bitcast {mask} to i{lanes}"));
        let word = self.define(Elem::I32, format_args!("zext i{lanes} {} to i32", bits.name));
        let hidden = self.define(Elem::I32, format_args!("call i32 asm \"\", \"=r,0\"({word}) nounwind memory(none)"));
        let all = self.define(Type::vector(Elem::I1, 32), format_args!("bitcast {hidden} to <32 x i1>"));
        Some(self.slice(&all, 0, padded))
    }

    fn all(&mut self, mask: &Val) -> Val {
        if mask.ty.is_scalar() { mask.clone() } else { self.intrinsic(Elem::I1.into(), "vector.reduce.and", [mask]) }
    }

    /// Copies the lanes that are set, one in each iteration of a loop.
    fn copy_lanes(&mut self, from: &Val, to: &Val, mask: &Val, elem: Elem) {
        let width = mask.ty.lanes().min(MOST_LANES);
        for start in (0..mask.ty.lanes()).step_by(width as usize) {
            let [from, to] = [from, to].map(|pointer| self.lane_address(pointer, start, elem));
            let part = self.slice(mask, start, width);
            let mut bits = self.define(Elem::I64, format_args!("bitcast {part} to i{width}"));
            if width < MOST_LANES {
                bits = self.define(Elem::I64, format_args!("zext i{width} {} to i64", bits.name));
            }
            let [top, done] = [(); 2].map(|()| self.new_block());
            let any = self.compare_int("icmp ne", &bits, 0);
            let before = self.branch(&any, top, done, "");
            let phis = self.start_with_phis(top, std::slice::from_ref(&bits));
            let left = &phis.values[0];
            let lane = self.intrinsic(left.ty, "cttz", [left, &Val::constant(Elem::I1, 1)]);
            let [source, target] = [&from, &to].map(|pointer| self.offset(pointer, &lane, elem.bytes()));
            let element = self.load(&source, elem.as_int());
            self.store(&target, &element);
            let below = self.binary_int("sub", left, 1);
            let rest = self.binary("and", left, &below);
            let more = self.compare_int("icmp ne", &rest, 0);
            let bottom = self.branch(&more, top, done, "");
            self.connect(phis, &[(before, vec![bits]), (bottom, vec![rest])]);
            self.start(done);
        }
    }

    pub fn gather(&mut self, pointers: &Val, mask: &Val, other: &Val) -> Val {
        if other.ty.is_scalar() {
            return self.masked_load(pointers, mask, other);
        }
        let (pointers, active) = self.scattered_lanes(pointers, mask, other.ty);
        let loaded =
            self.intrinsic(other.ty, "masked.gather", [aligned(&pointers), active.to_string(), other.to_string()]);
        if active.name == mask.name { loaded } else { self.select(mask, &loaded, other) }
    }

    pub fn scatter(&mut self, pointers: &Val, values: &Val, mask: &Val) {
        if values.ty.is_scalar() {
            return self.masked_store(pointers, values, mask);
        }
        let (pointers, active) = self.scattered_lanes(pointers, mask, values.ty);
        self.line(format!("call void @llvm.masked.scatter({values}, {}, {active})", aligned(&pointers)));
    }

    /// The addresses and mask to hand to LLVM. Without the instruction, masked-off lanes go to the stack instead.
    fn scattered_lanes(&mut self, pointers: &Val, mask: &Val, ty: Type) -> (Val, Val) {
        if mask.known.is_some() || self.has_scattered_access(ty) {
            return (pointers.clone(), mask.clone());
        }
        let slot = self.slot(ty.elem.into());
        let slots = self.splat(&slot, ty.lanes());
        (self.select(mask, pointers, &slots), Val::constant(mask.ty, 1))
    }
}

fn aligned(pointer: &Val) -> String {
    format!("{} align 1 {}", Ty(pointer.ty), pointer.name)
}
