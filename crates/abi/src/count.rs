//! How much one program does, as a formula in the launch's arguments. Profiles turn it into rates.

use serde::{Deserialize, Serialize};

/// Either is absent where it depends on data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// Multiplications and additions in dots, without the rows and columns that bounds mask off.
    pub flops: Option<Formula>,
    /// Bytes loaded and stored, with every mask taken as all on.
    pub bytes: Option<Formula>,
}

/// An integer. A condition is 0 or 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Formula {
    Const(i64),
    Param(u32),
    ProgramId(u8),
    NumPrograms(u8),
    /// The index of the enclosing sum that has this label.
    Index(u32),
    Apply(Operator, Box<[Formula; 2]>),
    /// A condition, and the values for true and for false.
    If(Box<[Formula; 3]>),
    /// A label; then the start, end and step of the index, and the term.
    Sum(u32, Box<[Formula; 4]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    Less,
    Equal,
}

impl Formula {
    pub fn parts(&self) -> &[Formula] {
        match self {
            Formula::Apply(_, parts) => &parts[..],
            Formula::If(parts) => &parts[..],
            Formula::Sum(_, parts) => &parts[..],
            _ => &[],
        }
    }

    /// Whether `test` holds for this formula or one within it.
    pub fn any(&self, test: &mut impl FnMut(&Formula) -> bool) -> bool {
        test(self) || self.parts().iter().any(|part| part.any(test))
    }
}
