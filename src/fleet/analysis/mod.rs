//! The definitions: what an allocation, an idle GPU, a hang, a straggler and a fault are. Views, alerts and
//! dashboards all come from here. It may call `inventory` and all that `inventory` may.
//!
//! A finding is judged by its whole length. So each rule names a margin, by which the inventory must be
//! wider than the time that was asked about.

pub mod allocation;
pub mod conditions;
pub mod hangs;
pub mod idle;
pub mod links;
pub mod measures;
pub mod outages;
mod sightings;
pub mod steps;
pub mod stragglers;
pub mod tenures;
pub mod xids;
