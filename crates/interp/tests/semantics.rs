//! The interpreter against values worked out from the definitions of the ops and the float formats.

use oarlock_interp::float::{Rounding, decode, encode, from_int, round};
use oarlock_interp::{Buffers, Launch, run};
use oarlock_ir::Elem::*;

/// Runs `body`, which sees `i = 0..8`, its `[2, 4]` view `m` and `p = x + i`, and returns the lanes of its `i32` tile `r`.
fn lanes(body: &str) -> Result<Vec<i32>, String> {
    let shape = body.rsplit_once("r: i32").and_then(|(_, rest)| rest.split_once(" =")).unwrap().0;
    let text = format!(
        "fn f(x: ptr) {{
            i: i32[8] = iota
            m: i32[2, 4] = reshape i
            xs: ptr[8] = broadcast x
            p = add_ptr[4] xs, i
            all: i1[8] = const 1
            {body}
            shown: i1{shape} = const 1
            print[\"\", signed] shown, r
        }}"
    );
    let mut memory = Buffers::default();
    let x = memory.add((10..18).flat_map(i32::to_le_bytes));
    let reports = run(&text.parse().unwrap(), &Launch { arguments: &[x], grid: [1; 3], fuel: 1000 }, &mut memory);
    Ok(reports.map_err(|error| error.message)?.iter().map(|report| report.values[0] as i32).collect())
}

#[test]
fn ops_give_their_stated_results() {
    let horner = "(a: i32, b: i32) {\n t = add a, a\n u = add t, b\n yield u }";
    let cases: [(&str, &[i32]); 11] = [
        ("r: i32[4, 2] = permute[1, 0] m", &[0, 4, 1, 5, 2, 6, 3, 7]),
        ("c: i32[4, 2] = reshape i\n l: i32[4], r: i32[4] = split c", &[1, 3, 5, 7]),
        ("r: i32[4] = reduce[0] m (a: i32, b: i32) {\n c = add a, b\n yield c }", &[4, 6, 8, 10]),
        (&format!("r: i32[2, 4] = scan[1, reverse] m {horner}"), &[34, 17, 8, 3, 94, 45, 20, 7]),
        ("t: i32[4, 2] = permute[1, 0] m\n c: i32[2, 2] = const 1\n r: i32[2, 2] = dot m, t, c", &[15, 39, 39, 127]),
        ("r: i32[2, 4] = gather[0] m, m", &[0, 5, 2, 7, 0, 5, 2, 7]),
        ("s = mul i, i\n r: i32[4] = histogram s, all", &[1, 1, 0, 0]),
        ("c: i32[8] = const -7\n r: i32[8] = sdiv c, i", &[-7, -7, -3, -2, -1, -1, -1, -1]),
        ("c: i32[8] = const 28\n s = add c, i\n r: i32[8] = lshr c, s", &[0; 8]),
        ("r: i32[8] = atomic[add, relaxed] xs, i, all", &[10, 10, 11, 13, 16, 20, 25, 31]),
        (
            "q = add_ptr[4] p, i\n c: i32[8] = const 4\n k = slt i, c\n r: i32[8] = load q, k, i",
            &[10, 12, 14, 16, 4, 5, 6, 7],
        ),
    ];
    for (body, expected) in cases {
        assert_eq!(lanes(body).unwrap(), expected, "{body}");
    }
}

#[test]
fn faults_are_errors() {
    let outside = lanes("q = add_ptr[4] p, i\n r: i32[8] = load q, all, i").unwrap_err();
    assert_eq!(outside, "program 0, lane 4: 4 bytes at offset 32 are outside buffer 0, of 32 bytes");
    let endless = "z: i32 = const 0\n n: i32 = const 1\n r: i32 = for z, n, z, z (k: i32, c: i32) { yield c }";
    assert_eq!(lanes(endless).unwrap_err(), "the run is out of fuel");
    assert!(lanes("assert[\"no\"] all\n r: i32 = const 0").unwrap_err().ends_with("assertion failed: no"));
}

#[test]
fn narrow_floats_round_once() {
    let largest = [(F8E4M3, 448.0), (F8E5M2, 57344.0), (F8E4M3Fnuz, 240.0), (F8E5M2Fnuz, 57344.0), (F16, 65504.0)];
    for (elem, largest) in largest.into_iter().chain([(BF16, 255.0 * 2f64.powi(120))]) {
        let top = encode(elem, 1e300, Rounding::TowardZero);
        assert_eq!(decode(elem, top), largest);
        assert_eq!(decode(elem, round(elem, -1e300)), if elem.bits() == 8 { -largest } else { f64::NEG_INFINITY });
        assert!(decode(elem, round(elem, f64::NAN)).is_nan());
        for below in 0..top {
            let middle = (decode(elem, below) + decode(elem, below + 1)) / 2.0;
            let rounded = [middle.next_down(), middle, middle.next_up()].map(|value| round(elem, value));
            assert_eq!(rounded, [below, below + below % 2, below + 1]);
            assert_eq!(encode(elem, middle.next_up(), Rounding::TowardZero), below);
        }
    }
    assert_eq!([round(F8E4M3, -0.0), round(F8E4M3Fnuz, -0.0)], [0x80, 0]);
}

#[test]
fn singles_agree_with_the_hardware() {
    for bits in (0..100_000u64).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15)) {
        let (double, tie) = (f64::from_bits(bits), bits & !0 << 39 | bits & 1);
        assert!(double.is_nan() || round(F32, double) == (double as f32).to_bits().into());
        assert_eq!(from_int(F32, tie.into()), (tie as f32).to_bits().into());
    }
}
