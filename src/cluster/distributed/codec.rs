//! Our own plan nodes on the wire. Only nodes of one version exchange them.

use std::sync::Arc;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use super::shard::{ShardExec, Shards};
use crate::promql::TaskExec;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub struct Codec;

#[derive(Serialize, Deserialize)]
enum Node {
    Shard(Shards),
    Promql(Vec<u8>),
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let node = if let Some(shard) = plan.downcast_ref::<ShardExec>() {
            Node::Shard(shard.shards.clone())
        } else if let Some(task) = plan.downcast_ref::<TaskExec>() {
            Node::Promql(task.encoded.to_vec())
        } else {
            return exec_err!("{} cannot be sent to another node", plan.name());
        };
        bincode::serialize_into(out, &node).map_err(|error| exec_datafusion_err!("{error}"))
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _context: &TaskContext,
        _converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        Ok(match (bincode::deserialize(bytes).map_err(|error| exec_datafusion_err!("{error}"))?, inputs) {
            (Node::Shard(shards), [input]) => Arc::new(ShardExec::new(shards, input.clone())),
            (Node::Promql(task), []) => Arc::new(TaskExec::of_encoded(task.into())),
            _ => return exec_err!("a plan node has the wrong inputs"),
        })
    }
}
