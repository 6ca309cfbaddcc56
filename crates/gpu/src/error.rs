//! Why a library could not be used, or a GPU refused work.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A library is nowhere to be found. The message lists each path tried.
    #[error("{0}")]
    NoLibrary(String),
    /// The library is there, but does not load, or is too old for one function or for Triton's code.
    #[error("{0}")]
    BadLibrary(String),
    #[error("{0}")]
    NoDevice(String),
    /// A vendor's function returned a failure.
    #[error("{function} failed: {reason} ({library} status {status})")]
    Call { library: &'static str, function: &'static str, status: i32, reason: String },
    /// A cubin or hsaco is damaged, or does not suit the device or its driver.
    #[error("{0}")]
    Image(String),
    /// A kernel needs more than the device has, though another config of it may fit.
    #[error("{0}")]
    TooLarge(String),
    /// A self-test gave a wrong answer, or a caller broke a contract.
    #[error("{0}")]
    Wrong(String),
}

pub type Result<T = ()> = std::result::Result<T, Error>;
