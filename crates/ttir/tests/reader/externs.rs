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
fn other_ptx_is_refused() {
    let texts = [
        "ex2.approx.f32 $0, $1; ex2.approx.f32 $0, $0;",
        "ex2.approx.f32 $0, $2;",
        "ex2.approx.f32 $1, $0;",
        "ex2.approx.f64 $0, $1;",
        "ex2.rz.f32 $0, $1;",
        "fma.rn.relu.f32 $0, $1, $1, $1;",
        "cvt.rni.f32.f32 $0, $1;",
        "shl.b32 $0, $1, 3;",
    ];
    for text in texts {
        let error = oarlock_ttir::read(&module(&assembly(text, &[f32(1.0)], "f32").concat(), "")).unwrap_err();
        assert!(error.message.contains("cannot run on the CPU"), "{text}: {error}");
    }
}
