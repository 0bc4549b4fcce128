//! The one writer of a workspace. It takes every batch that is waiting, logs them in one record, syncs,
//! adds them to the head, and only then acknowledges. On a bucket, several records are on their way at once, and are
//! acknowledged in order. It has a thread only while writes keep coming.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use luciola_model::{BatchSeries, Counts, LabelsList, Metadata, WriteBatch};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::label_sets::LabelSets;
use super::metadata::KnownMetadata;
use super::rotation::Rotation;
use crate::head::{Head, HeadWriter, SeriesId};
use crate::log::{Durable, Log, Record};
use crate::state::State;
use crate::{Result, StorageError};

const MAX_GROUP_BYTES: usize = 32 << 20;
/// A log that waits for a fuller record stops waiting at about this size.
const FULL_RECORD_BYTES: usize = 256 << 10;
/// How long writes wait for a flush that has fallen behind, before they are refused.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// With no command for this long, the thread ends. A thread keeps memory that no other can use.
const IDLE_TIME: Duration = Duration::from_millis(20);
/// How often an idle head's age and size are checked.
const CHECK_PERIOD: Duration = Duration::from_secs(5);

pub enum Command {
    Write(Write),
    /// Closes the head, so that it can be flushed.
    Rotate(oneshot::Sender<()>),
    /// Closes the head and takes no more commands.
    Stop(oneshot::Sender<()>),
}

pub struct Write {
    pub batch: WriteBatch,
    pub reply: oneshot::Sender<Result<()>>,
    /// Its share of the queue, given back when it is dropped.
    pub _room: OwnedSemaphorePermit,
}

/// A record on its way into the log.
struct Pending {
    durable: Durable,
    /// What to tell each writer.
    outcomes: Vec<Result<()>>,
    /// For each series of each batch, unless a limit refused it.
    ids: Vec<Option<SeriesId>>,
    metadata: Vec<Metadata>,
}

pub struct Committer {
    state: Arc<State>,
    commands: UnboundedReceiver<Command>,
    is_stopped: bool,
    writer: HeadWriter,
    log: Box<dyn Log>,
    pending: VecDeque<(Vec<Write>, Pending)>,
    /// The series that have entered the head, but are in no record yet.
    unlogged: LabelsList,
    rotation: Rotation,
    label_sets: LabelSets,
    metadata: KnownMetadata,
    /// Since when the head has been full, while the one before it is still being flushed.
    full_since: Option<Instant>,
    /// Changes when the workspace is deleted and made again.
    epoch: u64,
}

impl Committer {
    /// Takes over `head`, the last head of `state`, which must be empty.
    pub fn new(
        state: Arc<State>,
        head: Arc<Head>,
        log: Box<dyn Log>,
        commands: UnboundedReceiver<Command>,
    ) -> Committer {
        Committer {
            epoch: state.contents().deletions,
            rotation: Rotation::new(state.clone()),
            state,
            commands,
            is_stopped: false,
            writer: HeadWriter::new(head),
            log,
            pending: VecDeque::new(),
            unlogged: LabelsList::default(),
            label_sets: LabelSets::default(),
            metadata: KnownMetadata::default(),
            full_since: None,
        }
    }

    /// Runs until `Command::Stop`, or until the commands' sender is dropped.
    pub async fn run(mut self) -> Result<()> {
        let host = self.state.config.host.clone();
        while !self.is_stopped {
            let command = self.next_command(CHECK_PERIOD).await;
            let needs_thread = match &command {
                Some(Command::Write(_)) => true,
                Some(_) => !self.writer.is_empty(),
                None => self.rotation.is_due(&self.writer),
            };
            if needs_thread {
                if matches!(command, Some(Command::Write(_))) {
                    // Waiting takes no thread. If it has been in vain, `commit` refuses the write.
                    let _ = self.wait_for_flush().await;
                }
                self =
                    host.on_own_thread("commit", async move || self.work_until_idle(command).await).await?;
            } else {
                self.handle(command).await;
            }
        }
        Ok(())
    }

    async fn work_until_idle(mut self, first: Option<Command>) -> Committer {
        self.handle(first).await;
        while !self.is_stopped && self.state.epoch().is_ok() && !self.lacks_room() {
            match self.next_command(IDLE_TIME).await {
                None if self.pending.is_empty() => break,
                command => self.handle(command).await,
            }
        }
        self.conclude_until(0).await;
        self
    }

    /// Meanwhile it concludes the records that become durable.
    async fn next_command(&mut self, wait: Duration) -> Option<Command> {
        let deadline = Instant::now() + wait;
        loop {
            let oldest = futures::future::OptionFuture::from(
                self.pending.front_mut().map(|first| &mut first.1.durable),
            );
            tokio::select! {
                biased;
                Some(outcome) = oldest => self.conclude(outcome).await,
                command = timeout_at(deadline, self.commands.recv()) => {
                    self.is_stopped |= matches!(command, Ok(None));
                    return command.ok()?;
                }
            }
        }
    }

    /// Carries out a command. A write is joined by those that wait behind it.
    async fn handle(&mut self, mut next: Option<Command>) {
        let mut group = vec![];
        let mut bytes = 0;
        let mut record_bytes = 0;
        while let Some(Command::Write(write)) = next.take_if(|command| matches!(command, Command::Write(_))) {
            bytes += write.batch.memory();
            let wait = self.log.time_to_next_record().filter(|_| {
                record_bytes += Record::rough_size(&write.batch);
                record_bytes < FULL_RECORD_BYTES
            });
            group.push(write);
            next = match wait {
                _ if bytes >= MAX_GROUP_BYTES => None,
                Some(wait) => self.next_command(wait).await,
                None => self.commands.try_recv().ok(),
            };
        }
        if !group.is_empty() {
            self.commit(group).await;
        }
        self.is_stopped |= matches!(next, Some(Command::Stop(_)));
        match next {
            Some(Command::Rotate(done) | Command::Stop(done)) => {
                self.rotate().await;
                let _ = done.send(());
            }
            _ if self.rotation.is_due(&self.writer) && self.state.oldest_closed_head().is_none() => {
                self.rotate().await
            }
            _ => {}
        }
    }

    async fn commit(&mut self, group: Vec<Write>) {
        let begun = match self.make_room().await {
            Ok(()) => self.begin(&group).await,
            Err(error) => Err(error),
        };
        match begun {
            Ok(pending) => self.pending.push_back((group, pending)),
            Err(error) => {
                self.conclude_until(0).await;
                self.fail(group, error).await;
            }
        }
        self.conclude_until(self.log.depth() - 1).await;
    }

    /// Waits until no more than `at_most` records are on their way.
    async fn conclude_until(&mut self, at_most: usize) {
        while self.pending.len() > at_most {
            let outcome = (&mut self.pending[0].1.durable).await;
            self.conclude(outcome).await;
        }
    }

    /// Acts on what became of the oldest record. If it failed, no later one can be acknowledged either.
    async fn conclude(&mut self, outcome: Result<()>) {
        match outcome {
            Ok(()) => self
                .pending
                .pop_front()
                .into_iter()
                .for_each(|(group, pending)| self.acknowledge(group, pending)),
            Err(error) => {
                let writes = self.pending.drain(..).flat_map(|pending| pending.0).collect();
                self.fail(writes, error).await;
            }
        }
    }

    fn acknowledge(&mut self, group: Vec<Write>, Pending { outcomes, ids, metadata, .. }: Pending) {
        let series = ids.into_iter().zip(group.iter().flat_map(|write| write.batch.series()));
        self.writer.commit(series.filter_map(|(id, series)| Some((id?, series.floats, series.extras))));
        self.writer.head.metadata.lock().extend(metadata);
        group.into_iter().zip(outcomes).for_each(|(write, outcome)| drop(write.reply.send(outcome)));
    }

    /// Refuses the writes, unless the cause is a fence: a new log then takes them. Nothing may be pending.
    async fn fail(&mut self, writes: Vec<Write>, mut error: StorageError) {
        self.metadata = KnownMetadata::default();
        if self.restart_if_fenced() {
            let again = async {
                let mut pending = self.begin(&writes).await?;
                (&mut pending.durable).await.map(|()| pending)
            };
            match again.await {
                Ok(pending) => return self.acknowledge(writes, pending),
                Err(later) => (error, self.metadata) = (later, KnownMetadata::default()),
            }
        }
        writes.into_iter().for_each(|write| drop(write.reply.send(Err(error.clone()))));
    }

    /// Begins a new log and head if another node has fenced this log. That node flushes what it holds.
    fn restart_if_fenced(&mut self) -> bool {
        let Some(generation) = self.log.restart_if_fenced() else { return false };
        self.writer = HeadWriter::new(Head::new(generation));
        self.unlogged = LabelsList::default();
        self.rotation = Rotation::new(self.state.clone());
        self.state.restart_with(self.writer.head.clone());
        self.label_sets = LabelSets::default();
        true
    }

    /// Whether the head is full, while the one before it is still being flushed.
    fn lacks_room(&self) -> bool {
        self.rotation.is_overdue(&self.writer) && self.state.oldest_closed_head().is_some()
    }

    async fn wait_for_flush(&mut self) -> Result<()> {
        while self.lacks_room() {
            self.conclude_until(0).await;
            if self.full_since.get_or_insert_with(Instant::now).elapsed() >= FLUSH_TIMEOUT {
                let cause = "samples arrive faster than they can be flushed, or flushing fails: see the log";
                return Err(StorageError::Unavailable(cause.to_owned()));
            }
            sleep(Duration::from_millis(10)).await;
        }
        self.full_since = None;
        Ok(())
    }

    async fn make_room(&mut self) -> Result<()> {
        self.wait_for_flush().await?;
        if self.rotation.is_overdue(&self.writer) {
            self.rotate().await;
        }
        Ok(())
    }

    async fn rotate(&mut self) {
        self.conclude_until(0).await;
        if self.writer.is_empty() {
            if self.rotation.release_series(&mut self.writer) {
                self.label_sets = LabelSets::default();
                self.state.counters.active_series.store(0, Ordering::Relaxed);
            }
            return;
        }
        let Some(generation) = self.log.rotate() else { return };
        self.rotation.rotate(&mut self.writer, Head::new(generation));
        self.unlogged = LabelsList::default();
        self.label_sets.rotate();
        self.label_sets.publish(&self.state);
        self.state.open_head(self.writer.head.clone());
    }

    /// Gives the group's record its place in the log.
    async fn begin(&mut self, group: &[Write]) -> Result<Pending> {
        let epoch = self.state.epoch()?;
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.writer.forget_carried();
            self.label_sets = LabelSets::default();
        }
        self.label_sets.follow(&self.state, &self.writer);
        self.metadata.follow(&self.state);
        let limit = self.state.max_active_series();
        let used_elsewhere = self.state.config.peers.series_elsewhere(&self.state.id);
        let (mut ids, mut metadata) = (vec![], vec![]);
        let mut outcomes = Vec::with_capacity(group.len());
        for Write { batch, .. } in group {
            let admitted = self.admit(batch, limit, used_elsewhere, &mut ids);
            outcomes.push(admitted.and(self.metadata.admit(&batch.metadata, &mut metadata)));
        }
        self.label_sets.publish(&self.state);
        self.state.counters.active_series.store(self.writer.active_series(), Ordering::Relaxed);

        let series = ids.iter().zip(group.iter().flat_map(|write| write.batch.series()));
        let mut samples: Vec<(SeriesId, BatchSeries)> = Vec::with_capacity(ids.len());
        samples.extend(series.filter_map(|(id, series)| Some(((*id)?, series))));
        if samples.is_empty() && metadata.is_empty() {
            // It still waits its turn, since its metadata may be in an earlier record.
            return Ok(Pending { durable: Box::pin(std::future::ready(Ok(()))), outcomes, ids, metadata });
        }
        let record = Record {
            writer: &self.writer,
            new_series: &self.unlogged,
            samples: &samples,
            metadata: &metadata,
        };
        let durable = self.log.append(record).await?;
        self.unlogged = LabelsList::default();
        self.rotation.note_write();
        self.state.counters.log_syncs.fetch_add(1, Ordering::Relaxed);
        Ok(Pending { durable, outcomes, ids, metadata })
    }

    /// Finds or creates each series of the batch, up to the limits. The series of the last head count as active,
    /// so that a flood of new ones cannot take their places.
    fn admit(
        &mut self,
        batch: &WriteBatch,
        limit: usize,
        used_elsewhere: usize,
        ids: &mut Vec<Option<SeriesId>>,
    ) -> Result<()> {
        let (mut cause, mut left_out) = (None, Counts::default());
        for series in batch.series() {
            let (labels, found) =
                (series.labels, self.writer.find(ids.last().copied().flatten(), series.fingerprint));
            if found.is_some_and(|id| self.writer.number(id).is_some()) {
                ids.push(found);
                continue;
            }
            let was_carried = self.writer.is_carried(found, series.fingerprint);
            let full_set = if was_carried { None } else { self.label_sets.full_limit(labels) };
            let has_room = was_carried || self.writer.active_series() + used_elsewhere < limit;
            if has_room && full_set.is_none() {
                self.label_sets.add(labels, was_carried);
                let id = self.writer.enter(found, labels, series.fingerprint);
                self.unlogged.push(labels);
                ids.push(Some(id));
                continue;
            }
            ids.push(None);
            left_out.add(Counts::of(&series));
            cause.get_or_insert_with(|| {
                let whose = full_set.map_or(String::new(), |set| format!(" for {}", set.describe(labels)));
                let limit = full_set.map_or(limit, |set| set.max_active_series.get());
                format!("new series {labels} refused: the limit of {limit} active series{whose} is reached")
            });
        }
        cause.map_or(Ok(()), |cause| Err(StorageError::Partial { cause, left_out }))
    }
}
