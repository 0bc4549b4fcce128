//! Luciola is a metrics database for GPU training fleets.
//!
//! A sample arrives through `api`, is checked by `ingest`, is sent to its node by `cluster`, and is
//! logged, held and flushed to Parquet by `storage`. `promql` and `sql` plan queries over it into
//! DataFusion operators. Each module calls only those after it in this order: `cli`, `api`,
//! `cluster`, `collect`, `sql` and `rules`, `promql` and `ingest`, `storage` and `tsdb`, `model`.
//!
//! The product is the `luciola` binary: this library offers nothing but its entry point.

mod api;
mod cli;
mod cluster;
mod collect;
#[cfg(test)]
mod fuzzing;
mod ingest;
mod model;
mod promql;
mod rules;
mod sql;
mod storage;
mod tsdb;

pub use cli::run;
