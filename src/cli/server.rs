//! A server's life: open the store, listen, answer until a signal, and close.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::options::{Serve, Settings};
use crate::api::App;
use crate::promql::Engine;
use crate::storage::Store;

/// How long requests under way may take to finish after a signal.
const GRACE: Duration = Duration::from_secs(10);

/// A server that holds its store and its port, and does not answer yet.
pub struct Server {
    pub app: Arc<App>,
    pub address: SocketAddr,
    /// Cancelled by SIGTERM or SIGINT.
    pub stopping: CancellationToken,
    listener: TcpListener,
}

pub fn serve(options: Serve) -> Result<()> {
    run(options.server.settings(options.data)?, Server::answer)
}

/// Opens a server, lends it to `work`, and closes its store whatever came of that.
pub fn run(settings: Settings, work: impl AsyncFnOnce(Server) -> Result<()>) -> Result<()> {
    let Settings { listen, store, engine } = settings;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("luciola-io")
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let engine = Engine::new(engine).context("cannot start the query engine")?;
    let result = runtime.block_on(async {
        let stopping = watch_signals().context("cannot watch for signals")?;
        let (folder, memory) = (store.folder.display().to_string(), store.memory);
        let budget = bytesize::ByteSize(memory as u64);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), data = folder, memory = %budget, "starting");
        let store = Store::open(store).await.context("cannot start")?;
        let app = App::new(store, engine, memory).context("cannot start threads")?;
        let worked = async {
            let listener = TcpListener::bind(listen).await;
            let listener = listener.with_context(|| format!("cannot listen on {listen} (see --listen)"))?;
            work(Server { app: app.clone(), address: listener.local_addr()?, stopping, listener }).await
        };
        let worked = worked.await;
        let closed =
            app.store().close().await.context("cannot flush; acknowledged samples remain in the log");
        worked.and(closed).inspect(|()| tracing::info!("stopped"))
    });
    runtime.shutdown_background();
    result
}

impl Server {
    pub async fn answer(self) -> Result<()> {
        if !self.address.ip().to_canonical().is_loopback() {
            tracing::warn!("anyone who can connect may read, write and delete: no credentials are checked");
        }
        tracing::info!("listening on http://{}", self.address);
        let serving = self.app.serve(self.listener, self.stopping.clone().cancelled_owned());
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
fn watch_signals() -> std::io::Result<CancellationToken> {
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
