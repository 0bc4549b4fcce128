//! The samples of one stretch of the log, in memory until they are flushed. It may call `series`.
//!
//! A head is cut into stripes of series, each with a lock of its own for its samples. Labels need no lock,
//! and pass from one head to the next.

mod blocks;
mod isolation;
pub mod stream;
mod stripe;
mod writer;
mod written;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use luciola_model::{Metadata, TimeRange};
use parking_lot::Mutex;

pub use self::isolation::PinnedHead;
use self::isolation::Pins;
pub use self::stripe::Stripe;
pub use self::writer::{HeadWriter, SeriesId};
pub use self::written::WrittenTimes;

/// Each of its mutexes guards only its own field, and no other lock is taken under one, except `committing`.
pub struct Head {
    /// No other head of this process has the same.
    pub id: u64,
    /// The number of its log segment.
    pub generation: u64,
    pub metadata: Mutex<BTreeSet<Metadata>>,
    stripes: Mutex<Vec<Arc<Stripe>>>,
    totals: Mutex<Totals>,
    written: Mutex<WrittenTimes>,
    pins: Mutex<Pins>,
    /// Held while a commit is appended, and for a moment by a read that pins the head.
    committing: Mutex<()>,
}

#[derive(Clone, Copy)]
pub struct Totals {
    pub series: usize,
    pub samples: u64,
    pub sample_bytes: usize,
    /// What its series cost it before any sample, and what their labels and the writer's state cost.
    pub series_bytes: usize,
    pub table_bytes: usize,
    /// Of all that it holds, exemplars included.
    pub range: TimeRange,
}

impl Totals {
    const EMPTY: Totals = Totals {
        series: 0,
        samples: 0,
        sample_bytes: 0,
        series_bytes: 0,
        table_bytes: 0,
        range: TimeRange::EMPTY,
    };

    /// What a flush frees.
    pub fn own_bytes(&self) -> usize {
        self.sample_bytes + self.series_bytes
    }
}

impl Head {
    pub fn new(generation: u64) -> Arc<Head> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Head {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            generation,
            metadata: Mutex::default(),
            stripes: Mutex::default(),
            totals: Mutex::new(Totals::EMPTY),
            written: Mutex::default(),
            pins: Mutex::default(),
            committing: Mutex::default(),
        })
    }

    pub fn stripes(&self) -> Vec<Arc<Stripe>> {
        self.stripes.lock().clone()
    }

    pub fn totals(&self) -> Totals {
        *self.totals.lock()
    }

    pub fn written_times(&self) -> WrittenTimes {
        self.written.lock().clone()
    }
}
