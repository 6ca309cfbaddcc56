//! `device_print`, in the format of Triton's GPU backends.

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

use oarlock_abi::{Elem, Site, SiteKind};

/// One line for each of a lane's values.
pub fn lines(site: &Site, [x, y, z]: [u32; 3], lane: &[u32], values: &[u64]) -> String {
    let SiteKind::Print { prefix, hex, signed } = &site.kind else { return String::new() };
    let program = format!("pid ({x}, {y}, {z})");
    if values.is_empty() {
        return format!("{program}{prefix}\n");
    }
    let pad = |(index, size): (&u32, &u32)| format!("{index:0$}", size.saturating_sub(1).to_string().len());
    let lane = lane.iter().zip(&site.shape).map(pad).collect::<Vec<_>>().join(", ");
    let line = |(index, (&bits, &elem)): (usize, (&u64, &Elem))| {
        let operand = if values.len() > 1 { format!("(operand {index}) ") } else { String::new() };
        let value = value(bits & elem.ones(), elem, *hex, signed.get(index) == Some(&true));
        format!("{program} idx ({lane}){prefix}{operand}{value}\n")
    };
    values.iter().zip(&site.values).enumerate().map(line).collect()
}

fn value(bits: u64, elem: Elem, hex: bool, signed: bool) -> String {
    match elem {
        Elem::Ptr => format!("{bits:#x}"),
        _ if hex => format!("0x{bits:00$x}", elem.bits() as usize / 4),
        _ if elem.is_float() => format!("{:.6}", float(bits, elem)).to_lowercase(),
        _ if signed && elem != Elem::I1 => elem.signed(bits).to_string(),
        _ => bits.to_string(),
    }
}

fn float(bits: u64, elem: Elem) -> f64 {
    let (fraction_bits, bias) = match elem {
        Elem::F8E4M3 if bits & 0x7f == 0x7f => return f64::NAN,
        Elem::F8E4M3Fnuz | Elem::F8E5M2Fnuz if bits == 0x80 => return f64::NAN,
        Elem::F8E4M3 => (3, 7),
        Elem::F8E4M3Fnuz => (3, 8),
        Elem::F8E5M2Fnuz => (2, 16),
        Elem::F8E5M2 => return float(bits << 8, Elem::F16),
        Elem::F16 if bits & 0x7c00 == 0x7c00 => return float(bits >> 15 << 31 | 0x7f80_0000 | bits & 0x3ff, Elem::F32),
        Elem::F16 => (10, 15),
        Elem::BF16 => return float(bits << 16, Elem::F32),
        Elem::F32 => return f32::from_bits(bits as u32).into(),
        _ => return f64::from_bits(bits),
    };
    let exponent = ((bits & elem.ones() >> 1) >> fraction_bits) as i32;
    let significand = bits & ((1 << fraction_bits) - 1) | u64::from(exponent > 0) << fraction_bits;
    let magnitude = significand as f64 * 2f64.powi(exponent.max(1) - bias - fraction_bits);
    if elem.signed(bits) < 0 { -magnitude } else { magnitude }
}

/// Unbuffered, so that a kernel that then hangs has been heard, and without a lock that `fork` could strand.
pub fn write_to_stdout(text: &str) {
    // SAFETY: the descriptor is only written to, and never closed.
    let mut stdout = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDOUT_FILENO) });
    // As with printf, a closed stdout does not fail the kernel.
    _ = stdout.write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_are_padded_and_operands_numbered() {
        let site = Site {
            kind: SiteKind::Print { prefix: " x: ".into(), hex: false, signed: vec![true, false] },
            location: Default::default(),
            shape: vec![4, 128],
            values: vec![Elem::I8, Elem::I8],
        };
        assert_eq!(
            lines(&site, [1, 2, 3], &[3, 7], &[0xff, 0xff]),
            "pid (1, 2, 3) idx (3,   7) x: (operand 0) -1\npid (1, 2, 3) idx (3,   7) x: (operand 1) 255\n"
        );
    }

    #[test]
    fn values_read_as_printf_shows_them() {
        assert_eq!(value(0x2a, Elem::I16, true, true), "0x002a");
        for (bits, elem, text) in [
            (0xc100, Elem::F16, "-2.500000"),
            (0xfc00, Elem::F16, "-inf"),
            (0x7c01, Elem::F16, "nan"),
            (0x3fc0, Elem::BF16, "1.500000"),
            (0x7e, Elem::F8E4M3, "448.000000"),
            (0x01, Elem::F8E4M3, "0.001953"),
            (0x7f, Elem::F8E4M3Fnuz, "240.000000"),
            (0x7b, Elem::F8E5M2, "57344.000000"),
            (0x80, Elem::F8E5M2Fnuz, "nan"),
        ] {
            assert_eq!(value(bits, elem, false, false), text);
        }
    }
}
