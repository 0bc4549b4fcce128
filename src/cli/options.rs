//! The server's flags, and what they mean for the store and the engine.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use clap::builder::BoolishValueParser;

use super::machine;
use crate::model::Interval;
use crate::model::text::parse_duration;
use crate::promql::EngineOptions;
use crate::storage::StoreOptions;

const MIN_MEMORY: usize = 64 << 20;
const MEMORY_WHERE_UNKNOWN: usize = 2 << 30;

#[derive(Args)]
pub struct Serve {
    /// The folder that holds the data; created if missing
    #[arg(long, env = "LUCIOLA_DATA", value_name = "DIR", default_value = "./data", value_parser = folder)]
    pub data: PathBuf,
    #[command(flatten)]
    pub server: ServerOptions,
}

#[derive(Args)]
pub struct ServerOptions {
    /// Where to serve HTTP; port 0 takes any free port
    #[arg(long, env = "LUCIOLA_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9090")]
    #[arg(value_parser = address)]
    listen: SocketAddr,
    /// Allow --listen beyond loopback, where anyone who can connect may read, write and delete
    #[arg(long, env = "LUCIOLA_ALLOW_REMOTE_WITHOUT_CREDENTIALS", value_parser = BoolishValueParser::new())]
    allow_remote_without_credentials: bool,
    /// The memory budget, such as 8GiB [default: half of the machine's or the cgroup's]
    #[arg(long, env = "LUCIOLA_MEMORY", value_name = "SIZE", value_parser = memory)]
    memory: Option<usize>,
    /// How long to keep samples, such as 90d [default: for ever]
    #[arg(long, env = "LUCIOLA_RETENTION", value_name = "DURATION", value_parser = duration)]
    retention: Option<Interval>,
    /// Turn on PromQL features under Prometheus' names, such as promql-experimental-functions
    #[arg(long, env = "LUCIOLA_ENABLE_FEATURE", value_name = "NAME", value_delimiter = ',')]
    enable_feature: Vec<String>,
    /// The label whose value names a folder of files [default: job]
    #[arg(long, env = "LUCIOLA_PARTITION_LABEL", value_name = "LABEL")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    partition_label: Option<String>,
    /// The longest that a query may run
    #[arg(long, env = "LUCIOLA_QUERY_TIMEOUT", value_name = "DURATION", default_value = "2m")]
    #[arg(value_parser = duration)]
    query_timeout: Interval,
    /// Refuse new series while this many are active [default: 50000000]
    #[arg(long, env = "LUCIOLA_MAX_ACTIVE_SERIES", value_name = "COUNT")]
    max_active_series: Option<std::num::NonZeroUsize>,
    /// Flush samples to Parquet when they take this much memory [default: a share of --memory]
    #[arg(long, env = "LUCIOLA_FLUSH_SIZE", value_name = "SIZE", value_parser = size)]
    flush_size: Option<usize>,

    #[arg(long, env = "LUCIOLA_FLIGHT_LISTEN", hide = true)]
    flight_listen: Option<String>,
    #[arg(long, env = "LUCIOLA_CONFIG", hide = true)]
    config: Option<String>,
    #[arg(long, env = "LUCIOLA_ADVERTISE", hide = true)]
    advertise: Option<String>,
    #[arg(long, env = "LUCIOLA_SCRAPE_CONFIG", hide = true)]
    scrape_config: Option<String>,
    #[arg(long, env = "LUCIOLA_RULES", hide = true, num_args = 1..)]
    rules: Vec<String>,
    #[arg(long, env = "LUCIOLA_ALERTMANAGER", hide = true, num_args = 1..)]
    alertmanager: Vec<String>,
}

/// The flags, checked against one another and with the defaults filled in.
pub struct Settings {
    pub listen: SocketAddr,
    pub store: StoreOptions,
    pub engine: EngineOptions,
}

impl ServerOptions {
    pub fn settings(self, folder: PathBuf) -> Result<Settings> {
        self.refuse_what_is_not_built()?;
        if !self.listen.ip().to_canonical().is_loopback() && !self.allow_remote_without_credentials {
            bail!(
                "{} is not a loopback address, and this version checks no credentials: anyone who can connect \
                 could read, write and delete. To accept that, add --allow-remote-without-credentials",
                self.listen
            );
        }
        let half_the_machine = || machine::memory().map_or(MEMORY_WHERE_UNKNOWN, |bytes| bytes / 2);
        let memory = self.memory.unwrap_or_else(half_the_machine);
        let timeout = Duration::from_millis(self.query_timeout.0 as u64);
        let mut engine = EngineOptions { memory, timeout, ..EngineOptions::default() };
        for name in self.enable_feature.iter().map(|name| name.trim()).filter(|name| !name.is_empty()) {
            engine.features.enable(name).map_err(|cause| anyhow!("--enable-feature: {cause}"))?;
        }
        let mut store = StoreOptions::new(folder);
        store.memory = memory;
        store.retention = self.retention;
        store.flush_bytes = self.flush_size;
        store.partition_label = self.partition_label.unwrap_or(store.partition_label);
        store.max_active_series = self.max_active_series.map_or(store.max_active_series, usize::from);
        Ok(Settings { listen: self.listen, store, engine })
    }

    /// These flags are reserved, so that neither they nor their variables are ignored in silence.
    fn refuse_what_is_not_built(&self) -> Result<()> {
        let reserved = [
            (self.flight_listen.is_some(), "flight-listen", "Arrow Flight"),
            (self.config.is_some(), "config", "a configuration file"),
            (self.advertise.is_some(), "advertise", "clusters"),
            (self.scrape_config.is_some(), "scrape-config", "scraping"),
            (!self.rules.is_empty(), "rules", "rules"),
            (!self.alertmanager.is_empty(), "alertmanager", "alerting"),
        ];
        if let Some((_, flag, feature)) = reserved.into_iter().find(|flag| flag.0) {
            let variable = flag.to_uppercase().replace('-', "_");
            bail!("this version does not support {feature}: remove --{flag} or LUCIOLA_{variable}");
        }
        Ok(())
    }
}

pub fn folder(text: &str) -> Result<PathBuf> {
    match text.split_once("://") {
        Some((scheme, _)) => bail!("this version does not support {scheme}:// URLs: give a local folder"),
        None if text.is_empty() => bail!("give a folder"),
        None => Ok(text.into()),
    }
}

/// `HOST:PORT`, or `:PORT` for every interface, as Prometheus has it.
fn address(text: &str) -> Result<SocketAddr> {
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    let addresses = text.to_socket_addrs().context("expected HOST:PORT, such as 127.0.0.1:9090")?;
    addresses.min_by_key(SocketAddr::is_ipv6).context("the host has no address")
}

pub fn duration(text: &str) -> Result<Interval> {
    match parse_duration(text.trim()) {
        Ok(interval) if interval.0 > 0 => Ok(interval),
        Ok(_) => bail!("must be longer than zero"),
        Err(cause) => bail!("{cause}; expected a duration such as 30s, 12h or 90d"),
    }
}

fn size(text: &str) -> Result<usize> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 > 0 => Ok(usize::try_from(size.0)?),
        _ => bail!("expected a size such as 512MiB or 8GB"),
    }
}

fn memory(text: &str) -> Result<usize> {
    Some(size(text)?).filter(|&bytes| bytes >= MIN_MEMORY).context("must be at least 64MiB")
}
