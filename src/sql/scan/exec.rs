//! Runs a `Read`, on the snapshot that the session carries.

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use futures::{TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::reader::{Counts, Reader};
use super::series::{Resolved, resolve};
use super::table::schema_of;
use super::{Bounds, Column, Read, Shape};
use crate::model::{TimeRange, Timestamp};
use crate::storage::Snapshot;

/// All that a scan is, but for its test of labels, which is an expression over `tested`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    pub read: Read,
    pub columns: Vec<(String, Column)>,
    pub tested: Vec<(String, Column)>,
    pub limit: Option<usize>,
    pub partitions: usize,
}

impl ScanSpec {
    /// What the test of labels is an expression over.
    pub fn tested_schema(&self) -> arrow::datatypes::SchemaRef {
        schema_of(&self.tested)
    }

    pub(super) fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().chain(&self.tested).map(|column| &column.1)
    }
}

#[derive(Clone)]
pub struct ScanExec {
    pub spec: Arc<ScanSpec>,
    pub test: Option<Arc<dyn PhysicalExpr>>,
    /// Shared by the partitions.
    resolved: Arc<OnceCell<Arc<Resolved>>>,
    properties: Arc<PlanProperties>,
    pub(super) metrics: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub fn new(spec: ScanSpec, test: Option<Arc<dyn PhysicalExpr>>) -> ScanExec {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema_of(&spec.columns)),
            Partitioning::UnknownPartitioning(spec.partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        ScanExec {
            spec: Arc::new(spec),
            test,
            resolved: Arc::default(),
            properties,
            metrics: Default::default(),
        }
    }

    async fn open(self, partition: usize, context: Arc<TaskContext>) -> Result<Reader> {
        let snapshot = context.session_config().get_extension::<Snapshot>();
        let snapshot = snapshot.ok_or_else(|| internal_datafusion_err!("the session has no snapshot"))?;
        let memory = MemoryConsumer::new("the scan").register(context.memory_pool());
        let resolving = async || resolve(&self.spec, self.test.as_ref(), &snapshot, memory.new_empty()).await;
        let resolved = self.resolved.get_or_try_init(async || resolving().await.map(Arc::new)).await?.clone();
        let counts = Counts {
            rows: MetricBuilder::new(&self.metrics).output_rows(partition),
            series: MetricBuilder::new(&self.metrics).counter("series", partition),
            samples: MetricBuilder::new(&self.metrics).counter("samples", partition),
        };
        let batch_size = context.session_config().batch_size();
        Ok(Reader::new(self.spec.clone(), resolved, partition, batch_size, memory, counts))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.test.as_ref().map_or(Ok(TreeNodeRecursion::Continue), visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let next = async |mut reader: Reader| {
            Ok::<_, DataFusionError>(reader.next().await?.map(|batch| (batch, reader)))
        };
        let opened = stream::once(self.clone().open(partition, context));
        let batches = opened.map_ok(move |reader| stream::try_unfold(reader, next)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    /// Only orders of magnitude, so that a join keeps its smaller side in memory and not the samples.
    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = match self.spec.read.shape {
            Shape::Samples => 1 << 30,
            Shape::Summary(Some(_)) => 1 << 22,
            Shape::Summary(None) | Shape::Series | Shape::Spans { .. } => 1 << 16,
        };
        let rows = Precision::Inexact(rows.min(self.spec.limit.unwrap_or(usize::MAX)));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let ScanSpec { read, columns, limit, .. } = &*self.spec;
        let selectors = Vec::from_iter(read.selectors.iter().map(ToString::to_string));
        write!(f, "ScanExec: {}, rows=", selectors.join(" or "))?;
        match read.shape {
            Shape::Samples => f.write_str("samples")?,
            Shape::Series => f.write_str("series")?,
            Shape::Summary(None) => f.write_str("summaries")?,
            Shape::Summary(Some(buckets)) => write!(f, "summaries of {} s", buckets.width as f64 / 1000.0)?,
            Shape::Spans { .. } => f.write_str("spans")?,
        }
        let names = Vec::from_iter(columns.iter().map(|column| column.0.as_str()));
        write!(f, ", columns=[{}]", names.join(", "))?;
        if read.range != TimeRange::ALL {
            let end = |time: Timestamp| {
                let time = chrono::DateTime::from_timestamp_millis(time.0);
                time.map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)).unwrap_or_default()
            };
            write!(f, ", time={}..={}", end(read.range.min), end(read.range.max))?;
        }
        if read.values != Bounds::ALL {
            write!(f, ", value={}", read.values)?;
        }
        self.test.iter().try_for_each(|test| write!(f, ", labels={test}"))?;
        limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
