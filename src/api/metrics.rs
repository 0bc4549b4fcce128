//! The server's own metrics.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::App;
use super::error::{ApiError, Result};
use super::scope::Scope;
use crate::ingest::Written;
use crate::model::Timestamp;
use crate::storage::Usage;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    started: Timestamp,
    requests: Family<Reply, Counter>,
    durations: Family<Route, Histogram, fn() -> Histogram>,
    in_flight: Gauge,
    samples: Counter,
    histograms: Counter,
    exemplars: Counter,
    refused: Counter,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Route {
    route: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Reply {
    route: String,
    code: u16,
}

impl Metrics {
    pub fn new() -> Metrics {
        Metrics {
            started: Timestamp::now(),
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 9))),
            in_flight: Gauge::default(),
            samples: Counter::default(),
            histograms: Counter::default(),
            exemplars: Counter::default(),
            refused: Counter::default(),
        }
    }

    pub fn count_write(&self, written: Written, refused: u64) {
        self.samples.inc_by(written.samples);
        self.histograms.inc_by(written.histograms);
        self.exemplars.inc_by(written.exemplars);
        self.refused.inc_by(refused);
    }

    fn register(&self, registry: &mut Registry) {
        registry.register(
            "build",
            "The running version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        registry.register("http_requests", "Requests answered; 499 if abandoned", self.requests.clone());
        registry.register(
            "http_request_duration_seconds",
            "Time until a reply began",
            self.durations.clone(),
        );
        registry.register("http_requests_in_flight", "Requests not yet answered", self.in_flight.clone());
        registry.register("written_samples", "Float samples acknowledged", self.samples.clone());
        registry.register("written_histograms", "Native histograms acknowledged", self.histograms.clone());
        registry.register("written_exemplars", "Exemplars acknowledged", self.exemplars.clone());
        registry.register("refused_samples", "Samples left out of a write as invalid", self.refused.clone());
    }
}

/// Counts a request when it is dropped, which also happens if its client hangs up.
struct Pending<'a> {
    metrics: &'a Metrics,
    route: String,
    code: u16,
    since: Instant,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let route = std::mem::take(&mut self.route);
        let seconds = self.since.elapsed().as_secs_f64();
        self.metrics.durations.get_or_create(&Route { route: route.clone() }).observe(seconds);
        self.metrics.requests.get_or_create(&Reply { route, code: self.code }).inc();
        self.metrics.in_flight.dec();
    }
}

pub async fn track(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    const CLIENT_HUNG_UP: u16 = 499;
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    app.metrics.in_flight.inc();
    let mut pending = Pending { metrics: &app.metrics, route, code: CLIENT_HUNG_UP, since: Instant::now() };
    let response = next.run(request).await;
    pending.code = response.status().as_u16();
    response
}

pub async fn expose(State(app): State<Arc<App>>, Scope(workspace): Scope) -> Result<Response> {
    let mut registry = Registry::default();
    register_process(&mut registry, app.metrics.started);
    let ours = registry.sub_registry_with_prefix("luciola");
    app.metrics.register(ours);
    register_usage(ours, &workspace.usage());
    gauge(ours, "memory_budget_bytes", "The value of --memory", app.memory as u64);
    gauge(ours, "query_memory_bytes", "Memory reserved by queries", app.engine.memory_in_use() as u64);
    let mut page = String::new();
    text::encode(&mut page, &registry).map_err(|error: fmt::Error| ApiError::Internal(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page).into_response())
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: u64) {
    registry.register(name, help, ConstGauge::new(value as i64));
}

fn register_usage(registry: &mut Registry, usage: &Usage) {
    gauge(registry, "head_series", "Series held in memory", usage.head_series);
    gauge(registry, "head_samples", "Samples not yet flushed", usage.head_samples);
    gauge(registry, "head_bytes", "Memory held by the head", usage.head_bytes);
    gauge(registry, "stored_parts", "Live parts in the catalog", usage.parts);
    gauge(registry, "stored_samples", "Samples in Parquet files", usage.stored_samples);
    gauge(registry, "stored_bytes", "Size of the live Parquet files", usage.stored_bytes);
    gauge(registry, "index_cache_bytes", "Memory held by cached indexes", usage.index_cache_bytes);
    for (name, help, count) in [
        ("log_syncs", "Syncs of the write-ahead log", usage.log_syncs),
        ("flushes", "Flushes of the head", usage.flushes),
        ("compactions", "Compactions finished", usage.compactions),
        (
            "maintenance_failures",
            "Background flushes and compactions that failed",
            usage.maintenance_failures,
        ),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
}

/// Under the names that every Prometheus client uses. Without Linux's /proc, only the start time.
fn register_process(registry: &mut Registry, started: Timestamp) {
    registry.register(
        "process_start_time_seconds",
        "Start time since 1970",
        ConstGauge::new(started.seconds()),
    );
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    if let Some(seconds) = cpu_seconds(&read("/proc/self/stat")) {
        registry.register("process_cpu_seconds", "User and system CPU time", ConstCounter::new(seconds));
    }
    if let Some(bytes) = resident_bytes(&read("/proc/self/status")) {
        gauge(registry, "process_resident_memory_bytes", "Resident memory", bytes);
    }
}

fn cpu_seconds(stat: &str) -> Option<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    const FIELDS_BETWEEN_NAME_AND_USER_TIME: usize = 11;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(FIELDS_BETWEEN_NAME_AND_USER_TIME);
    let (user, system): (f64, f64) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    Some((user + system) / TICKS_PER_SECOND)
}

fn resident_bytes(status: &str) -> Option<u64> {
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proc_files_are_read() {
        assert_eq!(cpu_seconds("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 5 5 20 0"), Some(1.5));
        assert_eq!(resident_bytes("VmHWM:\t 9 kB\nVmRSS:\t    2 kB\n"), Some(2048));
    }
}
