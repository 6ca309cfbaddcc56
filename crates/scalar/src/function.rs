//! The list of functions, with their names, ids and signatures.

/// What an operand or result is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// All floats of one call have the same type.
    Float,
    /// A signed 32-bit integer.
    Int,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub operands: &'static [Kind],
    pub result: Kind,
}

/// The float type of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    F32,
    F64,
}

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident $name:literal ($($operand:ident),+) -> $result:ident;)+) => {
        /// A math function beyond plain arithmetic, with the meaning of its namesake in C or CUDA.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum MathFn {
            $($(#[$doc])* $variant,)+
        }

        impl MathFn {
            /// In the order of their ids.
            pub const ALL: &[MathFn] = &[$(MathFn::$variant,)+];

            pub fn name(self) -> &'static str {
                match self {
                    $(MathFn::$variant => $name,)+
                }
            }

            pub fn signature(self) -> Signature {
                match self {
                    $(MathFn::$variant => Signature { operands: &[$(Kind::$operand),+], result: Kind::$result },)+
                }
            }
        }
    };
}

// Compiled kernels hold positions in this list, so it only ever grows at its end.
functions! {
    Exp "exp" (Float) -> Float;
    Exp2 "exp2" (Float) -> Float;
    Exp10 "exp10" (Float) -> Float;
    Expm1 "expm1" (Float) -> Float;
    Log "log" (Float) -> Float;
    Log2 "log2" (Float) -> Float;
    Log10 "log10" (Float) -> Float;
    Log1p "log1p" (Float) -> Float;
    Pow "pow" (Float, Float) -> Float;
    Powi "powi" (Float, Int) -> Float;
    Rsqrt "rsqrt" (Float) -> Float;
    Cbrt "cbrt" (Float) -> Float;
    Hypot "hypot" (Float, Float) -> Float;
    Sin "sin" (Float) -> Float;
    Cos "cos" (Float) -> Float;
    Tan "tan" (Float) -> Float;
    Asin "asin" (Float) -> Float;
    Acos "acos" (Float) -> Float;
    Atan "atan" (Float) -> Float;
    Atan2 "atan2" (Float, Float) -> Float;
    Sinh "sinh" (Float) -> Float;
    Cosh "cosh" (Float) -> Float;
    Tanh "tanh" (Float) -> Float;
    Asinh "asinh" (Float) -> Float;
    Acosh "acosh" (Float) -> Float;
    Atanh "atanh" (Float) -> Float;
    Erf "erf" (Float) -> Float;
    Erfc "erfc" (Float) -> Float;
    Lgamma "lgamma" (Float) -> Float;
    Tgamma "tgamma" (Float) -> Float;
    J0 "j0" (Float) -> Float;
    J1 "j1" (Float) -> Float;
    Jn "jn" (Int, Float) -> Float;
    Y0 "y0" (Float) -> Float;
    Y1 "y1" (Float) -> Float;
    Yn "yn" (Int, Float) -> Float;
    Fmod "fmod" (Float, Float) -> Float;
    Remainder "remainder" (Float, Float) -> Float;
    Ldexp "ldexp" (Float, Int) -> Float;
    Ilogb "ilogb" (Float) -> Int;
    Logb "logb" (Float) -> Float;
    Nextafter "nextafter" (Float, Float) -> Float;
    /// Serves targets that have no fused multiply-add.
    Fma "fma" (Float, Float, Float) -> Float;
    Sinpi "sinpi" (Float) -> Float;
    Cospi "cospi" (Float) -> Float;
    Rcbrt "rcbrt" (Float) -> Float;
    Rhypot "rhypot" (Float, Float) -> Float;
    Norm3d "norm3d" (Float, Float, Float) -> Float;
    Rnorm3d "rnorm3d" (Float, Float, Float) -> Float;
    Norm4d "norm4d" (Float, Float, Float, Float) -> Float;
    Rnorm4d "rnorm4d" (Float, Float, Float, Float) -> Float;
    I0 "cyl_bessel_i0" (Float) -> Float;
    I1 "cyl_bessel_i1" (Float) -> Float;
    Erfcx "erfcx" (Float) -> Float;
    Erfinv "erfinv" (Float) -> Float;
    Erfcinv "erfcinv" (Float) -> Float;
    Normcdf "normcdf" (Float) -> Float;
    Normcdfinv "normcdfinv" (Float) -> Float;
    /// This and the next seven round down, up or toward zero.
    FmaDown "fma_rd" (Float, Float, Float) -> Float;
    FmaUp "fma_ru" (Float, Float, Float) -> Float;
    FmaTowardZero "fma_rz" (Float, Float, Float) -> Float;
    DivDown "div_rd" (Float, Float) -> Float;
    DivUp "div_ru" (Float, Float) -> Float;
    DivTowardZero "div_rz" (Float, Float) -> Float;
    SqrtDown "sqrt_rd" (Float) -> Float;
    SqrtUp "sqrt_ru" (Float) -> Float;
}

impl MathFn {
    pub fn id(self) -> u32 {
        self as u32
    }

    pub fn from_name(name: &str) -> Option<MathFn> {
        MathFn::ALL.iter().copied().find(|function| function.name() == name)
    }

    /// The first word of [`crate::call`].
    pub fn code(self, width: Width) -> u64 {
        u64::from(self.id()) << 1 | u64::from(width == Width::F64)
    }
}
