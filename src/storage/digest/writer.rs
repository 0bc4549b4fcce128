//! Writes one digest from series that arrive in the store's order.

use std::mem::take;
use std::sync::Arc;

use luciola_model::{Day, Fingerprint, Labels, METRIC_NAME, TimeRange, Timestamp};

use super::chunks::{ChunkEncoder, PartChunk};
use super::directory::{Directory, Section};
use super::hours::{self, DayHours};
use super::outline::Outline;
use super::summary::{Statistic, Summaries, can_summarise};
use super::{BLOCK_SERIES, Digest, FOLDER, Footer, file_name, values};
use crate::objects::{Objects, Upload};
use crate::part::frames::{self, Compression};
use crate::part::{Extent, GroupInfo, MetricRange, Part, Run};
use crate::series::SeriesData;
use crate::series::index::{LabelIndex, MAX_SERIES};
use crate::{Format, Result};

/// A group ends with its metric once it has this many series, and in any case at one of the other limits.
const MIN_GROUP_SERIES: usize = 1024;
const MAX_GROUP_BYTES: usize = 24 << 20;
const MAX_GROUP_COLUMNS: usize = 512;
/// A series with fewer samples in an hour is as quickly read raw.
const MIN_SAMPLES_A_SUMMARY: usize = 8;

/// Its files are deleted again unless `finish` succeeds.
pub struct DigestWriter {
    objects: Arc<Objects>,
    digest: Digest,
    max_file_bytes: u64,
    file: Option<OpenFile>,
    group: OpenGroup,
    block: OpenBlock,
}

struct OpenFile {
    upload: Upload,
    length: u64,
    groups: Vec<GroupInfo>,
}

#[derive(Default)]
struct OpenGroup {
    index: LabelIndex,
    metrics: MetricRange,
    range: Option<TimeRange>,
    directory: Directory,
    sections: [Vec<u8>; Section::COUNT],
}

#[derive(Default)]
struct OpenBlock {
    outlines: Vec<u8>,
    chunks: ChunkEncoder,
    hours: Vec<u8>,
    summaries: Summaries,
}

impl DigestWriter {
    /// The parts must be of one folder and month, and sorted by day.
    pub fn new(objects: Arc<Objects>, parts: &[Arc<Part>], run: Run, max_file_bytes: u64) -> DigestWriter {
        let digest = Digest {
            name: format!("{FOLDER}/{run}"),
            run,
            folder: parts[0].folder().to_owned(),
            parts: parts.iter().map(|part| (part.day, part.name.clone())).collect(),
            footers: vec![],
            is_damaged: false.into(),
        };
        DigestWriter {
            objects,
            digest,
            max_file_bytes,
            file: None,
            group: OpenGroup::default(),
            block: OpenBlock::default(),
        }
    }

    pub async fn add(
        &mut self,
        labels: &Labels,
        chunks: &[PartChunk<'_>],
        series: &SeriesData,
    ) -> Result<()> {
        let (first_day, metric) = (self.digest.first_day(), labels.get(METRIC_NAME));
        let start = first_day.range().min;
        let Some(mut outline) = Outline::of(chunks.iter().map(|chunk| chunk.2), start) else { return Ok(()) };
        if self.group.ends_before(metric) {
            self.close_group().await?;
        }
        let OpenGroup { index, metrics, range, .. } = &mut self.group;
        if index.len() == 0 {
            metric.clone_into(&mut metrics.0);
        }
        metric.clone_into(&mut metrics.1);
        *range = Some(range.unwrap_or(TimeRange::EMPTY).union(outline.times(start)));
        index.insert(labels.view(), Fingerprint::default());

        outline.is_summarised = self.block.summarise(series, first_day);
        outline.encode(&mut self.block.outlines);
        self.block.chunks.add_series(chunks, start);
        if index.len().is_multiple_of(BLOCK_SERIES as usize) {
            self.group.add(take(&mut self.block));
        }
        Ok(())
    }

    async fn close_group(&mut self) -> Result<()> {
        if !self.block.outlines.is_empty() {
            self.group.add(take(&mut self.block));
        }
        let OpenGroup { index, metrics, range, mut directory, sections } = take(&mut self.group);
        let Some(range) = range else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let upload = self.objects.upload(&file_name(&self.digest.name, self.digest.footers.len()))?;
                self.file.insert(OpenFile { upload, length: 0, groups: vec![] })
            }
        };
        let (start, mut bytes) = (file.length, vec![]);
        for column in index.columns() {
            bytes.clear();
            column.encode(&mut bytes);
            directory.columns.push((column.name.to_string(), file.write(compressed(&bytes)).await?));
        }
        for section in sections {
            file.write(section).await?;
        }
        directory.series = index.len();
        bytes.clear();
        directory.encode(start, &mut bytes);
        let extent = file.write(bytes).await?;
        file.groups.push(GroupInfo { metrics, range, extent, start: None });
        if file.length >= self.max_file_bytes { self.close_file().await } else { Ok(()) }
    }

    async fn close_file(&mut self) -> Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        let footer = Footer { format: Format::NEWEST, groups: take(&mut file.groups) };
        self.digest.footers.push(file.write(serde_json::to_vec(&footer).expect("it has no map")).await?);
        file.upload.finish().await
    }

    /// Makes the files durable.
    pub async fn finish(mut self) -> Result<Digest> {
        self.close_group().await?;
        self.close_file().await?;
        let Digest { name, run, folder, parts, footers, .. } = &mut self.digest;
        Ok(Digest {
            name: take(name),
            run: *run,
            folder: take(folder),
            parts: take(parts),
            footers: take(footers),
            is_damaged: false.into(),
        })
    }
}

impl Drop for DigestWriter {
    fn drop(&mut self) {
        self.objects.discard(self.digest.file_names().collect());
    }
}

fn compressed(bytes: &[u8]) -> Vec<u8> {
    let mut frame = vec![];
    frames::write_repetitive(bytes, &mut frame);
    frame
}

impl OpenFile {
    async fn write(&mut self, bytes: Vec<u8>) -> Result<Extent> {
        let mut extent = Extent { offset: self.length, ..Extent::default() };
        extent.extend(&bytes);
        self.length += extent.length;
        self.upload.write(bytes).await.map(|()| extent)
    }
}

impl OpenGroup {
    fn ends_before(&self, metric: &str) -> bool {
        self.index.len() == MAX_SERIES
            || (self.index.len() >= MIN_GROUP_SERIES && self.metrics.1 != metric)
            || self.index.columns().len() >= MAX_GROUP_COLUMNS
            || self.sections.iter().map(Vec::len).sum::<usize>() >= MAX_GROUP_BYTES
    }

    fn add(&mut self, block: OpenBlock) {
        let mut add = |section: Section, bytes: Vec<u8>| {
            let mut extent = Extent::default();
            extent.extend(&bytes);
            self.directory.sections[section.number()].push(extent);
            self.sections[section.number()].extend(bytes);
        };
        add(Section::Outlines, compressed(&block.outlines));
        add(Section::Chunks, compressed(&block.chunks.finish()));
        add(Section::Hours, compressed(&block.hours));
        for statistic in Statistic::ALL {
            let mut bytes = vec![];
            let compression =
                if statistic.is_of_times() { Compression::Repetitive } else { Compression::Fast };
            values::encode(&block.summaries[statistic], compression, &mut bytes);
            add(Section::Values(statistic), bytes);
        }
    }
}

impl OpenBlock {
    /// Returns whether the series got summaries.
    fn summarise(&mut self, series: &SeriesData, first_day: Day) -> bool {
        let (mut stretches, mut done) = (vec![], 0);
        while let Some(&time) = series.times.get(done) {
            let (day, hour) = (time.day(), hours::hour_of(time));
            let last: Timestamp = hours::end_of(day, hour).min(day.range().max);
            let rows = done..done + series.times[done..].partition_point(|&time| time <= last);
            done = rows.end;
            stretches.push((day, hour, rows));
        }
        let is_summarised =
            series.times.len() >= MIN_SAMPLES_A_SUMMARY * stretches.len() && can_summarise(series);
        let mut days: Vec<DayHours> = vec![];
        for (day, hour, rows) in stretches.into_iter().filter(|_| is_summarised) {
            self.summaries.push(series, rows, hours::end_of(day, hour), &Statistic::ALL);
            let day = (day.0 - first_day.0) as u8;
            match days.last_mut() {
                Some(last) if last.day == day => last.hours |= 1 << hour,
                _ => days.push(DayHours { day, hours: 1 << hour }),
            }
        }
        let stale = if is_summarised { &series.stale[..] } else { &[] };
        hours::encode(&days, stale, first_day.range().min, &mut self.hours);
        is_summarised
    }
}
