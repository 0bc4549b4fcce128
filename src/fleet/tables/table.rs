//! Makes a table of a function that works out rows. The function is told of the statement's filters, to spare
//! itself work, and DataFusion applies them to its rows again.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt, stream};
use luciola_sql::extension::{self, NoSummaries, OneOf, snapshot_of};

use super::Input;
use super::rows::{Column, Kind, Rows, field};
use crate::analysis::allocation::{Allocation, Detail, allocation};
use crate::inventory::Inventory;
use crate::mapping::Mapping;
use crate::narrowing::Narrowing;
use crate::reader::Reader;
use crate::spans::Span;

type Answer = Arc<dyn Fn(Request) -> BoxFuture<'static, Result<Rows>> + Send + Sync>;

/// A call of a table function, with its arguments read.
pub struct Question {
    columns: Vec<Column>,
    inputs: Vec<Input>,
    answer: Answer,
}

pub struct Request {
    pub reader: Reader,
    filters: Vec<OneOf>,
    may_summarise: bool,
    pub rows: Rows,
}

impl Question {
    pub fn new<F>(columns: &[&[Column]], answer: impl Fn(Request) -> F + Send + Sync + 'static) -> Question
    where
        F: Future<Output = Result<Rows>> + Send + 'static,
    {
        Question {
            columns: columns.concat(),
            inputs: vec![],
            answer: Arc::new(move |request| answer(request).boxed()),
        }
    }

    /// The statement fails if `span` lacks one of `needed`, and gets a warning for each of `wanted`.
    pub fn reading(mut self, span: Span, needed: &[&str], wanted: &[&str]) -> Question {
        let all =
            needed.iter().map(|signal| (signal, false)).chain(wanted.iter().map(|signal| (signal, true)));
        self.inputs.extend(all.map(|(&signal, is_optional)| Input {
            signal: signal.to_owned(),
            span,
            is_optional,
        }));
        self
    }

    pub(super) fn into_table(self, mapping: &Mapping) -> (Arc<dyn TableProvider>, Vec<Input>) {
        let Question { columns, inputs, answer } = self;
        let table =
            Table { schema: schema_of(&columns), columns, answer, mapping: mapping.clone(), filters: vec![] };
        (Arc::new(table), inputs)
    }
}

impl Request {
    /// Whether a row with this text in this column could pass the filters.
    pub fn admits(&self, column: &str, text: &str) -> bool {
        self.filters
            .iter()
            .all(|filter| filter.label != column || filter.values.iter().any(|value| value == text))
    }

    pub async fn narrowing(&self, span: Span) -> Result<Narrowing> {
        Narrowing::of(&self.reader, span, &self.filters).await
    }

    pub async fn inventory(&self, span: Span) -> Result<Inventory> {
        Inventory::take(&self.reader, span, self.narrowing(span).await?).await
    }

    /// For a view that needs no more than who held each GPU, and when.
    pub async fn holds(&self, span: Span) -> Result<Allocation> {
        let reader = Reader { uses_summaries: self.may_summarise, ..self.reader.clone() };
        allocation(&mut Inventory::take(&reader, span, self.narrowing(span).await?).await?, Detail::Holds)
            .await
    }

    /// As `inventory`, with all the GPUs of each job that a row can be of. A GPU is judged against those.
    pub async fn inventory_of_jobs(&self, span: Span) -> Result<Inventory> {
        let (of_jobs, of_places): (Vec<_>, Vec<_>) = self
            .filters
            .iter()
            .cloned()
            .partition(|filter| ["training_job", "team"].contains(&filter.label.as_str()));
        let mut narrowing = Narrowing::of(&self.reader, span, &of_jobs).await?;
        if narrowing.is_whole_fleet() {
            let mut places =
                Inventory::take(&self.reader, span, Narrowing::of(&self.reader, span, &of_places).await?)
                    .await?;
            if places.narrowing.is_whole_fleet() {
                return Ok(places);
            }
            let mut values = vec![];
            for signal in ["utilisation", "clock"] {
                values.extend(
                    places
                        .signal(signal)
                        .await?
                        .tracks
                        .iter()
                        .flat_map(|t| &t.job)
                        .map(|job| job.name.clone()),
                );
            }
            values.sort_unstable();
            values.dedup();
            let jobs =
                Narrowing::of(&self.reader, span, &[OneOf { label: "training_job".to_owned(), values }])
                    .await?;
            narrowing = jobs.with_nodes_of(places.narrowing);
        }
        Inventory::take(&self.reader, span, narrowing).await
    }
}

#[derive(Clone)]
struct Table {
    schema: SchemaRef,
    columns: Vec<Column>,
    answer: Answer,
    mapping: Mapping,
    filters: Vec<OneOf>,
}

fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(columns.iter().copied().map(field))))
}

impl Table {
    fn read_filter(&self, filter: &Expr) -> Option<OneOf> {
        let texts = self.columns.iter().filter(|column| column.1 == Kind::Text);
        let labels = texts.map(|column| (column.0.to_owned(), extension::Column::Label(column.0.to_owned())));
        OneOf::read(filter, &Vec::from_iter(labels))
    }

    fn plan(&self, projection: Option<&Vec<usize>>, filters: &[Expr]) -> Result<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.map_or(self.columns.clone(), |kept| kept.iter().map(|&n| self.columns[n]).collect());
        let filters = filters.iter().filter_map(|filter| self.read_filter(filter)).collect();
        let table = Table { schema: schema_of(&columns), columns, filters, ..self.clone() };
        let plan =
            StreamingTableExec::try_new(table.schema.clone(), vec![Arc::new(table)], None, [], false, None);
        Ok(Arc::new(plan?))
    }
}

impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.read_filter(filter) {
            Some(_) => TableProviderFilterPushDown::Inexact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    /// Not `async`, to keep the build quick: see `Opaque`.
    fn scan<'table: 'call, 'session: 'call, 'projection: 'call, 'filters: 'call, 'call>(
        &'table self,
        _: &'session dyn Session,
        projection: Option<&'projection Vec<usize>>,
        filters: &'filters [Expr],
        _: Option<usize>,
    ) -> BoxFuture<'call, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(std::future::ready(self.plan(projection, filters)))
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Table { schema, columns, answer, mapping, filters } = self.clone();
        let batches = async move {
            let memory = MemoryConsumer::new("the fleet's view").register(context.memory_pool());
            let (config, for_rows) = (context.session_config(), Arc::new(memory.new_empty()));
            let reader = Reader {
                mapping,
                snapshot: snapshot_of(&context)?,
                memory: Arc::new(memory),
                threads: config.target_partitions(),
                samples_read: config.get_extension(),
                uses_summaries: false,
            };
            let may_summarise = config.get_extension::<NoSummaries>().is_none();
            let rows = Rows::new(schema, &columns, for_rows.clone());
            let batches = answer(Request { reader, filters, may_summarise, rows }).await?.finish()?;
            Ok::<_, DataFusionError>(stream::iter(batches.into_iter().map(move |batch| {
                for_rows.shrink(batch.get_array_memory_size());
                Ok(batch)
            })))
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::once(batches).try_flatten()))
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table function of the fleet")
    }
}
