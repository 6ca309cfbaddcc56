//! What LLVM makes of the code, where its own choice would be slow.

use oarlock_abi::{Level, Watch};
use oarlock_compiler::{Options, compile_tile};

const UPDATE: &str = "fn update(x: ptr, y: ptr) {
    i: i32[256] = iota
    xs: ptr[256] = broadcast x
    ys: ptr[256] = broadcast y
    to = add_ptr[4] xs, i
    from = add_ptr[4] ys, i
    all: i1[256] = const 1
    zeros: f32[256] = const 0
    old = load to, all, zeros
    new = load from, all, zeros
    is_larger: i1[256] = flt old, new
    result = RESULT
    store to, result, all
}";

#[test]
fn an_update_in_place_takes_no_masked_store_on_avx2() {
    let (level, watch) = (Level::Avx2, Watch::Nothing);
    let options = Options { level, machine: level, assume_disjoint: true, contract: true, watch, dump: true };
    for result in ["fmax_num old, new", "select is_larger, zeros, old", "select is_larger, old, zeros"] {
        let compiled = compile_tile(&UPDATE.replace("RESULT", result).parse().unwrap(), &options).unwrap();
        let (_, assembly) = compiled.dumps.iter().find(|(stage, _)| stage == "s").unwrap();
        assert!(assembly.contains("vmovups") && !assembly.contains("maskmov"), "{result}:\n{assembly}");
    }
}
