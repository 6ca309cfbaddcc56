//! Finds NVIDIA's and AMD's libraries at run time, and launches kernels through them. Nothing is loaded until a GPU
//! is asked for. It knows neither Python, nor plans, nor bundles.

mod device;
mod driver;
mod error;
mod image;
mod kernel;
pub mod library;
pub mod probe;
mod queue;
pub mod tables;
mod target;
mod tensor_map;

pub use device::Gpu;
pub use error::Error;
pub use kernel::{Build, Kernel};
pub use library::Handle;
pub use queue::Queue;
pub use target::{Target, Vendor, Version};
pub use tensor_map::{MAX_DESCRIPTOR_RANK, TensorMap, TensorMapLayout};
