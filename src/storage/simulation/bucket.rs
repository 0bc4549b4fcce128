//! A bucket in memory, and one node's unreliable link to it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use luciola_model::{Interval, Timestamp, crc32c_append};
use object_store::memory::InMemory;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// The true time when a simulation begins.
pub const START: Timestamp = Timestamp(Interval::DAY.times(100).0);
const LATENCY: Duration = Duration::from_millis(5);

/// Shared by every node of a simulation.
pub struct Cloud {
    pub(super) objects: InMemory,
    pub(super) began: Instant,
    /// Guards the pieces of uploads. They wait here because `InMemory` takes them only in their order.
    pub(super) pieces: Mutex<BTreeMap<(MultipartId, usize), PutPayload>>,
    /// Out of a thousand calls, for each kind of fault.
    pub fault_rate: AtomicU32,
    /// Fences seem to be written but are not, as if that step had been left out.
    pub drops_fences: bool,
    /// One call that never returns.
    pub stall: Option<Stall>,
    /// A line for each call.
    pub trace: Mutex<Vec<String>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// Its place in the trace.
    pub call: usize,
    /// Whether it is the reply that never comes, or the request that never arrives.
    pub takes_effect: bool,
}

#[derive(Clone)]
pub struct Link {
    cloud: Arc<Cloud>,
    /// The node crashes when this runs out, and nothing it does has any effect from then on.
    pub calls_left: Arc<AtomicI64>,
}

impl Cloud {
    pub fn new() -> Cloud {
        Cloud {
            objects: InMemory::new(),
            began: Instant::now(),
            pieces: Mutex::default(),
            fault_rate: AtomicU32::new(0),
            drops_fences: false,
            stall: None,
            trace: Mutex::default(),
        }
    }

    /// The true time, which is also the bucket's.
    pub fn now(&self) -> Timestamp {
        START + Interval(self.began.elapsed().as_millis() as i64)
    }

    pub fn strikes(&self) -> bool {
        fastrand::u32(..1000) < self.fault_rate.load(Relaxed)
    }

    /// A long delay is a pause, in which other nodes do whole flushes and compactions.
    pub async fn delay(&self) {
        sleep(if self.strikes() { LATENCY * (1 << fastrand::u32(..9)) } else { LATENCY }).await;
    }

    /// The names of the objects that have `piece` in them.
    pub async fn names_with(&self, piece: &str) -> Vec<String> {
        let names = self.objects.list(None).map(|object| object.unwrap().location.to_string());
        names.filter(|name| std::future::ready(name.contains(piece))).collect().await
    }
}

fn failure(what: &str) -> Error {
    Error::Generic { store: "simulated", source: what.into() }
}

impl Link {
    pub fn new(cloud: &Arc<Cloud>) -> Link {
        Link { cloud: cloud.clone(), calls_left: Arc::new(AtomicI64::new(i64::MAX)) }
    }

    pub fn has_crashed(&self) -> bool {
        self.calls_left.load(Relaxed) <= 0
    }

    async fn call<T>(&self, name: String, call: impl Future<Output = Result<T>>) -> Result<T> {
        let cloud = &self.cloud;
        let stall = {
            let mut trace = cloud.trace.lock();
            trace.push(format!("{} {name}", (cloud.now() - START).0));
            cloud.stall.filter(|stall| stall.call == trace.len() - 1)
        };
        let takes_effect =
            stall.map(|stall| stall.takes_effect).or_else(|| cloud.strikes().then(fastrand::bool));
        cloud.delay().await;
        if self.calls_left.fetch_sub(1, Relaxed) <= 0 || cloud.strikes() {
            return Err(failure("the request was lost"));
        }
        if takes_effect == Some(false) {
            return std::future::pending().await;
        }
        let outcome = call.await;
        if takes_effect == Some(true) {
            return std::future::pending().await;
        }
        cloud.delay().await;
        if self.has_crashed() || cloud.strikes() { Err(failure("the reply was lost")) } else { outcome }
    }

    fn listing(&self, prefix: Option<&Path>, offset: Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let (link, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        let listed = async move {
            let list = async { Ok(link.cloud.objects.list_with_offset(Some(&prefix), &offset)) };
            link.call(format!("list {prefix} after {offset}"), list).await
        };
        stream::once(listed).try_flatten().boxed()
    }
}

#[async_trait::async_trait]
impl ObjectStore for Link {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        const FENCE_BYTES: usize = 17;
        if self.cloud.drops_fences
            && location.as_ref().contains("/wal/")
            && payload.content_length() == FENCE_BYTES
        {
            return Ok(PutResult { e_tag: None, version: None });
        }
        let checksum = payload.iter().fold(0, |sum, bytes| crc32c_append(sum, bytes));
        let (link, location) = (self.clone(), location.clone());
        let put = async move || {
            let put = link.cloud.objects.put_opts(&location, payload.clone(), options.clone());
            link.call(format!("put {location} {checksum:08x}"), put).await
        };
        if self.cloud.strikes() {
            tokio::spawn(async move {
                sleep(LATENCY * (1 << fastrand::u32(..12))).await;
                put().await
            });
            return if fastrand::bool() {
                Err(failure("timed out, and arrives later"))
            } else {
                std::future::pending().await
            };
        }
        if self.cloud.strikes() {
            // The client's own retry.
            let _ = put().await;
        }
        put().await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("the store uploads through `MultipartStore`")
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let mut reply =
            self.call(format!("get {location}"), self.cloud.objects.get_opts(location, options)).await?;
        // The store asks this only of an object that it has just written.
        reply.meta.last_modified =
            (std::time::UNIX_EPOCH + Duration::from_millis(self.cloud.now().0 as u64)).into();
        Ok(reply)
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let link = self.clone();
        let delete = move |location: Path| {
            let link = link.clone();
            async move {
                link.call(format!("delete {location}"), link.cloud.objects.delete(&location))
                    .await
                    .map(|()| location)
            }
        };
        locations.map_ok(delete).try_buffered(10).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, Path::default())
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, offset.clone())
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let name = format!("children {}", prefix.cloned().unwrap_or_default());
        self.call(name, self.cloud.objects.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("the store never copies")
    }
}

#[async_trait::async_trait]
impl MultipartStore for Link {
    async fn create_multipart(&self, path: &Path) -> Result<MultipartId> {
        self.call(format!("begin {path}"), self.cloud.objects.create_multipart(path)).await
    }

    async fn put_part(
        &self,
        path: &Path,
        id: &MultipartId,
        number: usize,
        data: PutPayload,
    ) -> Result<PartId> {
        let put = async {
            self.cloud.pieces.lock().insert((id.clone(), number), data);
            Ok(PartId { content_id: String::new() })
        };
        self.call(format!("piece {number} of {path}"), put).await
    }

    async fn complete_multipart(
        &self,
        path: &Path,
        id: &MultipartId,
        parts: Vec<PartId>,
    ) -> Result<PutResult> {
        let complete = async {
            for number in 0..parts.len() {
                let piece = self.cloud.pieces.lock().remove(&(id.clone(), number));
                self.cloud.objects.put_part(path, id, number, piece.unwrap_or_default()).await?;
            }
            self.cloud.objects.complete_multipart(path, id, parts).await
        };
        self.call(format!("complete {path}"), complete).await
    }

    async fn abort_multipart(&self, path: &Path, id: &MultipartId) -> Result<()> {
        self.call(format!("abort {path}"), self.cloud.objects.abort_multipart(path, id)).await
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
