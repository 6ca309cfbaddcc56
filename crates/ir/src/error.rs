//! Why a kernel could not be compiled.

use crate::Location;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{location}: {message}")]
pub struct Error {
    pub location: Location,
    pub message: String,
}

impl Error {
    pub fn new(location: &Location, message: impl Into<String>) -> Error {
        Error { location: location.clone(), message: message.into() }
    }
}
