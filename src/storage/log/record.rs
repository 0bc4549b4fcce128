//! What one log record holds: the series that are new to its segment, then samples, then metadata.

use std::sync::Arc;

use luciola_model::{LabelsRef, Metadata, Timestamp, varint};

use super::Record;
use crate::head::stream::{self, StreamReader, StreamWriter};
use crate::head::{Head, HeadWriter, SeriesId};

impl Record<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Record { writer, new_series, samples, metadata } = *self;
        varint::put(out, new_series.iter().len() as u64);
        new_series.iter().for_each(|labels| varint::put_bytes(out, labels.encoded()));

        let near =
            samples.iter().find_map(|series| series.1.floats.first()).map_or(Timestamp(0), |first| first.0);
        varint::put_signed(out, near.0);
        varint::put(out, samples.len() as u64);
        for (id, series) in samples {
            varint::put(out, writer.number(*id).expect("it has entered the head").into());
            varint::put(out, series.floats.len() as u64);
            let mut stream = StreamWriter::near(near);
            series.floats.iter().for_each(|&(time, value)| stream.write(out, time, value));
            varint::put(out, series.extras.len() as u64);
            series.extras.iter().for_each(|extra| stream::write_extra(out, extra));
        }

        varint::put(out, metadata.len() as u64);
        for Metadata { family, kind, help, unit } in metadata {
            [family, kind, help, unit].iter().for_each(|text| varint::put_bytes(out, text.as_bytes()));
        }
    }
}

/// Makes a head of the records of its segment.
pub struct Replayer {
    writer: HeadWriter,
    /// By their numbers in the segment.
    series: Vec<SeriesId>,
}

impl Replayer {
    pub fn new(head: Arc<Head>) -> Replayer {
        Replayer { writer: HeadWriter::new(head), series: vec![] }
    }

    /// `None` where the record is malformed.
    pub fn add(&mut self, mut record: &[u8]) -> Option<()> {
        let input = &mut record;
        for _ in 0..varint::take(input)? {
            self.series.push(self.writer.find_or_enter(LabelsRef::from_encoded(varint::take_bytes(input)?)?));
        }

        let near = Timestamp(varint::take_signed(input)?);
        let (mut series, mut floats, mut extras) = (vec![], vec![], vec![]);
        for _ in 0..varint::take(input)? {
            let id = *self.series.get(usize::try_from(varint::take(input)?).ok()?)?;
            let (mut stream, first_float, first_extra) =
                (StreamReader::near(near), floats.len(), extras.len());
            for _ in 0..varint::take(input)? {
                floats.push(stream.read(input)?);
            }
            for _ in 0..varint::take(input)? {
                extras.push(stream::read_extra(input)?);
            }
            series.push((id, first_float..floats.len(), first_extra..extras.len()));
        }
        self.writer.commit(series.into_iter().map(|series| (series.0, &floats[series.1], &extras[series.2])));

        for _ in 0..varint::take(input)? {
            let mut text = || String::from_utf8(varint::take_bytes(input)?.to_vec()).ok();
            let entry = Metadata { family: text()?, kind: text()?, help: text()?, unit: text()? };
            self.writer.head.metadata.lock().insert(entry);
        }
        input.is_empty().then_some(())
    }
}

#[cfg(test)]
mod tests {
    use luciola_model::histogram::testing::exponential;
    use luciola_model::{BatchSeries, Exemplar, Extra, Labels, LabelsList, STALE, TimeRange};

    use super::*;
    use crate::series::LooseSamples;

    #[test]
    fn fuzz_log_records() {
        let (mut writer, mut example) = (HeadWriter::new(Head::new(1)), vec![]);
        let labels = Labels::from_pairs([("__name__", "m"), ("gpu", "é")]);
        let (time, fingerprint) = (Timestamp(1 << 40), labels.view().fingerprint());
        let floats = [1.0, 1.0, 2.25, STALE, 1e300].map(|value| (time, value));
        let extras = [
            Extra::Histogram(time, Box::new(exponential(1, -2, &[1.0, 2.5]))),
            Extra::Start { time, start: Timestamp(5) },
            Extra::Exemplar(Exemplar { time, value: 1.0, labels: labels.clone() }),
        ];
        let id = writer.find_or_enter(labels.view());
        let series = BatchSeries { labels: labels.view(), fingerprint, floats: &floats, extras: &extras };
        let metadata =
            Metadata { family: "m".into(), kind: "gauge".into(), help: "h".into(), unit: "".into() };
        let mut new_series = LabelsList::default();
        new_series.push(labels.view());
        Record { writer: &writer, new_series: &new_series, samples: &[(id, series)], metadata: &[metadata] }
            .encode(&mut example);

        let taken = luciola_testing::fuzzing::fuzz(&[example], &[], |record| {
            let head = Head::new(1);
            let is_taken = Replayer::new(head.clone()).add(record).is_some();
            let mut count = 0;
            for stripe in head.stripes() {
                for id in 0..stripe.index().len() as u32 {
                    let mut samples = LooseSamples::default();
                    stripe.samples.read().read(id, &mut samples);
                    count += (samples.floats.len() + samples.histograms.len()) as u64;
                    samples.settle(TimeRange::ALL);
                }
            }
            assert_eq!(count, head.totals().samples);
            is_taken
        });
        assert!(taken[0] > 480, "{taken:?}");
    }
}
