//! Tells from a series' labels which GPU, node, team and training job it belongs to.

use std::collections::BTreeMap;

use datafusion::error::Result;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::model::{Labels, LabelsBuilder, TimeRange};
use crate::sql::error::external;
use crate::sql::scan::Selector;
use crate::storage::{Projection, Snapshot, Streams};

/// `pod` is given only for what is not a GPU, so that a GPU's spans outlast the pods of one job.
pub const COLUMNS: [&str; 7] = ["node", "gpu", "gpu_index", "model", "team", "training_job", "pod"];
const FIXED: [&str; 7] =
    ["cluster", "job", "instance", "namespace", "pod", "exported_namespace", "exported_pod"];
/// What operators put between a job's name and a pod's rank.
const POD_ROLES: [&str; 9] =
    ["worker", "workers", "master", "launcher", "chief", "ps", "head", "rank", "node"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// For each role, the labels that may play it, the most wanted first.
    pub roles: BTreeMap<String, Vec<String>>,
    pub pod_labels: Vec<Selector>,
}

/// A label set taken apart once.
struct Pairs<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Pairs<'a> {
    fn new(labels: &'a Labels) -> Pairs<'a> {
        Pairs(labels.iter().collect())
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|pair| pair.0 == name).map(|pair| pair.1)
    }

    /// The scrape job that it came from.
    fn source(&self) -> [Option<&'a str>; 2] {
        [self.get("cluster"), self.get("job")]
    }
}

/// Cluster, namespace and name.
type Pod<'a> = (Option<&'a str>, Option<&'a str>, &'a str);

impl Identity {
    /// All the labels that it looks at.
    pub fn labels(&self) -> Vec<String> {
        self.roles.values().flatten().cloned().chain(FIXED.map(String::from)).collect()
    }

    fn role(&self, role: &str) -> &[String] {
        self.roles.get(role).map_or(&[], Vec::as_slice)
    }

    /// Each series' values of `COLUMNS`, as labels.
    pub async fn of(&self, series: &[Labels], snapshot: &Snapshot, range: TimeRange) -> Result<Vec<Labels>> {
        let series = Vec::from_iter(series.iter().map(Pairs::new));
        let pods = self.pods(&series);
        let mut described = vec![];
        if pods.iter().any(Option::is_some) && !self.pod_labels.is_empty() {
            let selectors = self.pod_labels.iter().map(Selector::compile).collect::<Result<Vec<_>>>()?;
            let wanted = Projection::Only(self.labels());
            described =
                snapshot.select(&selectors, range, Streams::Samples, &wanted).await.map_err(external)?.0;
            // Where a pod's labels changed, the choice must not depend on the order of the files.
            described.sort_unstable_by(|a, b| a.view().encoded().cmp(b.view().encoded()));
        }
        let described = Vec::from_iter(described.iter().map(Pairs::new));
        let descriptions = self.pods(&described).into_iter().zip(&described);
        let descriptions = HashMap::from_iter(descriptions.filter_map(|(pod, labels)| Some((pod?, labels))));
        let mut builder = LabelsBuilder::default();
        let identify = |(own, pod): (&Pairs, Option<Pod>)| {
            self.identify(own, pod, pod.and_then(|pod| descriptions.get(&pod).copied()), &mut builder)
        };
        Ok(series.iter().zip(pods).map(identify).collect())
    }

    /// The workload's pod of each series. Where a source has `exported_pod` at all, its `pod` names the
    /// exporter, also on the series that lack the former.
    fn pods<'a>(&self, series: &[Pairs<'a>]) -> Vec<Option<Pod<'a>>> {
        let exporting = series.iter().filter(|own| own.get("exported_pod").is_some());
        let (exporting, exporters) =
            (HashSet::from_iter(exporting.map(Pairs::source)), self.role("exporter_pod"));
        let pod = |own: &Pairs<'a>| match exporting.contains(&own.source()) {
            true => Some((
                own.get("cluster"),
                own.get("exported_namespace").or(own.get("namespace")),
                own.get("exported_pod")?,
            )),
            false => {
                let name = own.get("pod").filter(|name| !exporters.iter().any(|part| name.contains(part)))?;
                Some((own.get("cluster"), own.get("namespace"), name))
            }
        };
        series.iter().map(pod).collect()
    }

    fn identify(
        &self,
        own: &Pairs,
        pod: Option<Pod>,
        described: Option<&Pairs>,
        builder: &mut LabelsBuilder,
    ) -> Labels {
        let first = |role| self.role(role).iter().find_map(|name| own.get(name));
        let of_workload = |role| {
            self.role(role).iter().find_map(|name| match name.as_str() {
                "namespace" => pod?.1,
                "pod" => Some(without_rank(pod?.2)),
                name => own.get(name).or_else(|| described?.get(name)),
            })
        };
        let node = first("node").or(own.get("instance").map(without_port)).unwrap_or_default();
        let index = first("gpu_index");
        let device = first("gpu").map(str::to_owned).or(index.map(|index| format!("{node}/{index}")));
        let gpu = device
            .map(|device| first("mig_instance").map_or(device.clone(), |part| format!("{device}/{part}")));
        let job = of_workload("training_job");
        let team = job.map(|_| of_workload("team").unwrap_or("unknown"));
        let labels = [
            ("gpu", gpu.as_deref()),
            ("gpu_index", index),
            ("model", first("model")),
            ("node", Some(node)),
            ("pod", pod.filter(|_| gpu.is_none()).map(|pod| pod.2)),
            ("team", team),
            ("training_job", job),
        ];
        builder.build(labels.map(|(name, value)| (name, value.unwrap_or_default()))).to_labels()
    }
}

fn without_port(address: &str) -> &str {
    address.rsplit_once(':').filter(|parts| parts.1.parse::<u16>().is_ok()).map_or(address, |parts| parts.0)
}

/// `llm-3` and `llm-worker-3` are both of the job `llm`.
fn without_rank(pod: &str) -> &str {
    let strip = |name, is_suffix: fn(&str) -> bool| {
        str::rsplit_once(name, '-')
            .filter(|parts| !parts.0.is_empty() && is_suffix(parts.1))
            .map_or(name, |parts| parts.0)
    };
    strip(strip(pod, |last| last.parse::<u32>().is_ok()), |last| POD_ROLES.contains(&last))
}
