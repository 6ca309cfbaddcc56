//! Masked accesses beside a page that faults, and atomics under contention.

use oarlock_ir::Elem::{self, *};
use oarlock_ir::{Atomic, Binary, Builder, Cast, LoopOp, Ordering, Type, Value};

use crate::harness::{compile, function, pack, random, unpack};
use crate::reference::nearest;

const PAGE: usize = 1 << 16;
const OTHER: u64 = 0x55;

/// Memory that ends where an inaccessible page begins.
fn guarded_page() -> &'static mut [u8] {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new and never unmapped, and only its accessible half is handed out.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), 2 * PAGE, libc::PROT_NONE, flags, -1, 0);
        assert_eq!(libc::mprotect(start, PAGE, libc::PROT_READ | libc::PROT_WRITE), 0);
        std::slice::from_raw_parts_mut(start.cast(), PAGE)
    }
}

/// Loads the active lanes into a second array, then stores to them what that array held.
fn swap_lanes(b: &mut Builder, [guarded, plain]: [Value; 2], mask: Value, ty: Type, scattered: bool) {
    let (new, other) = (b.load(plain, ty), b.constant(ty, OTHER));
    let (load, store, address) = if scattered {
        let (base, offsets) = (b.splat(guarded, ty.lanes()), b.lanes(I32, 0..ty.lanes().into()));
        (LoopOp::Gather, LoopOp::Scatter, b.add_ptr(base, offsets, ty.elem.bytes()))
    } else {
        (LoopOp::MaskedLoad, LoopOp::MaskedStore, guarded)
    };
    let old = b.op(load, &[address, mask, other], ty);
    b.effect(store, &[address, new, mask]);
    b.store(plain, old);
}

fn check_masks(ty: Type, scattered: bool, masks: &[Vec<u64>], constant: bool) {
    let (elem, lanes) = (ty.elem, ty.lanes() as usize);
    let function = function(&[Ptr; 3], |b, pointers| {
        let loaded = b.load(pointers[2], ty.with_elem(I8));
        let mask = if constant {
            b.lanes(I1, masks[0].iter().map(|&bit| bit as i64))
        } else {
            b.cast(Cast::Trunc, loaded, I1)
        };
        swap_lanes(b, [pointers[0], pointers[1]], mask, ty, scattered);
    });
    let page = guarded_page();
    let [old, new] = [1, 129].map(|first| (first..).take(lanes).map(|value| value & elem.ones()).collect::<Vec<u64>>());
    for build in compile(&function, 3) {
        for mask in masks {
            let reach = mask.iter().rposition(|&bit| bit == 1).map_or(0, |last| last + 1);
            let guarded = &mut page[PAGE - reach * elem.bytes() as usize..];
            guarded.copy_from_slice(&pack(elem, &old[..reach]));
            let (mut plain, bits) = (pack(elem, &new), pack(I8, mask));
            // SAFETY: `guarded` holds every active lane, and the other two arrays are whole vectors.
            unsafe { build.launch(&[guarded.as_mut_ptr() as u64, plain.as_mut_ptr() as u64, bits.as_ptr() as u64], 1) };
            let blend = |on: &[u64], off: &[u64]| {
                (0..lanes).map(|i| if mask[i] == 1 { on[i] } else { off[i] }).collect::<Vec<_>>()
            };
            assert_eq!(unpack(elem, &plain), blend(&old, &vec![OTHER; lanes]), "{ty} {mask:?} on {}", build.level);
            assert_eq!(unpack(elem, guarded), blend(&new, &old)[..reach], "{ty} {mask:?} on {}", build.level);
        }
    }
}

#[test]
fn masked_off_lanes_touch_no_memory() {
    for (elem, lanes) in
        [(I8, 2), (F8E5M2, 128), (F16, 1), (BF16, 16), (F32, 2), (F32, 8), (I32, 32), (F64, 8), (Ptr, 4)]
    {
        let ty = Type::vector(elem, lanes);
        let prefix = |count: u32| (0..lanes).map(|lane| u64::from(lane < count)).collect::<Vec<_>>();
        let scrambled = |seed| random(seed).take(lanes as usize).map(|word| word & 1).collect::<Vec<_>>();
        let masks: Vec<Vec<u64>> = (0..=lanes).map(prefix).chain((0..20).map(scrambled)).collect();
        for scattered in [false, true].into_iter().filter(|&scattered| !scattered || lanes <= 32) {
            check_masks(ty, scattered, &masks, false);
            for mask in [prefix(lanes - 1), scrambled(0)] {
                check_masks(ty, scattered, &[mask], true);
            }
        }
    }
}

#[test]
fn atomic_sums_lose_no_term() {
    // Few enough that each type counts them exactly.
    let cases: [(Elem, u32); 6] = [(F8E4M3, 16), (BF16, 256), (F16, 2048), (F32, 50_000), (F64, 50_000), (I16, 30_000)];
    for (elem, programs) in cases {
        let number = |value: u32| if elem.is_float() { nearest(elem, value.into()) } else { value.into() };
        let function = function(&[Ptr], |b, pointers| {
            let (one, add) = (b.constant(elem, number(1)), if elem.is_float() { Binary::FAdd } else { Binary::Add });
            b.op(LoopOp::Atomic(Atomic::Update(add), Ordering::AcquireRelease), &[pointers[0], one], elem);
        });
        for build in compile(&function, 1) {
            let mut total = 0_u64;
            // SAFETY: the function touches only `total`.
            unsafe { build.launch(&[&raw mut total as u64], programs) };
            assert_eq!(total, number(programs), "{elem} on {}", build.level);
        }
    }
}
