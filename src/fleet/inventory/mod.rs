//! What a fleet had during some time: tells from each series' labels which GPU, node, job and team it is of.

mod devices;
mod owners;
pub mod pod_names;
mod pods;
mod precedence;
mod signal;
mod workloads;

use std::sync::Arc;

use datafusion::error::Result;
use foldhash::HashMap;
use luciola_model::{Labels, LabelsBuilder, Matcher};
use luciola_sql::extension::{LOOKBACK, Piece};
use xxhash_rust::xxh3::xxh3_128;

use self::devices::{Device, Devices, Sighting};
pub use self::owners::{Owner, Owners};
pub use self::signal::{Signal, Track};
pub use self::workloads::BY_POD_NAME;
use self::workloads::{Workload, Workloads};
use crate::mapping::{Role, has_alternatives};
use crate::narrowing::Narrowing;
use crate::reader::{Reader, Selected};
use crate::spans::Span;
use crate::things::Gpu;

/// About what a GPU, or a pod with its job, takes in memory beside its labels.
const BYTES_PER_IDENTITY: usize = 1000;
/// The label that names a network adapter.
const PORT: &str = "device";

pub struct Inventory {
    pub reader: Reader,
    pub span: Span,
    pub narrowing: Narrowing,
    devices: Devices,
    workloads: Workloads,
    /// By a hash of the labels that they were told from. Most signals have the same.
    known_devices: HashMap<u128, Arc<Device>>,
    known_workloads: HashMap<u128, Workload>,
    utilisation: Option<Arc<Signal>>,
}

impl Inventory {
    pub async fn take(reader: &Reader, span: Span, narrowing: Narrowing) -> Result<Inventory> {
        let mut inventory = Inventory {
            reader: reader.clone(),
            span,
            narrowing,
            devices: Devices::default(),
            workloads: Workloads::default(),
            known_devices: HashMap::default(),
            known_workloads: HashMap::default(),
            utilisation: None,
        };
        // It says which GPUs there are, and other signals are matched to those.
        inventory.utilisation = Some(inventory.signal("utilisation").await?);
        Ok(inventory)
    }

    /// For each scrape job that names pods, the label that it names the workload's with.
    pub fn pod_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.workloads.pod_labels()
    }

    pub async fn signal(&mut self, name: &str) -> Result<Arc<Signal>> {
        let narrowing = self.narrowing.clone();
        self.signal_of(name, &narrowing).await
    }

    /// As `signal`, where only the nodes of these GPUs matter.
    pub async fn signal_on(
        &mut self,
        name: &str,
        gpus: impl IntoIterator<Item = &Gpu>,
    ) -> Result<Arc<Signal>> {
        let narrowing = self.narrowing_to(gpus);
        self.signal_of(name, &narrowing).await
    }

    pub fn narrowing_to<'a>(&self, gpus: impl IntoIterator<Item = &'a Gpu>) -> Narrowing {
        Narrowing::to(&self.reader.mapping.roles, gpus.into_iter().map(|gpu| &gpu.labels))
    }

    /// As `signal`, for the series that pass another narrowing than the inventory's.
    pub async fn signal_of(&mut self, name: &str, narrowing: &Narrowing) -> Result<Arc<Signal>> {
        if let Some(utilisation) = self.utilisation.clone().filter(|_| name == "utilisation") {
            return Ok(utilisation);
        }
        let (reader, mapping) = (&self.reader.clone(), self.reader.mapping.clone());
        let sources = mapping.signals.sources(name);
        // NCCL numbers GPUs in its own way, so its series count as their node's.
        let is_of_node = name.starts_with("collective_");
        let mut names =
            mapping.roles.labels(|role| !(is_of_node && (Role::Gpu..=Role::Model).contains(&role)));
        names.extend(name.starts_with("link_").then(|| PORT.to_owned()));
        names.extend(sources.iter().flat_map(|source| &source.matchers).map(|matcher| matcher.name.clone()));
        let (selected, series) = narrowing.select(reader, name, self.span, names).await?;

        let source_of = |labels: &Labels| {
            let passes = |matcher: &Matcher| matcher.matches(labels.get(&matcher.name));
            sources.iter().position(|source| source.matchers.iter().all(passes)).unwrap_or(0)
        };
        let keys = self.identify(&selected, &series).await?;
        let ranked =
            series.iter().zip(&keys).map(|(labels, key)| (source_of(labels), key.0 ^ key.1.rotate_left(1)));
        let ranked = Vec::from_iter(ranked);
        let has_alternatives = has_alternatives(name);
        let repeats =
            if has_alternatives { precedence::repeats(&selected, &ranked) } else { Default::default() };

        let mut tracks = Vec::with_capacity(series.len() - repeats.len());
        for ((number, key), (source, order)) in
            (0..).zip(keys).zip(ranked).filter(|one| !repeats.contains(&one.0.0))
        {
            let (device, Workload { pod, jobs }) =
                (&self.known_devices[&key.0], &self.known_workloads[&key.1]);
            let reach = if jobs.len() > 1 { reach(&selected, number) } else { Span::ALL };
            tracks.extend(jobs.iter().filter(|(span, _)| span.overlaps(reach)).map(|(span, job)| Track {
                piece: Piece { series: number, window: span.range(), scale: sources[source].scale },
                source,
                order: order as u64,
                device: device.clone(),
                job: job.clone(),
                pod: pod.clone(),
                port: Some(series[number as usize].get(PORT)).filter(|port| !port.is_empty()).map(Arc::from),
            }));
        }
        // The labels were most of what the selection took.
        drop(series);
        selected.memory.try_resize(selected.selection.memory() + tracks.capacity() * size_of::<Track>())?;
        if has_alternatives {
            tracks = precedence::first_selector_wins(reader, &selected, tracks).await?;
        }
        if name == "utilisation" {
            tracks = precedence::instances_win(reader, &selected, tracks).await?;
        }
        Ok(Arc::new(Signal::new(name, reader.clone(), selected, tracks)))
    }

    /// Returns the keys of each series' device and workload, and makes those known.
    async fn identify(&mut self, selected: &Selected, series: &[Labels]) -> Result<Vec<(u128, u128)>> {
        let roles = self.reader.mapping.roles.clone();
        let (mut new_devices, mut new_workloads) = (HashMap::<_, Sighting>::default(), HashMap::default());
        let (mut keys, mut builder) = (Vec::with_capacity(series.len()), LabelsBuilder::default());
        let (mut of_device, mut of_workload, mut kinds) = (vec![], vec![], Vec::<(&str, bool, bool)>::new());
        for (number, labels) in (0..).zip(series) {
            tokio::task::consume_budget().await;
            of_device.clear();
            of_workload.clear();
            for (place, label) in labels.view().split().enumerate() {
                // Neighbours mostly have the same names, which spares looking up their roles.
                if kinds.get(place).is_none_or(|kind| kind.0 != label.name()) {
                    let plays =
                        |test: fn(Role) -> bool| roles.of_label(label.name()).iter().any(|one| test(one.0));
                    kinds.truncate(place);
                    kinds.push((label.name(), plays(Role::is_of_device), plays(Role::is_of_workload)));
                }
                of_device.extend(kinds[place].1.then_some(label));
                of_workload.extend(kinds[place].2.then_some(label));
            }
            let device = builder.join(of_device.iter().copied());
            let device_key = xxh3_128(device.encoded());
            if !self.known_devices.contains_key(&device_key) {
                let new = || Sighting { labels: device.to_labels(), series: vec![] };
                new_devices.entry(device_key).or_insert_with(new).series.push(number);
            }
            let workload = builder.join(of_workload.iter().copied());
            let workload_key = xxh3_128(workload.encoded());
            if !self.known_workloads.contains_key(&workload_key) {
                new_workloads.entry(workload_key).or_insert_with(|| workload.to_labels());
            }
            keys.push((device_key, workload_key));
        }
        self.reader.memory.try_grow((new_devices.len() + new_workloads.len()) * BYTES_PER_IDENTITY)?;

        // Sorted, so that nothing depends on the order of the files or of a hash table.
        let mut new_devices = Vec::from_iter(new_devices);
        new_devices.sort_unstable_by(|a, b| a.1.labels.view().encoded().cmp(b.1.labels.view().encoded()));
        let (device_keys, sightings): (Vec<_>, Vec<_>) = new_devices.into_iter().unzip();
        let devices = self.devices.identify(&self.reader, selected, &sightings).await?;
        self.known_devices.extend(device_keys.into_iter().zip(devices.into_iter().map(Arc::new)));
        if !new_workloads.is_empty() {
            let mut new_workloads = Vec::from_iter(new_workloads);
            new_workloads.sort_unstable_by_key(|one| one.0);
            let (workload_keys, labels): (Vec<_>, Vec<_>) = new_workloads.into_iter().unzip();
            let workloads = self.workloads.identify(&self.reader, self.span, &labels).await?;
            self.known_workloads.extend(workload_keys.into_iter().zip(workloads));
        }
        Ok(keys)
    }
}

/// The times at which any of a series' samples can stand.
fn reach(selected: &Selected, series: u32) -> Span {
    let samples = Span::of(selected.selection.outline(series).0);
    Span::new(samples.start, samples.end + LOOKBACK)
}
