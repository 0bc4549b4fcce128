//! The two forms of answer: one `ReadResponse`, or a stream of `ChunkedReadResponse` frames.

use bytes::Bytes;
use futures::{StreamExt, stream};
use luciola_ingest::WireHistogram;
use luciola_ingest::protobuf::{put_bytes, put_double, put_integer};
use luciola_model::{Histogram, crc32c, is_stale, varint};
use luciola_storage::{RawReader, RawSeries, Snapshot};
use luciola_tsdb::chunks::{self, Chunk};
use prost::Message;

use super::request::Query;
use super::{ReadError, ReadReply};

/// What a float sample takes in the unstreamed form. Histograms and labels count by their size.
const SAMPLE_BYTES: usize = 18;
/// A longer series goes on in another frame. Clients refuse frames over 50 MB, and some take each
/// frame for a series of its own, so the cut comes late.
const FRAME_BYTES: usize = 16 << 20;
/// Frames are gathered into pieces of about this size before they are sent.
const PIECE_BYTES: usize = 64 << 10;

pub async fn whole(
    queries: Vec<Query>,
    snapshot: Snapshot,
    max_samples: usize,
) -> Result<ReadReply, ReadError> {
    let mut response = Vec::new();
    for query in queries {
        let (mut reader, mut result) = (snapshot.samples(&query.matchers, query.range).await?, Vec::new());
        while let Some(series) = reader.next().await? {
            let message = time_series(series);
            // In the result, in the response, and packed.
            snapshot.spend(3 * message.len())?;
            put_bytes(&mut result, 1, &message);
            if (response.len() + result.len()) / SAMPLE_BYTES > max_samples {
                return Err(ReadError::Refused(format!(
                    "the answer is over the limit of {max_samples} samples: ask for less, or accept STREAMED_XOR_CHUNKS"
                )));
            }
        }
        put_bytes(&mut response, 1, &result);
    }
    let packed = snap::raw::Encoder::new()
        .compress_vec(&response)
        .map_err(|error| ReadError::Refused(error.to_string()))?;
    let body = stream::iter([Ok(Bytes::from(packed))]).boxed();
    Ok(ReadReply { content_type: "application/x-protobuf", content_encoding: Some("snappy"), body })
}

fn time_series(mut series: RawSeries) -> Vec<u8> {
    // Prometheus skips samples when it reads a series of both kinds, so the markers must not make it one.
    if !series.histograms.is_empty() && series.floats.iter().all(|sample| is_stale(sample.1)) {
        let marker = |(time, sum)| (time, Histogram { sum, ..Histogram::default() });
        series.histograms.extend(series.floats.drain(..).map(marker));
        series.histograms.sort_by_key(|sample| sample.0);
    }
    let (mut message, mut sample) = (series.labels.view().encoded().to_vec(), Vec::new());
    for (time, value) in series.floats {
        sample.clear();
        put_double(&mut sample, 1, value);
        put_integer(&mut sample, 2, time.0);
        put_bytes(&mut message, 2, &sample);
    }
    for (time, histogram) in series.histograms {
        put_bytes(&mut message, 4, &WireHistogram::new(time, histogram).encode_to_vec());
    }
    message
}

pub async fn streamed(queries: Vec<Query>, snapshot: Snapshot) -> Result<ReadReply, ReadError> {
    let mut frames = Frames { queries, snapshot, index: 0, reader: None };
    // Read ahead, so that an early failure still gets a status of its own.
    let first = frames.next_piece().await?;
    let rest = stream::try_unfold(frames, async |mut frames| {
        Ok(frames.next_piece().await?.map(|piece| (piece, frames)))
    });
    Ok(ReadReply {
        content_type: "application/x-streamed-protobuf; proto=prometheus.ChunkedReadResponse",
        content_encoding: None,
        body: stream::iter(first.map(Ok)).chain(rest).boxed(),
    })
}

struct Frames {
    queries: Vec<Query>,
    snapshot: Snapshot,
    /// Of the query that `reader` answers.
    index: usize,
    reader: Option<RawReader>,
}

impl Frames {
    async fn next_piece(&mut self) -> Result<Option<Bytes>, ReadError> {
        let mut piece = Vec::new();
        while piece.len() < PIECE_BYTES
            && let Some(query) = self.queries.get(self.index)
        {
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None => self.snapshot.samples(&query.matchers, query.range).await?,
            };
            match reader.next().await? {
                Some(series) => {
                    put_frames(&mut piece, &series, self.index);
                    self.reader = Some(reader);
                }
                None => self.index += 1,
            }
        }
        Ok((!piece.is_empty()).then(|| piece.into()))
    }
}

fn put_frames(out: &mut Vec<u8>, series: &RawSeries, query_index: usize) {
    let mut chunks = chunks::of(&series.floats, &series.histograms).peekable();
    while chunks.peek().is_some() {
        let mut chunked_series = series.labels.view().encoded().to_vec();
        while let Some(chunk) = chunks.next_if(|_| chunked_series.len() < FRAME_BYTES) {
            put_bytes(&mut chunked_series, 2, &chunk_message(&chunk));
        }
        let mut frame = Vec::new();
        put_bytes(&mut frame, 1, &chunked_series);
        put_integer(&mut frame, 2, query_index as i64);
        varint::put(out, frame.len() as u64);
        out.extend_from_slice(&crc32c(&frame).to_be_bytes());
        out.extend_from_slice(&frame);
    }
}

fn chunk_message(chunk: &Chunk) -> Vec<u8> {
    let mut message = Vec::new();
    put_integer(&mut message, 1, chunk.range.min.0);
    put_integer(&mut message, 2, chunk.range.max.0);
    put_integer(&mut message, 3, chunk.encoding as i64);
    put_bytes(&mut message, 4, &chunk.data);
    message
}
