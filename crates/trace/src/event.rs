//! What a range says about itself.

/// The numbers pass between releases, so they stay as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// Any range that Oarlock did not make by itself.
    #[default]
    User = 0,
    Op = 1,
    Kernel = 2,
    /// One thread's part of a kernel launch.
    Work = 3,
    Compile = 4,
    /// A search among a kernel's configs.
    Tune = 5,
    /// The runs of one config in that search.
    Trial = 6,
}

impl Kind {
    pub const ALL: [Kind; 7] = [Kind::User, Kind::Op, Kind::Kernel, Kind::Work, Kind::Compile, Kind::Tune, Kind::Trial];

    pub fn name(self) -> &'static str {
        ["user", "op", "kernel", "work", "compile", "tune", "trial"][self as usize]
    }

    pub fn from_name(name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// What a range of this kind is called, when it is about the op or kernel `subject`.
    pub fn title(self, subject: &str) -> String {
        match self {
            Kind::User | Kind::Op | Kind::Kernel => subject.to_owned(),
            _ => format!("{} {subject}", self.name()),
        }
    }
}

/// Zero or empty stands for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Details<'a> {
    pub grid: [u32; 3],
    pub bytes: u64,
    pub flops: u64,
    pub config: &'a str,
}
