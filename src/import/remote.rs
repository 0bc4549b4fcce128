//! History from a running Prometheus, by remote read, two hours at a time.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use luciola_client::{Endpoint, Method};
use luciola_ingest::remote_read::{
    ChunkedReadResponse, LabelMatcher, Query, ReadRequest, SAMPLES, STREAMED_XOR_CHUNKS,
};
use luciola_ingest::{self as ingest, Encoding, Format, Limits, protobuf};
use luciola_model::{Extra, Interval, Labels, METRIC_NAME, MatchOp, Matcher, TimeRange, Timestamp, crc32c};
use luciola_tsdb::{Samples, decode_chunk};
use prost::Message;

use crate::output::Output;
use crate::retry::{Failure, with_retries};

/// As long as Prometheus' blocks, and aligned with them, so that it need not cut any chunk.
const WINDOW: Interval = Interval::HOUR.times(2);
/// The series of the last so much of the source are checked against the live ones.
const PREVIEW: Interval = Interval::MINUTE.times(5);
const SECTION: &str = "time";
const TIMEOUT: Duration = Duration::from_secs(6 * 3600);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_FRAME_BYTES: u64 = 256 << 20;
const MAX_UNSTREAMED_BYTES: usize = 2 << 30;
const HEADERS: &[(&str, &str)] = &[
    ("content-type", "application/x-protobuf"),
    ("content-encoding", "snappy"),
    ("accept-encoding", "snappy"),
    ("x-prometheus-remote-read-version", "0.1.0"),
];

pub fn import(source: &Endpoint, output: &mut Output) -> Result<()> {
    let wanted = output.selection.range;
    let end = wanted.max.min(Timestamp::now());
    let start = match wanted.min {
        Timestamp::MIN => oldest(source, end).context("cannot find the oldest sample (see --start)")?,
        given => given.max(Timestamp(0)),
    };
    let (mut next, mut has_answered) =
        (start.max(Timestamp(output.progress.position(SECTION) as i64)), false);
    let (observer, selectors) = (output.observer.clone(), output.selection.selectors.clone());
    if output.wants_preview() && start <= end {
        let newest = TimeRange::new(start.max(end - PREVIEW), end);
        let previewed = read(source, &selectors, newest, &mut |labels, _| {
            output.preview(&labels, start);
            Ok(())
        });
        previewed.map_err(Failure::into_error).context("cannot read the newest samples")?;
        output.check_labels()?;
    }
    while next <= end {
        let window = TimeRange::new(next, end.min(Timestamp((next.0 / WINDOW.0 + 1) * WINDOW.0 - 1)));
        let mut attempt =
            || read(source, &selectors, window, &mut |labels, samples| push(labels, samples, window, output));
        // The first call is not tried again, so that a wrong address fails at once.
        let read = if has_answered {
            with_retries(&*observer, attempt)
        } else {
            attempt().map_err(Failure::into_error)
        };
        read.with_context(|| format!("cannot read the samples from {}", window.min.rfc3339()))?;
        (next, has_answered) = (window.max + Interval(1), true);
        output.reach(SECTION, next.0 as u64, (next - start).0 as f64 / ((end - start).0 + 1) as f64);
    }
    Ok(())
}

/// The start of the first window with any series, by bisection.
fn oldest(source: &Endpoint, end: Timestamp) -> Result<Timestamp> {
    let (mut low, mut high) = (0, end.0.max(0) / WINDOW.0);
    while low < high {
        let middle = (low + high) / 2;
        let until = Timestamp((middle + 1) * WINDOW.0 - 1).seconds().to_string();
        let query = [("start", "0".to_owned()), ("end", until), ("limit", "1".to_owned())];
        if source.names("labels", &query, LOOKUP_TIMEOUT)?.is_empty() {
            low = middle + 1
        } else {
            high = middle
        }
    }
    Ok(Timestamp(low * WINDOW.0))
}

fn request(selectors: &[Vec<Matcher>], range: TimeRange) -> Result<Vec<u8>> {
    let has_name = Matcher::new(METRIC_NAME, MatchOp::NotEqual, "")?;
    let query = |selector: &Vec<Matcher>| {
        // Prometheus selects nothing where every matcher also accepts an absent label.
        let accepts_all = selector.iter().all(|matcher| matcher.matches(""));
        let matchers = selector.iter().chain(accepts_all.then_some(&has_name));
        Query { start: range.min.0, end: range.max.0, matchers: matchers.map(LabelMatcher::from).collect() }
    };
    let request = ReadRequest {
        queries: if selectors.is_empty() {
            vec![query(&vec![])]
        } else {
            selectors.iter().map(query).collect()
        },
        accepted_response_types: vec![STREAMED_XOR_CHUNKS, SAMPLES],
    };
    Ok(snap::raw::Encoder::new().compress_vec(&request.encode_to_vec())?)
}

fn push(labels: Labels, mut samples: Samples, window: TimeRange, output: &mut Output) -> Result<()> {
    // A chunk may reach over the window's edges.
    samples.retain(|time| window.contains(time));
    let times = samples.floats.iter().map(|s| s.0).chain(samples.histograms.iter().map(|s| s.0));
    let range = times.fold(TimeRange::EMPTY, |range, time| range.union(TimeRange::new(time, time)));
    output.relabel(&labels, range).and_then(|labels| output.push(&labels, samples))
}

type Visit<'a> = &'a mut dyn FnMut(Labels, Samples) -> Result<()>;

fn read(
    source: &Endpoint,
    selectors: &[Vec<Matcher>],
    window: TimeRange,
    visit: Visit,
) -> Result<(), Failure> {
    let request = request(selectors, window).map_err(Failure::Permanent)?;
    let reply = source.call(Method::POST, "read", HEADERS, &request, Some(TIMEOUT));
    let reply = reply.map_err(|error| Failure::unreachable(source, error))?;
    let kind = reply.media_type().to_owned();
    if !reply.status.is_success() || !kind.ends_with("protobuf") {
        return Err(Failure::of_reply(source, reply));
    }
    let mut body = BufReader::with_capacity(256 << 10, reply.body);
    if kind != "application/x-streamed-protobuf" {
        let mut packed = vec![];
        let read = body.take(MAX_UNSTREAMED_BYTES as u64).read_to_end(&mut packed);
        read.map_err(|error| Failure::Transient(error.into()))?;
        return read_unstreamed(&packed, visit).map_err(Failure::Permanent);
    }
    while let Some(response) =
        next_frame(&mut body).context("the reply broke off").map_err(Failure::Transient)?
    {
        for series in response.series {
            let labels = Labels::from_pairs(series.labels.iter().map(|label| (&*label.name, &*label.value)));
            for chunk in series.chunks {
                let samples = decode_chunk(chunk.encoding.min(255) as u8, &chunk.data);
                let samples = samples.with_context(|| format!("series {labels}"));
                samples.and_then(|samples| visit(labels.clone(), samples)).map_err(Failure::Permanent)?;
            }
        }
    }
    Ok(())
}

/// A frame of the stream is a length, a checksum and one message.
fn next_frame(body: &mut impl BufRead) -> Result<Option<ChunkedReadResponse>> {
    let mut length = vec![];
    while length.last().is_none_or(|byte| *byte >= 0x80) && length.len() < 10 {
        if body.by_ref().take(1).read_to_end(&mut length)? == 0 {
            return if length.is_empty() { Ok(None) } else { Err(anyhow!("a frame is cut short")) };
        }
    }
    let size = luciola_model::varint::take(&mut &length[..]).filter(|size| *size <= MAX_FRAME_BYTES);
    let mut frame = vec![];
    body.take(4 + size.context("a frame is too long")?).read_to_end(&mut frame)?;
    match frame.split_first_chunk() {
        Some((sum, message)) if crc32c(message) == u32::from_be_bytes(*sum) => {
            Ok(Some(ChunkedReadResponse::decode(message)?))
        }
        // Prometheus writes a late error into the stream as plain text.
        _ => bail!(
            "a frame is damaged: {:?}",
            String::from_utf8_lossy(&[&length, &frame[..frame.len().min(200)]].concat())
        ),
    }
}

/// The answer of a server that does not stream. Each query's result has the shape of a write request.
fn read_unstreamed(packed: &[u8], visit: Visit) -> Result<()> {
    let response = Encoding::Snappy.unpack(packed, MAX_UNSTREAMED_BYTES)?;
    let limits = Limits {
        max_body_bytes: MAX_UNSTREAMED_BYTES,
        max_labels: 1 << 16,
        max_label_bytes: 1 << 24,
        ..Limits::default()
    };
    let (mut rest, now) = (&response[..], Timestamp::now());
    while let Some((_, result)) = protobuf::take(&mut rest).map_err(ingest::IngestError::from)? {
        let result = result.bytes().map_err(ingest::IngestError::from)?;
        let decoded =
            ingest::decode(Format::RemoteWrite1, Encoding::Identity, result, &limits, now, Timestamp::MIN)?;
        ensure!(decoded.refused.is_empty(), "{}", decoded.refused);
        for series in decoded.batch.series() {
            let histograms = series.extras.iter().filter_map(|extra| match extra {
                Extra::Histogram(time, histogram) => Some((*time, (**histogram).clone())),
                _ => None,
            });
            visit(
                series.labels.to_labels(),
                Samples { floats: series.floats.to_vec(), histograms: histograms.collect() },
            )?;
        }
    }
    Ok(())
}
