//! The HTTP interface: routes, parameters, Prometheus' reply shapes, and the statuses of errors.
//! It may call `promql`, `ingest`, `storage` and `model`.
//!
//! The threads that serve sockets do no work that grows with a request: queries go to the engine,
//! other reads to `readers`, and decoding and long replies to blocking threads. When a client hangs
//! up its handler is dropped, and with it its query.

mod admin;
mod answer;
mod body;
mod connection;
mod error;
mod federate;
mod json;
mod lookup;
mod metrics;
mod origin;
mod params;
mod query;
mod read;
mod readers;
mod remote_read;
mod reply;
mod routes;
mod scope;
mod status;
mod write;

use std::sync::Arc;

use tokio::net::TcpListener;

use crate::ingest::Limits;
use crate::promql::Engine;
use crate::storage::Store;

/// What the handlers share.
pub struct App {
    store: Store,
    engine: Engine,
    memory: usize,
    limits: Limits,
    readers: readers::Readers,
    writes: write::Admission,
    metrics: metrics::Metrics,
}

impl App {
    /// `memory` is the whole process's budget, of which requests in flight take a share.
    pub fn new(store: Store, engine: Engine, memory: usize) -> std::io::Result<Arc<App>> {
        let limits = Limits::default();
        let writes = write::Admission::new(memory, limits.max_body_bytes);
        let (readers, metrics) = (readers::Readers::new()?, metrics::Metrics::new());
        Ok(Arc::new(App { store, engine, memory, limits, readers, writes, metrics }))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Answers requests until `stop`, then finishes those under way.
    pub async fn serve(
        self: Arc<App>,
        listener: TcpListener,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let service = routes::router(self).into_make_service();
        axum::serve(connection::Listener(listener), service).with_graceful_shutdown(stop).await
    }
}
