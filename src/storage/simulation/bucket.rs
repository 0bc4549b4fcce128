//! One node's unreliable way to a bucket in memory.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;

/// Shared by every node of a run.
pub struct Weather {
    pub random: Mutex<fastrand::Rng>,
    /// Out of a thousand calls, for each kind of fault.
    pub rate: u32,
    pub is_calm: AtomicBool,
    /// Fences seem to be written but are not, as if that step had been left out.
    pub drops_fences: bool,
}

#[derive(Clone)]
pub struct Link {
    bucket: Arc<InMemory>,
    weather: Arc<Weather>,
    /// The node crashes when this runs out, and nothing it does has any effect from then on.
    pub calls_left: Arc<AtomicI64>,
}

impl Weather {
    pub fn strikes(&self) -> bool {
        !self.is_calm.load(Relaxed) && self.random.lock().u32(..1000) < self.rate
    }

    /// A long delay is a pause, in which other nodes do whole jobs.
    pub async fn delay(&self) {
        if self.strikes() {
            let pause = Duration::from_millis(1 << self.random.lock().u32(..7));
            tokio::time::sleep(pause).await;
        }
    }
}

fn failure(what: &str) -> Error {
    Error::Generic { store: "simulated", source: what.into() }
}

impl Link {
    pub fn new(bucket: &Arc<InMemory>, weather: &Arc<Weather>) -> Link {
        Link {
            bucket: bucket.clone(),
            weather: weather.clone(),
            calls_left: Arc::new(AtomicI64::new(i64::MAX)),
        }
    }

    pub fn has_crashed(&self) -> bool {
        self.calls_left.load(Relaxed) <= 0
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.weather.delay().await;
        if self.calls_left.fetch_sub(1, Relaxed) <= 0 || self.weather.strikes() {
            return Err(failure("the request was lost"));
        }
        let outcome = call.await;
        self.weather.delay().await;
        if self.has_crashed() || self.weather.strikes() {
            Err(failure("the reply was lost"))
        } else {
            outcome
        }
    }
}

#[async_trait::async_trait]
impl ObjectStore for Link {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        const FENCE_BYTES: usize = 17;
        if self.weather.drops_fences
            && location.as_ref().contains("/wal/")
            && payload.content_length() == FENCE_BYTES
        {
            return Ok(PutResult { e_tag: None, version: None });
        }
        let (link, location) = (self.clone(), location.clone());
        let put =
            async move || link.call(link.bucket.put_opts(&location, payload.clone(), options.clone())).await;
        if self.weather.strikes() {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(5)).await;
                put().await
            });
            return Err(failure("timed out, and arrives later"));
        }
        if self.weather.strikes() {
            // The client's own retry.
            let _ = put().await;
        }
        put().await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("no file of a simulation is that large")
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.call(self.bucket.get_opts(location, options)).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let link = self.clone();
        let delete = move |location: Path| {
            let link = link.clone();
            async move { link.call(link.bucket.delete(&location)).await.map(|()| location) }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (link, prefix) = (self.clone(), prefix.cloned());
        let listed = async move { link.call(async { Ok(link.bucket.list(prefix.as_ref())) }).await };
        stream::once(listed).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call(self.bucket.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the store never copies")
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a simulated bucket")
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
