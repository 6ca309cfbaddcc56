//! Runs expanded and emitted code on every level that this machine has, and compiles it for the others.

mod accuracy;
mod arithmetic;
mod conversions;
mod harness;
mod memory;
mod reference;
mod refusals;
