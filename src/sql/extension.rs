//! How a layer above adds views and table functions to SQL, and the parts that it may build them from.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::execution::memory_pool::MemoryPool;
use luciola_storage::{Snapshot, Teams};

pub use crate::arguments::Arguments;
pub use crate::error::{external, listed};
pub use crate::scan::{
    Bounds, Buckets, Buffers, Column, Fold, LOOKBACK, NoSummaries, OneOf, Piece, Read, Relabel, SamplesRead,
    ScanTable, Selector, Series, Shape, Sharing, SpanRule, Statistic, Term, numbers, snapshot_of, stands_for,
    time_type,
};
pub use crate::uploads::csv::read as read_csv;
use crate::{Result, Uploads};

#[async_trait::async_trait]
pub trait Extension: Send + Sync {
    /// Each is `CREATE MACRO name(parameter := default, …) AS TABLE SELECT …`.
    fn views(&self) -> &[&str];

    /// The table functions that any statement may call. Views may call any other that `Functions` knows.
    fn function_names(&self) -> &[&str];

    /// Sees each table that a user loads, and returns it as it is to be stored, or refuses it.
    fn adopt(&self, name: &str, table: RecordBatch) -> Result<RecordBatch>;

    /// Called once for each statement that uses one of the views or functions.
    async fn functions(&self, uploads: &Uploads) -> Result<Box<dyn Functions>>;

    /// `None` where it knows of no teams, which then own nothing.
    fn teams(&self, _: TeamSources) -> Option<Arc<dyn Teams>> {
        None
    }
}

/// What it takes to work out which series some teams own.
pub struct TeamSources {
    pub teams: Vec<String>,
    /// The workspace with no scope.
    pub whole: Snapshot,
    pub pool: Arc<dyn MemoryPool>,
    pub threads: usize,
}

/// An extension's table functions, as one statement sees them.
#[async_trait::async_trait]
pub trait Functions: Send + Sync {
    /// Planning may start over, and then makes the same calls again.
    fn call(
        &self,
        name: &str,
        arguments: &mut Arguments,
    ) -> datafusion::error::Result<Arc<dyn TableProvider>>;

    /// Runs once the statement is planned. Refuses it if the calls lack data that they need, or returns
    /// its warnings.
    async fn check(&self, snapshot: &Snapshot) -> Result<Vec<String>>;
}
