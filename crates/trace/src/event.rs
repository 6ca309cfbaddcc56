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
    /// The host's time to queue one of Oarlock's kernels on a GPU.
    Launch = 7,
    /// One of PyTorch's or Paddle's.
    Operator = 8,
    /// A call that gives a GPU work, by anyone.
    Driver = 9,
    /// Anyone's kernel, while a GPU runs it.
    GpuKernel = 10,
    /// A copy or a fill, likewise.
    GpuCopy = 11,
}

impl Kind {
    pub const ALL: [Kind; 12] = {
        use Kind::*;
        [User, Op, Kernel, Work, Compile, Tune, Trial, Launch, Operator, Driver, GpuKernel, GpuCopy]
    };

    pub fn name(self) -> &'static str {
        match self {
            Kind::User => "user",
            Kind::Op => "op",
            Kind::Kernel => "kernel",
            Kind::Work => "work",
            Kind::Compile => "compile",
            Kind::Tune => "tune",
            Kind::Trial => "trial",
            Kind::Launch => "launch",
            Kind::Operator => "operator",
            Kind::Driver => "driver",
            Kind::GpuKernel => "gpu_kernel",
            Kind::GpuCopy => "gpu_copy",
        }
    }

    /// Whether a range of the kind with this number is one of Oarlock's own, which come with [`Details`].
    pub fn has_details(number: u8) -> bool {
        (Kind::Op as u8..=Kind::Launch as u8).contains(&number)
    }

    pub fn from_name(name: &str) -> Option<Kind> {
        Kind::ALL.into_iter().find(|kind| kind.name() == name)
    }

    /// What a range of this kind is called, when it is about the op or kernel `subject`.
    pub fn title(self, subject: &str) -> String {
        match self {
            Kind::Work | Kind::Compile | Kind::Tune | Kind::Trial | Kind::Launch => {
                format!("{} {subject}", self.name())
            }
            _ => subject.to_owned(),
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
