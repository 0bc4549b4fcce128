//! Luciola is a metrics database for GPU training fleets.
//!
//! The product is the `luciola` binary: this library offers nothing but its entry point. Each layer
//! beneath the commands is a crate in `src/`, with no stable interface. `docs/architecture.md` lists them.

mod cli;
mod views;

pub use cli::run;
