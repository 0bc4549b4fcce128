//! A server's life: open the store, join the cluster, listen, answer until a signal, and leave.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use luciola_api::{App, Console, ConsoleFile, Tls};
use luciola_cluster::{Cluster, Members};
use luciola_collect::ConfigFile;
use luciola_execution::Executor;
use luciola_rules::Ruler;
use luciola_scrapers::Scrapers;
use luciola_service::{Queries, Service};
use luciola_storage::{Location, Store};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::config::Config;
use super::options::{Advertised, DEFAULT_FLIGHT_LISTEN, Serve, Settings};

/// How long requests under way may take to finish after a signal.
const GRACE: Duration = Duration::from_secs(10);
const RELOAD_PERIOD: Duration = Duration::from_secs(5);
/// `build.rs` makes the list.
const CONSOLE: &[ConsoleFile] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

/// A server that holds its store and its ports, and does not answer HTTP yet.
pub struct Server {
    pub app: Arc<App>,
    pub address: SocketAddr,
    pub flight_address: SocketAddr,
    /// Cancelled by SIGTERM or SIGINT.
    pub stopping: CancellationToken,
    listener: TcpListener,
    tls: Option<Tls>,
}

pub fn serve(options: Serve) -> Result<()> {
    run(options.server.settings(options.data)?, Server::answer)
}

/// Opens a server, lends it to `work`, and closes its store whatever came of that.
pub fn run(settings: Settings, work: impl AsyncFnOnce(Server) -> Result<()>) -> Result<()> {
    super::machine::allow_many_open_files();
    super::machine::fit_allocator_to(settings.store.memory);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("luciola-io")
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let result = runtime.block_on(async {
        let stopping = watch_signals().context("cannot watch for signals")?;
        let (listen, tls) = (settings.listen, settings.config.tls.clone().map(|tls| tls.0));
        let budget = bytesize::ByteSize(settings.store.memory as u64);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), data = %settings.data, memory = %budget, "starting");
        let flight = bind_flight(settings.flight_listen).await?;
        let flight_address = flight.local_addr()?;
        let rules = settings.rules.clone();
        let advertised = settings.advertise.clone();
        let app = open(settings, flight_address).await.context("cannot start")?;
        // It stays up through the last flush, so that other nodes can read this one's heads until then.
        let grpc = tokio::spawn(app.clone().serve_grpc(flight, tls.clone()));
        let worked = async {
            let listener = TcpListener::bind(listen).await;
            let listener = listener.with_context(|| format!("cannot listen on {listen} (see --listen)"))?;
            let address = listener.local_addr()?;
            let own_url = own_url(address, advertised.as_ref(), tls.is_some());
            let ruler = Ruler::start(rules.options(own_url, app.scrapers.clone())?, app.service.clone(), stopping.clone()).await;
            app.set_ruler(ruler.context("cannot load the rules")?);
            work(Server { app: app.clone(), address, flight_address, stopping, listener, tls }).await
        };
        let worked = tokio::select! {
            worked = worked => worked,
            ended = grpc => ended?.context("cannot serve Flight"),
        };
        let closed = app.service.cluster.leave().await.context("cannot flush; acknowledged samples remain in the log");
        worked.and(closed).inspect(|()| tracing::info!("stopped"))
    });
    runtime.shutdown_background();
    result
}

/// Where others can reach a server that listens on `address`. Nobody can open a link to `0.0.0.0`.
fn own_url(address: SocketAddr, advertised: Option<&Advertised>, has_tls: bool) -> String {
    let scheme = if has_tls { "https" } else { "http" };
    if !address.ip().is_unspecified() {
        return format!("{scheme}://{address}");
    }
    let host = advertised.map(|advertised| advertised.host().to_owned()).or_else(super::machine::host_name);
    format!("{scheme}://{}:{}", host.as_deref().unwrap_or("localhost"), address.port())
}

async fn bind_flight(wanted: Option<SocketAddr>) -> Result<TcpListener> {
    let address = wanted.unwrap_or(DEFAULT_FLIGHT_LISTEN);
    let mut bound = TcpListener::bind(address).await;
    if bound.is_err() && wanted.is_none() {
        tracing::warn!("{address} is taken, so Flight gets another port (see --flight-listen)");
        bound = TcpListener::bind((address.ip(), 0)).await;
    }
    bound.with_context(|| format!("cannot listen on {address} (see --flight-listen)"))
}

async fn open(settings: Settings, flight: SocketAddr) -> Result<Arc<App>> {
    let Settings {
        data,
        advertise,
        cache_bytes,
        cache_dir,
        slow_query,
        distribute_above,
        config,
        config_file,
        scrape_config,
        scrape_workspace,
        flags,
        store: mut options,
        executor,
        engine,
        ..
    } = settings;
    let (memory, mut members) = (options.memory, None);
    match &data {
        Location::Folder(folder) => options.folder = folder.clone(),
        Location::Bucket { .. } => {
            let bucket = data.connect()?.with_cache(cache_bytes, cache_dir.as_deref())?;
            let address =
                advertise.map_or(flight.to_string(), |advertise| advertise.with_default_port(flight.port()));
            let joined =
                Members::join(bucket.clone(), address, config.tls.map(|tls| tls.1), options.max_format)
                    .await?;
            options.bucket = Some((bucket, members.insert(joined).clone()));
        }
    }
    let store = Arc::new(Store::open(options).await?);
    for (id, settings) in config.workspaces {
        store.create(&id, settings).await?;
    }
    let promql = Arc::new(luciola_promql::Engine::new(engine, Executor::start(executor)?));
    let fleet = luciola_fleet::Fleet::new(crate::views::FILES)?;
    let sql = luciola_sql::Engine::new(promql.clone(), Arc::new(fleet))?;
    let cluster = Cluster::start(store.clone(), members, memory);
    cluster.share_queries(&promql, sql.session(), distribute_above);
    let service = Service::new(store, cluster, Queries::new(promql, sql, slow_query)?, memory);
    let scrapers = Scrapers::start(service.clone());
    let watch = |(path, config)| {
        ConfigFile::watch(path, &scrapers.collector, scrapers.run_own(scrape_workspace, config))
    };
    let scrape_config = scrape_config.map(watch).transpose()?;
    let app = App::new(service, scrapers, scrape_config, flags, Console::new(CONSOLE));
    app.access().set_credentials(config.credentials);
    if let Some(path) = config_file.filter(|_| !app.access().is_open()) {
        tokio::spawn(reload_tokens(app.clone(), path));
    }
    Ok(app)
}

/// A file that is broken, or half written, must neither open the server nor lock everybody out.
async fn reload_tokens(app: Arc<App>, path: PathBuf) {
    let mut last_error = None;
    loop {
        tokio::time::sleep(RELOAD_PERIOD).await;
        let error = match Config::load(&path) {
            Ok(config) if config.credentials.is_empty() => {
                Some("the configuration file has no tokens".to_owned())
            }
            Ok(config) => {
                if app.access().set_credentials(config.credentials) {
                    tracing::info!("read new tokens");
                }
                None
            }
            Err(error) => Some(format!("{error:#}")),
        };
        if error.is_some() && error != last_error {
            tracing::warn!(error, "keeping the tokens as they were");
        }
        last_error = error;
    }
}

impl Server {
    pub async fn answer(self) -> Result<()> {
        let is_remote =
            [self.address, self.flight_address].iter().any(|at| !at.ip().to_canonical().is_loopback());
        if is_remote && self.app.access().is_open() {
            tracing::warn!("anyone who can connect may read, write and delete: no credentials are checked");
        } else if is_remote && self.tls.is_none() {
            tracing::warn!("tokens cross the network unencrypted: see tls in --config");
        }
        let (http, grpc) = if self.tls.is_some() { ("https", "grpc+tls") } else { ("http", "grpc") };
        tracing::info!("Flight is at {grpc}://{}", self.flight_address);
        tracing::info!("listening on {http}://{}", self.address);
        let serving = self.app.serve(self.listener, self.tls, self.stopping.clone().cancelled_owned());
        let out_of_patience = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            served = serving => served?,
            () = out_of_patience => tracing::warn!("abandoning requests that are still under way"),
        }
        Ok(())
    }
}

/// The first signal asks for a clean stop. A second ends the process, which loses nothing acknowledged.
pub fn watch_signals() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = CancellationToken::new();
    let token = stopping.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if token.is_cancelled() {
                tracing::warn!("stopping at once");
                std::process::exit(1);
            }
            tracing::info!("stopping");
            token.cancel();
        }
    });
    Ok(stopping)
}
