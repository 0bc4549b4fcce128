//! A read, from a fixed view of a workspace to its samples: `search` finds the parts and heads of a
//! `snapshot` that matter, and applies its `scope`. `select` numbers their series, `selection` says where
//! each lies, and `scan` decodes them. Where `sources` finds a digest for some parts, `digests` searches it in their
//! place, and `summaries` can stand in for the scan. `merge` reads in the store's order, for work that writes files.
//! On a bucket, `remote` first fetches what other nodes' heads hold, which `own_heads` hands out.
//!
//! It may call `state` and all that `state` may.

mod changes;
mod chunk_lists;
mod digests;
mod estimate;
mod footprint;
mod limits;
mod lookup;
pub mod merge;
mod numbering;
mod own_heads;
mod projection;
mod remote;
mod scan;
mod scope;
mod search;
mod select;
pub mod selection;
mod snapshot;
mod sources;
mod summaries;
mod summary_plan;
#[cfg(test)]
mod tests;
mod version;
mod workspaces;

use std::sync::Arc;

use luciola_model::Tenant;

pub use self::estimate::{CostEstimate, sole_metric};
pub use self::footprint::{Footprint, share_within};
pub use self::lookup::{Cardinality, RawReader, RawSeries};
pub use self::own_heads::OwnHeads;
pub use self::projection::Projection;
pub use self::remote::CatalogPosition;
pub use self::scan::Scan;
pub use self::scope::{Claims, Scope, Teams};
pub(crate) use self::search::{Found, Search, may_hold};
pub use self::select::AnyLabel;
pub use self::selection::{Selection, Streams};
pub use self::snapshot::{Snapshot, Subset};
pub use self::summaries::SummaryScan;
pub use self::summary_plan::SummaryPlan;
pub use self::version::{ReaderId, Version};
pub use self::workspaces::WORKSPACE_LABEL;
use crate::Result;
use crate::catalog::WorkspaceSettings;

/// Where reads come from.
#[async_trait::async_trait]
pub trait Source: Send + Sync {
    async fn snapshot(&self) -> Result<Snapshot>;

    /// As last read: another node's change takes a few seconds to arrive.
    fn settings(&self) -> Arc<WorkspaceSettings> {
        Arc::default()
    }

    fn tenant(&self) -> Tenant {
        Tenant::default()
    }
}
