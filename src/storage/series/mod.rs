//! What heads, parts and reads all say about series: one series' samples, the index of their labels,
//! and their order. It calls no other module.

pub mod column;
mod data;
pub mod decimal;
pub mod identity;
pub mod index;
pub mod order;
pub mod shard;

pub use self::data::{ClockId, Integers, Packing, SeriesData, Values};
pub(crate) use self::data::{LooseSamples, grown, offsets_to_floats, wide_to_floats, within};
