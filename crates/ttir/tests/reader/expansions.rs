//! The ops that become several, and the constants.

use oarlock_interp::float::decode;
use oarlock_ir::Elem;

use crate::{constant, module, op, result};

fn floats(lanes: Vec<u64>) -> Vec<f32> {
    lanes.into_iter().map(|bits| f32::from_bits(bits as u32)).collect()
}

fn range(name: &str, start: i32, size: i32) -> String {
    op(name, "tt.make_range", "", &format!("start = {start} : i32"), &format!("tensor<{size}xi32>"))
}

#[test]
fn comparisons() {
    // The lanes hold a pair that is less, equal, greater, and then unordered or of mixed signs.
    let truths = |name: &str, ty: &str, last: &str, predicate: usize| -> String {
        let lanes = result(&[
            constant("a", &format!("dense<[1, 2, 3, {last}]>"), ty),
            constant("b", "dense<2>", ty),
            op("r", name, "%a, %b", &format!("predicate = {predicate} : i64"), "tensor<4xi1>"),
        ]);
        lanes.iter().map(u64::to_string).collect()
    };
    let ints: Vec<_> = (0..10).map(|code| truths("arith.cmpi", "tensor<4xi8>", "-1", code)).collect();
    assert_eq!(ints.join(" "), "0100 1011 1001 1101 0010 0110 1000 1100 0011 0111");
    let floats: Vec<_> = (0..16).map(|code| truths("arith.cmpf", "tensor<4xf16>", "0x7E00", code)).collect();
    assert_eq!(floats.join(" "), "0000 0100 0010 0110 1000 1100 1010 1110 0101 0011 0111 1001 1101 1011 0001 1111");
}

#[test]
fn rounded_divisions() {
    let ty = "tensor<4xi8>";
    let cases = [("ceildivsi", [4, -3, 4, -3]), ("floordivsi", [3, -4, 3, -3]), ("ceildivui", [4, 125, 1, 1])];
    for (name, expected) in cases {
        let operands = constant("a", "dense<[7, -7, -7, 6]>", ty) + &constant("b", "dense<[2, 2, -2, -2]>", ty);
        let lanes = result(&[operands, op("r", &format!("arith.{name}"), "%a, %b", "", ty)]);
        assert_eq!(lanes.iter().map(|&bits| bits as i8).collect::<Vec<_>>(), expected, "{name}");
    }
}

#[test]
fn narrow_constants_keep_their_bits() {
    let types = [
        (Elem::F8E4M3, "f8E4M3FN"),
        (Elem::F8E5M2, "f8E5M2"),
        (Elem::F8E4M3Fnuz, "f8E4M3FNUZ"),
        (Elem::F8E5M2Fnuz, "f8E5M2FNUZ"),
        (Elem::F16, "f16"),
        (Elem::BF16, "bf16"),
    ];
    for (elem, name) in types {
        let sample = (0..=elem.ones()).step_by(if elem.bits() == 8 { 1 } else { 61 });
        for bits in sample.filter(|&bits| decode(elem, bits).is_finite()) {
            assert_eq!(result(&[constant("r", &format!("{:.6e}", decode(elem, bits)), name)]), [bits], "{name}");
        }
    }
    assert_eq!(result(&[constant("r", "dense<\"0x01000302\">", "tensor<2xi16>")]), [1, 0x203]);
}

#[test]
fn clamps_pass_nan_on_only_if_asked() {
    let ty = "tensor<4xf32>";
    let clamp = |mode: u32| {
        let bounds = constant("low", "dense<-1.0>", ty) + &constant("high", "dense<1.0>", ty);
        let clamp = op("r", "tt.clampf", "%x, %low, %high", &format!("propagateNan = {mode} : i32"), ty);
        floats(result(&[constant("x", "dense<[-3.0, 0.5, 3.0, 0x7FC00000]>", ty), bounds, clamp]))
    };
    assert_eq!(clamp(0), [-1.0, 0.5, 1.0, -1.0]);
    assert!(clamp(65535)[3].is_nan());
}

#[test]
fn cat_keeps_the_order() {
    let cat = op("r", "tt.cat", "%a, %b", "", "tensor<4xi32>");
    assert_eq!(result(&[range("a", 5, 2), range("b", 1, 2), cat]), [5, 6, 1, 2]);
}

#[test]
fn packs_hold_neighbouring_lanes() {
    let rotate = r#"%r = "tt.map_elementwise"(%x) <{pack = 4 : i32}> ({
        ^bb0(%a: i32, %b: i32, %c: i32, %d: i32):
        "tt.map_elementwise.return"(%b, %c, %d, %a) : (i32, i32, i32, i32) -> ()
    }) : (tensor<8xi32>) -> tensor<8xi32>"#;
    assert_eq!(result(&[range("x", 0, 8), rotate.into()]), [1, 2, 3, 0, 5, 6, 7, 4]);
}

#[test]
fn a_poll_tells_which_lanes_arrived_in_time() {
    let pointers = "tensor<4x!tt.ptr<i32>>";
    let lanes = result(&[
        range("i", 0, 4)
            + &op("base", "tt.splat", "%p", "", pointers)
            + &op("q", "tt.addptr", "%base, %i", "", pointers),
        constant("expected", "dense<[0, 9, 2, 9]>", "tensor<4xi32>") + &constant("timeout", "100000", "i64"),
        op("r", "tt.atomic_poll", "%q, %expected, %timeout", "sem = 2 : i32, scope = 1 : i32", "tensor<4xi1>"),
    ]);
    assert_eq!(lanes, [1, 0, 1, 0]);
}

#[test]
fn scaled_dots_unpack_either_way() {
    let dot = |a: &str, a_type: &str, k_pack: bool| {
        let formats = format!("a_elem_type = 4 : i32, b_elem_type = 5 : i32, lhs_k_pack = {k_pack}");
        floats(result(&[
            constant("a", a, a_type),
            constant("b", "dense<[[1.0, 0.0], [0.0, 1.0], [16.0, 0.0], [0.0, 0.0]]>", "tensor<4x2xbf16>"),
            constant("c", "dense<0.25>", "tensor<2x2xf32>"),
            constant("sa", "dense<[[127, 128], [126, 127]]>", "tensor<2x2xi8>"),
            constant("sb", "dense<[[1.0, 1.0], [4.0, 1.0]]>", "tensor<2x2xf8E4M3FN>"),
            op("r", "tt.dot_scaled", "%a, %b, %c, %sa, %sb", &formats, "tensor<2x2xf32>"),
        ]))
    };
    // The rows of `a` are 0.5, 1.5, 6, 0 and -2, 3, -1, 4.
    let expected = [192.75, 6.25, -16.75, 6.25];
    assert_eq!(dot("dense<[[0x31, 0x07], [0x5C, 0x6A]]>", "tensor<2x2xi8>", true), expected);
    assert_eq!(dot("dense<[[0xC1, 0x53, 0xA7, 0x60]]>", "tensor<1x4xi8>", false), expected);
}

#[test]
fn prints_of_mixed_shapes_go_one_by_one() {
    let print =
        r#""tt.print"(%n, %i) <{hex = true, isSigned = array<i32: 1, 0>, prefix = "\22x\22 "}> : () -> () loc(#call)"#;
    let text = oarlock_ttir::read(&module(&(range("i", 0, 2) + print), "")).unwrap().to_string();
    assert!(text.starts_with("fn kernel(p: ptr, n: i32) @ \"/app/kernel.py\":1"), "{text}");
    assert!(text.contains("@ \"/app/ops/triton/kernel.py\":7"), "{text}");
    assert!(text.contains(r#"print["\"x\" (operand 0) ", hex, signed]"#), "{text}");
    assert!(text.contains(r#"print["\"x\" (operand 1) ", hex, unsigned]"#), "{text}");
}
