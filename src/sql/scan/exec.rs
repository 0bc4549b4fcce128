//! Runs a `Read`, on the snapshot that the session carries.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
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
use futures::{StreamExt, TryStreamExt, stream};
use luciola_model::{METRIC_NAME, MatchOp, TimeRange, Timestamp};
use luciola_storage::{Snapshot, SummaryPlan};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::feed::Feed;
use super::hours::{self, NoSummaries};
use super::pass::Pass;
use super::reader::Reader;
use super::series::{Resolved, resolve};
use super::table::schema_of;
use super::{Bounds, Column, Read, Selector, Shape};
use crate::error::external;

/// A scan as plain data, which can be sent to another node. Its test of labels is kept apart, and is an
/// expression over the columns in `tested`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    pub read: Read,
    pub columns: Vec<(String, Column)>,
    pub tested: Vec<(String, Column)>,
    pub limit: Option<usize>,
    pub partitions: usize,
}

impl ScanSpec {
    /// The columns that the test of labels reads.
    pub fn tested_schema(&self) -> arrow::datatypes::SchemaRef {
        schema_of(&self.tested)
    }

    pub(super) fn needs_values(&self) -> bool {
        self.read.values != Bounds::ALL
            || matches!(self.read.shape, Shape::Spans(rule) if rule.each_value)
            || self.all_columns().any(Column::needs_values)
    }

    pub(super) fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().chain(&self.tested).map(|column| &column.1)
    }
}

/// The series, and those of them that each partition reads.
type Portions = (Arc<Resolved>, Vec<Vec<u32>>, Option<Arc<SummaryPlan>>);

#[derive(Clone)]
pub struct ScanExec {
    pub spec: Arc<ScanSpec>,
    pub test: Option<Arc<dyn PhysicalExpr>>,
    /// Shared by the partitions.
    resolved: Arc<OnceCell<Portions>>,
    /// The pass that finds its spans, and this scan's place among that pass's scans.
    pass: Option<(Arc<Pass>, usize)>,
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
        let (resolved, metrics) = Default::default();
        let scan = ScanExec { spec: Arc::new(spec), test, resolved, pass: None, properties, metrics };
        match scan.spec.read.shape {
            Shape::Spans(rule) if rule.has_shares => scan.in_pass(Pass::new(vec![scan.clone()]), 0),
            _ => scan,
        }
    }

    pub(super) fn in_pass(&self, pass: Arc<Pass>, number: usize) -> ScanExec {
        ScanExec { pass: Some((pass, number)), ..self.clone() }
    }

    /// For a short `LIMIT` on samples, tries one series' day and then one metric's, to spare the search for all
    /// series. `None` if neither has enough rows.
    async fn first_rows(&self, context: &Arc<TaskContext>) -> Result<Option<Vec<RecordBatch>>> {
        let ScanSpec { read, limit: Some(limit), partitions: 1, .. } = &*self.spec else { return Ok(None) };
        if read.shape != Shape::Samples
            || read.relabel.is_some()
            || *limit > context.session_config().batch_size()
        {
            return Ok(None);
        }
        let selectors = read.selectors.iter().map(Selector::compile).collect::<Result<Vec<_>>>()?;
        let found = snapshot_of(context)?.any_series(&selectors, read.range).await.map_err(external)?;
        let Some((labels, day)) = found else { return Ok(None) };
        for is_one_series in [true, false] {
            let mut spec = ScanSpec::clone(&self.spec);
            spec.read.range = read.range.intersection(day.range());
            let equal = labels.iter().filter(|label| is_one_series || label.0 == METRIC_NAME);
            let equal = Vec::from_iter(
                equal.map(|(name, value)| (name.to_owned(), MatchOp::Equal, value.to_owned())),
            );
            spec.read.selectors.iter_mut().for_each(|selector| selector.matchers.extend(equal.clone()));
            let narrowed = ScanExec { spec: Arc::new(spec), resolved: Arc::default(), ..self.clone() };
            let batches: Vec<_> =
                narrowed.open(0, context.clone()).await?.into_stream().try_collect().await?;
            if batches.iter().map(RecordBatch::num_rows).sum::<usize>() == *limit {
                return Ok(Some(batches));
            }
        }
        Ok(None)
    }

    async fn open(self, partition: usize, context: Arc<TaskContext>) -> Result<Reader> {
        let (spec, batch_size) = (&*self.spec, context.session_config().batch_size());
        let memory = MemoryConsumer::new("the scan").register(context.memory_pool());
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        if let Some((pass, number)) = &self.pass {
            let found = pass.found(&context, &self.metrics).await?;
            let reader = Reader::new(spec, found.resolved.clone(), batch_size, memory, rows);
            return Ok(reader.holding(found.spans(*number, partition, spec.partitions)));
        }
        let resolving = async || {
            let resolved = resolve(spec, &snapshot_of(&context)?, memory.new_empty()).await?;
            let portions = resolved.portions(spec, &resolved.passing(spec, self.test.as_ref())?);
            let may_summarise = context.session_config().get_extension::<NoSummaries>().is_none();
            let summaries = may_summarise.then(|| hours::plan(spec, &resolved.selection)).flatten();
            Ok::<_, DataFusionError>((Arc::new(resolved), portions, summaries.map(Arc::new)))
        };
        let (resolved, portions, summaries) = self.resolved.get_or_try_init(resolving).await?;
        let feed =
            Feed::new(resolved.clone(), spec.read.range, &portions[partition], &self.metrics, partition);
        let mut feed = feed.with_values(spec.needs_values());
        if let Some(plan) = summaries.clone() {
            feed =
                feed.with_summaries(plan, MetricBuilder::new(&self.metrics).counter("summaries", partition));
        }
        Ok(Reader::new(spec, resolved.clone(), batch_size, memory, rows).reading(&spec.read, feed))
    }
}

/// The snapshot that a running statement reads.
pub fn snapshot_of(context: &TaskContext) -> Result<Arc<Snapshot>> {
    let snapshot = context.session_config().get_extension();
    snapshot.ok_or_else(|| internal_datafusion_err!("the session has no snapshot"))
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
        let scan = self.clone();
        let batches = stream::once(async move {
            Ok::<_, DataFusionError>(match scan.first_rows(&context).await? {
                Some(batches) => stream::iter(batches).map(Ok).boxed(),
                None => scan.open(partition, context).await?.into_stream(),
            })
        });
        let batches = batches.try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    /// Only orders of magnitude, so that a join keeps its smaller side in memory and not the samples.
    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = match self.spec.read.shape {
            Shape::Samples => 1 << 30,
            Shape::Summary(Some(_)) | Shape::Steps(_) => 1 << 22,
            Shape::Summary(None) | Shape::Series | Shape::Spans(_) => 1 << 16,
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
            Shape::Steps(buckets) => write!(f, "steps of {} s", buckets.width as f64 / 1000.0)?,
            Shape::Spans(_) if self.pass.is_some() => f.write_str("spans of one pass")?,
            Shape::Spans(_) => f.write_str("spans")?,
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
