//! The instruction sets that code is generated for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Level {
    /// x86-64 with SSE2.
    Baseline,
    /// x86-64-v3: AVX2, FMA, F16C, BMI.
    Avx2,
    /// x86-64-v4: AVX-512 F, BW, CD, DQ, VL.
    Avx512,
    /// AVX-512 with the BF16 and VNNI dot products.
    Avx512Bf16,
    /// ARMv8-A.
    Neon,
}

impl Level {
    pub const ALL: [Level; 5] = [Level::Baseline, Level::Avx2, Level::Avx512, Level::Avx512Bf16, Level::Neon];

    pub fn name(self) -> &'static str {
        match self {
            Level::Baseline => "baseline",
            Level::Avx2 => "avx2",
            Level::Avx512 => "avx512",
            Level::Avx512Bf16 => "avx512bf16",
            Level::Neon => "neon",
        }
    }

    pub fn vector_bytes(self) -> u32 {
        match self {
            Level::Baseline | Level::Neon => 16,
            Level::Avx2 => 32,
            Level::Avx512 | Level::Avx512Bf16 => 64,
        }
    }

    pub fn vector_registers(self) -> u32 {
        match self {
            Level::Baseline | Level::Avx2 => 16,
            Level::Avx512 | Level::Avx512Bf16 | Level::Neon => 32,
        }
    }

    pub fn is_avx512(self) -> bool {
        matches!(self, Level::Avx512 | Level::Avx512Bf16)
    }

    /// Whether a masked access costs about what a plain one does.
    pub fn has_free_masks(self) -> bool {
        self.is_avx512()
    }

    pub fn has_fma(self) -> bool {
        self != Level::Baseline
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(name: &str) -> Result<Level, String> {
        Level::ALL.into_iter().find(|level| level.name().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            format!("unknown CPU level {name:?}; the levels are {}", Level::ALL.map(Level::name).join(", "))
        })
    }
}
