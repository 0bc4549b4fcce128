//! Turns a fragment into a stage of one task a node. Task N goes to node N, where the crate's own
//! placement would rotate and defeat the caches.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, DistributedExt, NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse,
    RouteTasksHandler, SessionStateBuilderExt, WorkerChannel, WorkerResolver,
};
use url::Url;

use super::codec::Codec;
use super::shard::ShardExec;

/// A node's URL is only its place here: the channels are already open, with their TLS and credentials.
#[derive(Clone)]
pub struct Placement(pub Arc<[BoxCloneSyncChannel]>);

impl Placement {
    pub async fn plan(
        self,
        session: SessionStateBuilder,
        fragment: ShardExec,
    ) -> Result<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)> {
        let stage = NetworkCoalesceExec::try_new(Arc::new(fragment), self.0.len(), 1)?;
        let state = session
            .with_query_planner(Arc::new(Planned(Arc::new(CoalescePartitionsExec::new(Arc::new(stage))))))
            .with_distributed_planner()
            .with_distributed_user_codec(Codec)
            .with_distributed_worker_resolver(self.clone())
            .with_distributed_channel_resolver(self.clone())
            .with_distributed_route_tasks_handler(self)
            .with_distributed_metrics_collection(false)?
            .build();
        let plan = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        Ok((plan, state.task_ctx()))
    }
}

/// The crate numbers stages only in plans that come from a query planner.
#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait::async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.0.clone())
    }
}

impl WorkerResolver for Placement {
    fn get_urls(&self) -> Result<Vec<Url>> {
        let url =
            |place| Url::parse(&format!("node:{place}")).map_err(|error| exec_datafusion_err!("{error}"));
        (0..self.0.len()).map(url).collect()
    }
}

impl RouteTasksHandler for Placement {
    fn handle(&self, _: RouteTasksEvent) -> Option<Result<RouteTasksEventResponse>> {
        Some(self.get_urls().map(RouteTasksEventResponse::new))
    }
}

#[async_trait::async_trait]
impl ChannelResolver for Placement {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let channel = url.path().parse().ok().and_then(|place: usize| self.0.get(place));
        channel.cloned().map(create_worker_client).ok_or_else(|| exec_datafusion_err!("there is no {url}"))
    }
}
