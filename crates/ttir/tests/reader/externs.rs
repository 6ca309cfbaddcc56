//! libdevice's functions and inline PTX.

use crate::{constant, module, op, result};

/// A type, and bits.
type Number = (&'static str, u64);

fn f32(value: f32) -> Number {
    ("f32", value.to_bits().into())
}

fn f64(value: f64) -> Number {
    ("f64", value.to_bits())
}

fn i32(value: i64) -> Number {
    ("i32", (value as u32).into())
}

fn i64(value: i128) -> Number {
    ("i64", value as u64)
}

fn body(name: &str, attributes: &str, operands: &[Number], ty: &str) -> Vec<String> {
    let names: Vec<String> = (0..operands.len()).map(|index| format!("%x{index}")).collect();
    let define = |(name, (ty, bits)): (&String, &Number)| constant(&name[1..], &format!("{bits:#x}"), ty);
    names.iter().zip(operands).map(define).chain([op("r", name, &names.join(", "), attributes, ty)]).collect()
}

fn assembly(text: &str, operands: &[Number], ty: &str) -> Vec<String> {
    body("tt.elementwise_inline_asm", &format!("asm_string = \"{text}\", packed_element = 1 : i32"), operands, ty)
}

#[test]
fn libdevice_functions_have_cudas_meaning() {
    let cases: &[(&str, &[Number], Number)] = &[
        ("clzll", &[i64(1)], i32(63)),
        ("ffs", &[i32(0)], i32(0)),
        ("ffsll", &[i64(1 << 40)], i32(41)),
        ("brev", &[i32(6)], i32(0x6000_0000)),
        ("byte_perm", &[i32(0x3322_1100), i32(0x7766_5544), i32(0x1_f42b)], i32(0x7744_2233)),
        ("mulhi", &[i32(-3), i32(1 << 30)], i32(-1)),
        ("umulhi", &[i32(-3), i32(4)], i32(3)),
        ("mul64hi", &[i64(-1 << 62), i64(-8)], i64(2)),
        ("mul24", &[i32(0x01ff_ffff), i32(3)], i32(-3)),
        ("umul24", &[i32(0x01ff_ffff), i32(1)], i32(0xff_ffff)),
        ("hadd", &[i32(-3), i32(0)], i32(-2)),
        ("rhadd", &[i32(0x7fff_ffff), i32(0x7fff_fffe)], i32(0x7fff_ffff)),
        ("uhadd", &[i32(-1), i32(1)], i32(1 << 31)),
        ("sad", &[i32(-2), i32(3), i32(10)], i32(15)),
        ("usad", &[i32(-2), i32(3), i32(0)], i32(-5)),
        ("roundf", &[f32(-2.5)], f32(-3.0)),
        ("roundf", &[f32(0.49999997)], f32(0.0)),
        ("round", &[f64(4503599627370497.0)], f64(4503599627370497.0)),
        ("llroundf", &[f32(0.5)], i64(1)),
        ("llrint", &[f64(2.5)], i64(2)),
        ("saturatef", &[f32(f32::NAN)], f32(0.0)),
        ("saturatef", &[f32(7.0)], f32(1.0)),
        ("copysign", &[f64(2.0), f64(-0.0)], f64(-2.0)),
        ("fdimf", &[f32(f32::INFINITY), f32(f32::INFINITY)], f32(0.0)),
        ("fast_fdividef", &[f32(1.0), f32(4.0)], f32(0.25)),
        ("fast_log2f", &[f32(8.0)], f32(3.0)),
        ("scalbnf", &[f32(3.0), i32(-1)], f32(1.5)),
        ("powi", &[f64(-2.0), i32(3)], f64(-8.0)),
        ("erf", &[f64(9.0)], f64(1.0)),
        ("isinff", &[f32(f32::NEG_INFINITY)], i32(1)),
        ("finitef", &[f32(f32::NAN)], i32(0)),
        ("signbitd", &[f64(-0.0)], i32(1)),
        ("double2hiint", &[f64(1.0)], i32(0x3ff0_0000)),
        ("hiloint2double", &[i32(0x3ff0_0000), i32(1)], f64(1.0_f64.next_up())),
        ("rcp64h", &[f64(3.0)], ("f64", 0x3fd5_5555 << 32)),
        ("frsqrt_rn", &[f32(2.0)], f32(std::f32::consts::FRAC_1_SQRT_2)),
        ("fadd_ru", &[f32(1.0), f32(1e-30)], f32(1.0_f32.next_up())),
        ("dsub_rz", &[f64(1.0), f64(1e-300)], f64(1.0_f64.next_down())),
        ("fsub_rd", &[f32(1.0), f32(1.0)], f32(-0.0)),
        ("fmul_rd", &[f32(0.0), f32(1.0)], f32(0.0)),
        ("dmul_rn", &[f64(0.0), f64(-1.0)], f64(-0.0)),
        ("frcp_rd", &[f32(3.0)], f32((1.0_f32 / 3.0).next_down())),
        ("fsqrt_ru", &[f32(2.0)], f32(std::f32::consts::SQRT_2.next_up())),
        ("double2float_rz", &[f64(-1e300)], f32(f32::MIN)),
        ("double2float_ru", &[f64(1e-300)], ("f32", 1)),
        ("double2float_rd", &[f64(-1e-300)], ("f32", 0x8000_0001)),
        ("float2int_rd", &[f32(-0.5)], i32(-1)),
        ("float2uint_ru", &[f32(3e9)], i32(3_000_000_000)),
        ("double2ull_rn", &[f64(-4.0)], i64(0)),
        ("int2float_rz", &[i32(0x7fff_ffff)], f32(2147483520.0)),
        ("int2float_ru", &[i32(-16_777_219)], f32(-16_777_218.0)),
        ("uint2float_rd", &[i32(-1)], f32(4294967040.0)),
        ("ull2double_ru", &[i64((1 << 63) + 1)], f64(9223372036854777856.0)),
    ];
    for &(name, operands, (ty, expected)) in cases {
        let call = body("tt.extern_elementwise", &format!("symbol = \"__nv_{name}\""), operands, ty);
        assert_eq!(result(&call), [expected], "{name}{operands:x?}");
    }
}

#[test]
fn one_instruction_of_ptx_has_its_meaning() {
    let cases: &[(&str, &[Number], Number)] = &[
        ("ex2.approx.f32 $0, $1;", &[f32(-140.0)], ("f32", 512)),
        ("ex2.approx.ftz.f32 $0, $1;", &[f32(-140.0)], f32(0.0)),
        ("{ rcp.approx.ftz.f32 $0,$1; }", &[f32(-1e-40)], f32(f32::NEG_INFINITY)),
        ("div.full.f32 $0, $2, $1;", &[f32(2.0), f32(1.0)], f32(0.5)),
        ("fma.rn.sat.f32 $0, $1, 0f40000000, 0.25;", &[f32(3.0)], f32(1.0)),
        ("add.rp.f64 $0, $1, $2;", &[f64(1.0), f64(1e-300)], f64(1.0_f64.next_up())),
        ("max.f32 $0, $1, $2;", &[f32(f32::NAN), f32(2.0)], f32(2.0)),
        ("tanh.approx.bf16 $0, $1;", &[("bf16", 0x4120)], ("bf16", 0x3f80)),
        ("ex2.approx.f16x2 $0, $1;", &[i32(0x3c00_bc00)], i32(0x4000_3800)),
        ("cvt.rna.tf32.f32 $0, $1;", &[("f32", 0x3f80_1000)], ("f32", 0x3f80_2000)),
    ];
    for &(text, operands, (ty, expected)) in cases {
        assert_eq!(result(&assembly(text, operands, ty)), [expected], "{text}");
    }
}

#[test]
fn ptx_on_integers_and_predicates_has_its_meaning() {
    let softplus = "{ .reg .pred p; setp.gt.f32 p, $1, 15.; @p mov.f32 $0, $1; // A large input stays.\\0A \
                    @!p ex2.approx.ftz.f32 $0, $1; @!p add.f32 $0, $0, 1.0; @!p lg2.approx.ftz.f32 $0, $0; }";
    let setp = |test: &str| format!("{{ .reg.pred p; setp.{test} p, $1, $2; selp.b32 $0, 1, 0, p; }}");
    let nan = [f32(f32::NAN), f32(1.0)];
    let cases: &[(&str, &[Number], Number)] = &[
        ("mov.b32 $0, $1;", &[f32(1.5)], f32(1.5)),
        ("mov.f32 $0, 0f3F800000", &[], f32(1.0)),
        ("mov.s32 $0, -010;", &[], i32(-8)),
        ("griddepcontrol.wait; /* $0 */", &[], i32(0)),
        (softplus, &[f32(0.0)], f32(1.0)),
        (softplus, &[f32(200.0)], f32(200.0)),
        ("{ .reg .b16 h<2>; mov.b32 {h0, h1}, $1; mov.b32 $0, {h1, h0}; }", &[i32(0x1111_2222)], i32(0x2222_1111)),
        ("mov.b64 {_, $0}, $1;", &[i64(7 << 32)], i32(7)),
        ("{ .reg .b32 t; mov.b32 t, 1; { .reg .b32 t; mov.b32 t, 2; } mov.b32 $0, t; }", &[], i32(1)),
        (&setp("lt.s32"), &[i32(-1), i32(0)], i32(1)),
        (&setp("lt.u32"), &[i32(-1), i32(0)], i32(0)),
        (&setp("ge.s32"), &[i32(3), i32(3)], i32(1)),
        (&setp("ne.f32"), &nan, i32(0)),
        (&setp("neu.f32"), &nan, i32(1)),
        (&setp("ltu.f32"), &[f32(1.0), f32(1.0)], i32(0)),
        (&setp("num.f32"), &nan, i32(0)),
        ("shl.b32 $0, $1, 3;", &[i32(5)], i32(40)),
        ("shr.s32 $0, $1, 99;", &[i32(-5)], i32(-1)),
        ("shr.u64 $0, $1, $2;", &[i64(-1), i32(63)], i64(1)),
        ("mul.hi.s32 $0, $1, $2;", &[i32(-3), i32(1 << 30)], i32(-1)),
        ("mad.wide.u32 $0, $1, $1, $2;", &[i32(-1), i64(1)], i64(0xffff_fffe_0000_0002)),
        ("popc.b64 $0, $1;", &[i64(-1)], i32(64)),
        ("lop3.b32 $0, 0xf0, 0xcc, 0xaa, 0x6a;", &[], i32(0x6a)),
        ("lop3.b32 $0, $1, 0x000f000f, 0x64006400, 0xea;", &[i32(0x1234_5678)], i32(0x6404_6408)),
        ("prmt.b32 $0, $1, $2, 0x8b37;", &[i32(0x8322_1100), i32(0x7766_5544)], i32(0x00ff_8377)),
        ("bfe.u32 $0, $1, 4, 4;", &[i32(0x1e0)], i32(14)),
        ("bfe.s32 $0, $1, 4, 4;", &[i32(0x1e0)], i32(-2)),
        ("bfe.s32 $0, $1, 28, 40;", &[i32(0x9000_0000)], i32(-7)),
        ("bfe.s32 $0, $1, 4, 0;", &[i32(-1)], i32(0)),
        ("bfi.b32 $0, $1, $2, 8, 4;", &[i32(0xfa), i32(0x1111)], i32(0x1a11)),
        ("cvt.rni.f32.f32 $0, $1;", &[f32(2.5)], f32(2.0)),
        ("cvt.rmi.s32.f32 $0, $1;", &[f32(-0.5)], i32(-1)),
        ("cvt.rni.sat.s8.f32 $0, $1;", &[f32(-300.0)], i32(-128)),
        ("cvt.rn.f32.s8 $0, $1;", &[i32(0x1fe)], f32(-2.0)),
        ("cvt.u64.s32 $0, $1;", &[i32(-2)], i64(-2)),
        ("cvt.rz.f16.f32 $0, $1;", &[f32(1e9)], ("f16", 0x7bff)),
        ("cvt.rn.bf16x2.f32 $0, $1, $2;", &[f32(1.0), f32(2.0)], i32(0x3f80_4000)),
        ("cvt.rn.satfinite.e5m2x2.f32 $0, $1, $2;", &[f32(f32::INFINITY), f32(-1.0)], ("i16", 0x7bbc)),
        ("cvt.rn.f16x2.e4m3x2 $0, $1;", &[("i16", 0x38c0)], i32(0x3c00_c000)),
    ];
    for &(text, operands, (ty, expected)) in cases {
        assert_eq!(result(&assembly(text, operands, ty)), [expected], "{text}");
    }
}

#[test]
fn other_ptx_is_refused() {
    let texts = [
        "ex2.approx.f32 $0, $1; bra done;",
        "mov.u32 $0, %laneid;",
        "ld.global.f32 $0, [$1];",
        "shfl.sync.bfly.b32 $0, $1, 1, 31, -1;",
        "mov.b32 $0, $1; }",
        "mov.b32 $0, {$1, $1, $1};",
        "ex2.approx.f32 $0, $2;",
        "ex2.approx.f32 $1, $0;",
        "ex2.approx.f64 $0, $1;",
        "ex2.rz.f32 $0, $1;",
        "fma.rn.relu.f32 $0, $1, $1, $1;",
        "cvt.sat.s8.s32 $0, $1;",
        "add.sat.s32 $0, $1, 3;",
        "prmt.b32.f4e $0, $1, $1, 1;",
    ];
    for text in texts {
        let error = oarlock_ttir::read(&module(&assembly(text, &[f32(1.0)], "f32").concat(), "")).unwrap_err();
        assert!(error.message.contains("cannot run on the CPU"), "{text}: {error}");
    }
}
