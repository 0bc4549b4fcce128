//! The vocabulary that every other module shares: labels, matchers, time, samples and the write
//! batch. It calls no other module.

mod batch;
mod checksum;
pub mod float;
pub mod histogram;
mod hosts;
mod labels;
mod matcher;
pub mod memory;
mod opaque;
mod sample;
pub mod strings;
pub mod text;
mod time;
pub mod varint;
mod workspace;

pub use batch::{BatchSeries, Counts, Extra, WriteBatch};
pub use checksum::{crc32c, crc32c_append};
pub use histogram::Histogram;
pub use hosts::HostPattern;
pub use labels::{Fingerprint, Labels, LabelsBuilder, LabelsList, LabelsRef, METRIC_NAME};
pub use matcher::{MatchOp, Matcher, MatcherError, anchored_regex, read_selector, search_regex};
pub use opaque::Opaque;
pub use sample::{Exemplar, Metadata, STALE, Value, is_stale};
pub use time::{Day, Interval, TimeRange, Timestamp};
pub use workspace::{Tenant, WorkspaceId};
