//! What a scope of teams sees: the series of their workloads, and a node's own series while one of their
//! jobs holds a GPU there.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use foldhash::HashMap;
use luciola_model::{Interval, LabelsRef, METRIC_NAME, Matcher, TimeRange};
use luciola_sql::extension::{OneOf, TeamSources};
use luciola_sql::{SqlError, Uploads};
use luciola_storage::{Claims, Projection, StorageError, Teams, passes_any};
use tokio::sync::Mutex;

use crate::analysis::allocation::{Detail, allocation};
use crate::inventory::{Inventory, Owners};
use crate::mapping::Mapping;
use crate::narrowing::Narrowing;
use crate::reader::Reader;
use crate::spans::{Span, Spans};
use crate::things::Node;

/// A node stays in the scope for this long after a job has left it, which shows why the job ended.
const AFTERMATH: Interval = Interval::MINUTE.times(10);
/// Beside the signals of the views, the metrics that tell of a node itself. Any other series that names a
/// node could still be some team's own.
const NODE_METRICS: [&str; 3] = ["node_", "kube_node_", "DCGM_"];

/// Lives as long as one query.
pub struct TeamScope {
    defaults: Mapping,
    sources: TeamSources,
    /// Guards what has been worked out so far. It is held during that work, so that none is done twice.
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    mapping: Option<Mapping>,
    claims: Vec<(TimeRange, Arc<dyn Claims>)>,
}

struct TeamClaims {
    teams: Vec<String>,
    owners: Owners,
    nodes: HashMap<Node, Spans>,
    signals: Vec<Vec<Matcher>>,
    projection: Projection,
    _memory: MemoryReservation,
}

impl TeamScope {
    pub fn new(defaults: Mapping, sources: TeamSources) -> TeamScope {
        TeamScope { defaults, sources, known: Mutex::default() }
    }

    async fn find(&self, range: TimeRange) -> luciola_sql::Result<Arc<dyn Claims>> {
        let mut known = self.known.lock().await;
        if let Some((_, claims)) = known.claims.iter().find(|known| known.0 == range) {
            return Ok(claims.clone());
        }
        let mapping = match known.mapping.clone() {
            Some(mapping) => mapping,
            None => self.defaults.of_workspace(&Uploads(self.sources.whole.blobs())).await?,
        };
        known.mapping = Some(mapping.clone());
        let claims = Arc::new(self.work_out(mapping, Span::of(range).starting_earlier(AFTERMATH)).await?);
        known.claims.push((range, claims.clone()));
        Ok(claims)
    }

    async fn work_out(&self, mapping: Mapping, span: Span) -> Result<TeamClaims> {
        let TeamSources { teams, whole, pool, threads } = &self.sources;
        let memory = MemoryConsumer::new("a scope of teams").register(pool);
        let reader = Reader {
            mapping: mapping.clone(),
            snapshot: Arc::new(whole.uncounted()),
            memory: Arc::new(memory.new_empty()),
            threads: *threads,
            samples_read: None,
            uses_summaries: false,
        };
        let narrowing =
            Narrowing::of(&reader, span, &[OneOf { label: "team".to_owned(), values: teams.clone() }])
                .await?;
        let mut inventory = Inventory::take(&reader, span, narrowing).await?;
        let cards = allocation(&mut inventory, Detail::Holds).await?;
        let mut nodes = HashMap::<_, Spans>::default();
        for hold in cards.values().flat_map(|card| &card.holds) {
            if hold.job.as_ref().is_some_and(|job| teams.contains(&job.team)) {
                let seen = Span::new(hold.span.start, hold.span.end + AFTERMATH);
                nodes.entry(hold.gpu.node.clone()).or_default().add(&seen.into());
            }
        }
        let owners = Owners::of(inventory, Some(teams)).await?;
        memory.try_grow(owners.memory())?;
        let signals =
            Vec::from_iter(mapping.signals.names().flat_map(|signal| mapping.signals.selectors(signal)));
        let mut labels = owners.labels();
        labels.extend(
            signals.iter().flatten().map(|matcher| matcher.name.clone()).chain([METRIC_NAME.to_owned()]),
        );
        labels.sort_unstable();
        labels.dedup();
        Ok(TeamClaims {
            teams: teams.clone(),
            owners,
            nodes,
            signals,
            projection: Projection::Only(labels),
            _memory: memory,
        })
    }
}

#[async_trait::async_trait]
impl Teams for TeamScope {
    async fn claims(&self, range: TimeRange) -> luciola_storage::Result<Arc<dyn Claims>> {
        self.find(range).await.map_err(|error| match error {
            SqlError::Storage(error) => error,
            other => StorageError::Limit(format!("cannot tell what the token's teams own: {other}")),
        })
    }
}

impl TeamClaims {
    /// When the teams were on the node that a series tells of.
    fn on_node_of(&self, labels: LabelsRef) -> Option<&Spans> {
        let metric = labels.get(METRIC_NAME);
        let spans = self.nodes.get(&self.owners.node_of(labels)?)?;
        (NODE_METRICS.iter().any(|prefix| metric.starts_with(prefix)) || passes_any(&self.signals, labels))
            .then_some(spans)
    }
}

impl Claims for TeamClaims {
    fn projection(&self) -> &Projection {
        &self.projection
    }

    fn times(&self, labels: LabelsRef) -> Vec<TimeRange> {
        let mut spans = vec![];
        for owner in self.owners.of_series(labels) {
            if owner.team.is_some_and(|team| self.teams.contains(&team)) {
                spans.push(owner.span);
            } else if !owner.is_of_workload {
                spans.extend(
                    self.on_node_of(labels)
                        .into_iter()
                        .flat_map(|on_node| Vec::from_iter(on_node.within(owner.span).iter())),
                );
            }
        }
        Spans::from_iter(spans).iter().map(Span::range).collect()
    }
}
