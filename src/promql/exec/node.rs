//! The one kind of `ExecutionPlan` behind every operator, and its shapes: a source, a map over rows,
//! and a gathering that waits for all of its inputs.
//!
//! An operator's closure is boxed at once, and called once a row. The streams and futures around it are
//! then compiled once, and not for each operator.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result as PlanResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::batch::{Reader, SCHEMA};
use super::metrics::NodeMetrics;
use super::{Input, Row, Rows};
use crate::error::Result;

pub type Plan = Arc<dyn ExecutionPlan>;
/// A node's name and details in `EXPLAIN`.
pub type Title = (&'static str, String);

/// Makes one partition's rows.
pub trait Producer: Send + 'static {
    /// Adds rows for a short while, and says whether more may follow.
    fn fill(&mut self, rows: &mut Rows) -> impl Future<Output = Result<bool>> + Send;
}

pub fn source<P: Producer>(
    title: Title,
    partitions: usize,
    open: impl Fn(usize) -> P + Send + Sync + 'static,
) -> Plan {
    let open = Arc::new(open);
    Node::plan(title, vec![], partitions, move |_, partition| {
        let open = open.clone();
        Ok(batches(async move { Ok(open(partition)) }))
    })
}

/// Turns each row into any number of rows. `start` makes each partition its own function.
pub fn map<F>(title: Title, input: Plan, start: impl Fn() -> F + Send + Sync + 'static) -> Plan
where
    F: FnMut(u32, Row, &mut Rows) -> Result<()> + Send + 'static,
{
    let partitions = input.output_partitioning().partition_count();
    Node::plan(title, vec![input], partitions, move |inputs, partition| {
        Ok(mapped(inputs[0].clone(), partition, std::future::ready(Ok(Box::new(start()) as Apply)).boxed()))
    })
}

/// As `map`, once `prepare` has made something of all the rows of `side`.
pub fn probe<P, Preparing>(
    title: Title,
    side: Plan,
    input: Plan,
    prepare: impl Fn(Input) -> Preparing + Send + Sync + 'static,
    apply: impl Fn(&P, u32, Row, &mut Rows) -> Result<()> + Send + Sync + 'static,
) -> Plan
where
    P: Send + Sync + 'static,
    Preparing: Future<Output = Result<P>> + Send + 'static,
{
    let partitions = input.output_partitioning().partition_count();
    let (prepared, apply) = (Once::default(), Arc::new(apply));
    Node::plan(title, vec![side, input], partitions, move |inputs, partition| {
        let preparing = prepared.get(prepare(inputs[0].clone()).boxed());
        let apply = apply.clone();
        let apply = async move {
            let prepared = preparing.await?;
            Ok(Box::new(move |series, row: Row, rows: &mut Rows| apply(&prepared, series, row, rows))
                as Apply)
        };
        Ok(mapped(inputs[1].clone(), partition, apply.boxed()))
    })
}

/// Runs `prepare` on all of its inputs once, then shares out `items` among the partitions.
pub fn gather<P, Preparing>(
    title: Title,
    inputs: Vec<Plan>,
    (items, partitions): (usize, usize),
    prepare: impl Fn(Vec<Input>) -> Preparing + Send + Sync + 'static,
    produce: impl Fn(&P, u32, &mut Rows) -> Result<()> + Send + Sync + 'static,
) -> Plan
where
    P: Send + Sync + 'static,
    Preparing: Future<Output = Result<P>> + Send + 'static,
{
    let partitions = partitions.min(items).max(1);
    let (prepared, produce) = (Once::default(), Arc::new(produce));
    Node::plan(title, inputs, partitions, move |inputs, partition| {
        let preparing = prepared.get(prepare(inputs).boxed());
        let produce = produce.clone();
        let items = items * partition / partitions..items * (partition + 1) / partitions;
        let produce = async move {
            let prepared = preparing.await?;
            Ok(Box::new(move |item, rows: &mut Rows| produce(&prepared, item, rows)) as Produce)
        };
        Ok(produced(items, produce.boxed()))
    })
}

/// What the first partition to start computes for all.
#[derive(Default)]
struct Once(Arc<OnceCell<Result<Shared>>>);

type Shared = Arc<dyn Any + Send + Sync>;

impl Once {
    fn get<P: Send + Sync + 'static>(
        &self,
        work: BoxFuture<'static, Result<P>>,
    ) -> impl Future<Output = Result<Arc<P>>> + use<P> {
        let shared = self.get_any(work.map(|made| Ok(Arc::new(made?) as Shared)).boxed());
        shared.map(|shared| Ok(shared?.downcast().expect("a node prepares one type")))
    }

    fn get_any(&self, work: BoxFuture<'static, Result<Shared>>) -> BoxFuture<'static, Result<Shared>> {
        let cell = self.0.clone();
        async move { cell.get_or_init(|| work).await.clone() }.boxed()
    }
}

type Apply = Box<dyn FnMut(u32, Row, &mut Rows) -> Result<()> + Send>;

fn mapped(
    input: Input,
    partition: usize,
    apply: BoxFuture<'static, Result<Apply>>,
) -> SendableRecordBatchStream {
    batches(async move {
        let apply = apply.await?;
        Ok(Mapper { input: input.plan.execute(partition, input.task)?, reader: None, apply })
    })
}

struct Mapper {
    input: SendableRecordBatchStream,
    reader: Option<Reader>,
    apply: Apply,
}

impl Producer for Mapper {
    async fn fill(&mut self, rows: &mut Rows) -> Result<bool> {
        if self.reader.is_none() {
            self.reader = self.input.try_next().await?.as_ref().map(Reader::new);
        }
        let Some(reader) = &mut self.reader else { return Ok(false) };
        while let Some((series, row)) = reader.next()? {
            (self.apply)(series, row, rows)?;
            if rows.is_full() {
                tokio::task::consume_budget().await;
                return Ok(true);
            }
        }
        self.reader = None;
        Ok(true)
    }
}

type Produce = Box<dyn Fn(u32, &mut Rows) -> Result<()> + Send>;

fn produced(items: Range<usize>, produce: BoxFuture<'static, Result<Produce>>) -> SendableRecordBatchStream {
    batches(async move { Ok(Items { items, produce: produce.await? }) })
}

struct Items {
    items: Range<usize>,
    produce: Produce,
}

impl Producer for Items {
    async fn fill(&mut self, rows: &mut Rows) -> Result<bool> {
        for item in self.items.by_ref() {
            (self.produce)(item as u32, rows)?;
            if rows.is_full() {
                tokio::task::yield_now().await;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn batches(
    opening: impl Future<Output = Result<impl Producer>> + Send + 'static,
) -> SendableRecordBatchStream {
    async fn next<P: Producer>(
        (mut producer, mut more): (P, bool),
    ) -> PlanResult<Option<(RecordBatch, (P, bool))>> {
        let mut rows = Rows::default();
        while more && rows.is_empty() {
            more = producer.fill(&mut rows).await?;
        }
        Ok(if rows.is_empty() { None } else { Some((rows.finish()?, (producer, more))) })
    }
    let opened = async { Ok::<_, DataFusionError>(stream::try_unfold((opening.await?, true), next)) };
    Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), stream::once(opened).try_flatten()))
}

type Open = dyn Fn(Vec<Input>, usize) -> Result<SendableRecordBatchStream> + Send + Sync;

#[derive(Clone)]
struct Node {
    title: Title,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    open: Arc<Open>,
    metrics: NodeMetrics,
}

impl Node {
    fn plan(
        title: Title,
        inputs: Vec<Plan>,
        partitions: usize,
        open: impl Fn(Vec<Input>, usize) -> Result<SendableRecordBatchStream> + Send + Sync + 'static,
    ) -> Plan {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(SCHEMA.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Arc::new(Node {
            title,
            inputs,
            properties: Arc::new(properties),
            open: Arc::new(open),
            metrics: NodeMetrics::new(),
        })
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let partitions = self.properties.partitioning.partition_count();
        write!(f, "{}: {}, partitions={partitions}", self.title.0, self.title.1)
    }
}

impl DisplayAs for Node {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for Node {
    fn name(&self) -> &str {
        self.title.0
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> PlanResult<TreeNodeRecursion>,
    ) -> PlanResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Node>, inputs: Vec<Plan>) -> PlanResult<Plan> {
        Ok(Arc::new(Node { inputs, ..Node::clone(&self) }))
    }

    fn execute(&self, partition: usize, task: Arc<TaskContext>) -> PlanResult<SendableRecordBatchStream> {
        let inputs = self.inputs.iter().map(|plan| Input {
            plan: plan.clone(),
            task: task.clone(),
            busy: self.metrics.busy.clone(),
        });
        Ok(self.metrics.watch((self.open)(inputs.collect(), partition)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.set.clone_inner())
    }
}
