//! The text form round-trips, and the verifiers tell good functions from bad.

use oarlock_ir::{Function, Value, verify_loop, verify_tile};

const TILE: &str = r#"fn "two words"(x: ptr, n: i32, v2 "desc.shape": i64, v3 "x": f16) @ "a \"b\".py":1 {
  v4: i32[8] = iota @ 2
  v5: ptr[8] = broadcast x
  v6: ptr[8] = add_ptr[4] v5, v4
  v7: i1[8] = const 1 @ "c.py":2
  v8: f32[8] = const -inf
  v9: f32[8] = load[volatile] v6, v7, v8
  v10: f32[8] = scan[0, reverse] v9 (v11: f32, v12: f32) {
    v13: f32 = fmax_num v11, v12
    yield v13
  }
  v14: f32[8, 2] = join v9, v10
  v15: f32[2, 8] = permute[1, 0] v14
  v16: f32[8, 8] = const 1e-7
  v17: f32[8, 8] = dot v14, v15, v16
  v18: bf16[8] = cast.float_toward_zero v9
  v19: f32[8] = math.exp2 v9
  v20: f32[8] = atomic[fadd, acquire_release] v6, v19, v7
  print["a\n\\", hex, signed, unsigned] v7, v4, v18
  v21: i32 = const -3
  v22: i32 = for v21, n, n, n (v23: i32, v24: i32) {
    v25: i1 = slt v23, v24
    if v25 {
      assert["no"] v25
    } else {
    }
    yield v23
  }
  v26: i32 = while n (v27: i32) {
    v28: i1 = eq v27, v22
    yield v28, v27
  } (v29: i32) {
    yield v29
  }
}
"#;

const LOOP: &str = "fn run(context: ptr, word: i64) {
  v2: i32[4] = vec.lanes[0, 1, 2, 4294967295]
  v3: i32[2] = vec.shuffle[7, 0] v2, v2
  v4: f32[2] = vec.reinterpret v3
  v5: f32[2] = vec.native[dot_pairs_bf16] v4, v3, v3
  vec.streaming_store context, v5
  vec.prefetch[2, write] context
  v6: i64 = vec.call[math] context, word
  v7: i64 = vec.atomic[compare_exchange, relaxed] context, word, v6
}
";

#[test]
fn text_round_trips() {
    for text in [TILE, LOOP] {
        assert_eq!(text.parse::<Function>().unwrap().to_string(), text);
    }
}

#[test]
fn each_ir_has_its_own_ops() {
    let (tile, vector) = (TILE.parse().unwrap(), LOOP.parse().unwrap());
    verify_tile(&tile).unwrap();
    verify_loop(&vector).unwrap();
    assert_eq!(verify_loop(&tile).unwrap_err().message, "`iota`: it is not an op of loop IR");
    assert!(verify_tile(&vector).unwrap_err().message.contains("not an op of tile IR"));
}

#[test]
fn wrong_types_are_refused() {
    let tile = [
        ("v4: i32[8]", "v4: i64[8]", "`iota`"),
        ("v5: ptr[8]", "v5: ptr[4]", "`add_ptr[4]`"),
        ("v6, v7, v8", "v6, v7", "`load[volatile]`"),
        ("scan[0,", "scan[1,", "`scan[1, reverse]`"),
        ("fmax_num", "smax", "`smax`"),
        ("permute[1, 0]", "permute[1, 1]", "`permute[1, 1]`"),
        ("dot v14, v15", "dot v15, v14", "`dot`"),
        ("float_toward_zero", "bitcast", "`cast.bitcast`"),
        ("math.exp2 v9", "math.exp2 v9, v9", "`math.exp2`"),
        ("atomic[fadd", "atomic[fmul", "`atomic[fmul"),
        (", unsigned]", "]", "`print["),
        ("yield v23", "yield v25", "`for`"),
        ("yield v28, v27", "yield v27, v27", "`while`"),
        ("yield v13", "t: i32[2] = iota\nyield v13", "only scalars"),
    ];
    for (good, bad, expected) in tile {
        let error = verify_tile(&TILE.replace(good, bad).parse().unwrap()).unwrap_err();
        assert!(error.message.contains(expected), "{bad}: {error}");
    }
    for (good, bad) in [("[7, 0]", "[8, 0]"), ("v4: f32", "v4: f16"), ("[2, write]", "[3]"), ("i32[4]", "i32[2, 2]")] {
        assert!(verify_loop(&LOOP.replace(good, bad).parse().unwrap()).is_err(), "{bad}");
    }
}

#[test]
fn definitions_come_before_uses() {
    let text = "fn f(c: i1) {\n if c { a = xor c, c }\n b = and c, c\n}";
    for (operand, expected) in [(1, "outside its region"), (2, "before it is defined"), (9, "before it is defined")] {
        let mut function: Function = text.parse().unwrap();
        function.body.insts[1].operands[0] = Value(operand);
        assert!(verify_tile(&function).unwrap_err().message.contains(expected));
    }
    let mut function: Function = text.parse().unwrap();
    function.body.insts[1].results[0] = Value(1);
    assert!(verify_tile(&function).unwrap_err().message.contains("defined twice"));
}

#[test]
fn syntax_errors_name_their_line() {
    let error = "fn f() {\n\n  a = add b, b\n}".parse::<Function>().unwrap_err();
    assert_eq!(error.to_string(), "<text>:3: `b` is not defined");
}
