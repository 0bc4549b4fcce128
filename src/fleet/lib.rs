//! What a GPU, a node and a job are, and what can be wrong with them. It extends SQL with the views in `sql/`,
//! and may call `sql`, `promql`, `storage` and `model`. A module calls only those below it:
//!
//! | module | owns |
//! |---|---|
//! | `teams` | which series a scope of teams sees |
//! | `tables` | the table functions that the views are made of |
//! | `verdicts` | what limited each job, why it slowed or ended, and what that cost |
//! | `analysis` | the definitions of an allocation, idleness, a hang, a straggler, a fault and an outage |
//! | `inventory` | which GPU, node, job and team each series is of |
//! | `narrowing` | which series a filter on a view leaves to read |
//! | `presence` | when each series reports |
//! | `reader`, `readings` | the search for series and their scan; what one series' samples come to |
//! | `things`, `mapping` | GPUs, nodes and jobs; the meaning of metrics and labels, prices and quotas |
//! | `calendar`, `spans`, `words` | days, weeks and months; sets of times; numbers as text |

mod analysis;
mod calendar;
mod inventory;
mod mapping;
mod narrowing;
mod presence;
mod reader;
mod readings;
mod spans;
mod tables;
mod teams;
#[cfg(test)]
mod tests;
mod things;
mod verdicts;
mod words;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use luciola_sql::extension::{Arguments, Extension, Functions, TeamSources};
use luciola_sql::{Result, Uploads};
use luciola_storage::{Snapshot, Teams};
use parking_lot::Mutex;

use crate::mapping::Mapping;
use crate::tables::Input;
use crate::teams::TeamScope;

/// The texts of the files in `sql/`.
pub struct Files {
    pub metrics: &'static str,
    pub labels: &'static str,
    pub models: &'static str,
    pub views: &'static [&'static str],
}

pub struct Fleet {
    views: &'static [&'static str],
    defaults: Mapping,
}

impl Fleet {
    pub fn new(files: Files) -> Result<Fleet> {
        Ok(Fleet { views: files.views, defaults: Mapping::defaults(&files)? })
    }
}

#[async_trait::async_trait]
impl Extension for Fleet {
    fn views(&self) -> &[&str] {
        self.views
    }

    fn function_names(&self) -> &[&str] {
        &tables::PUBLIC
    }

    fn adopt(&self, name: &str, table: RecordBatch) -> Result<RecordBatch> {
        self.defaults.adopt(name, table)
    }

    async fn functions(&self, uploads: &Uploads) -> Result<Box<dyn Functions>> {
        Ok(Box::new(Calls { mapping: self.defaults.of_workspace(uploads).await?, inputs: Mutex::default() }))
    }

    fn teams(&self, sources: TeamSources) -> Option<Arc<dyn Teams>> {
        Some(Arc::new(TeamScope::new(self.defaults.clone(), sources)))
    }
}

struct Calls {
    mapping: Mapping,
    /// Guards the signals that the statement's calls read.
    inputs: Mutex<Vec<Input>>,
}

#[async_trait::async_trait]
impl Functions for Calls {
    fn call(
        &self,
        name: &str,
        arguments: &mut Arguments,
    ) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        let (table, inputs) = tables::call(&self.mapping, name, arguments)?;
        self.inputs.lock().extend(inputs);
        Ok(table)
    }

    async fn check(&self, snapshot: &Snapshot) -> Result<Vec<String>> {
        let inputs = std::mem::take(&mut *self.inputs.lock());
        tables::check_inputs(&self.mapping, inputs, snapshot).await
    }
}
