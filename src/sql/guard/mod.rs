//! Keeps SQL read-only and within memory.
//!
//! DataFusion's pool counts what sorts, joins and aggregates hold. It does not count the plan, the
//! batches in flight, or what a window holds. `syntax` bounds the first, `width` the second and
//! `window` the third. `spill` keeps room in the pool, `collections` bounds what `string_agg` and `array_agg`
//! yield, and `joins` lets a query end on time.

mod collections;
mod joins;
mod spill;
mod syntax;
mod width;
mod window;

pub use collections::{cap_collections, size_check};
pub use joins::interruptible;
pub use spill::SpillEarly;
pub use syntax::{Relation, check_statement, check_tokens};
pub use width::{batch_size, check_constant};
pub use window::MeterWindows;
