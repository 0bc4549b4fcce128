//! This node's heads, as a read on another node needs them.

use luciola_model::{Extra, LabelsRef, Metadata, Timestamp};

use crate::head::Stripe;
use crate::peers::{Detail, ExcerptRequest};
use crate::series::LooseSamples;
use crate::state::{State, View};
use crate::{Result, StorageError};

pub struct OwnHeads(View);

impl OwnHeads {
    /// Fails unless this node writes `log`.
    pub(crate) fn of(state: &State, log: &str) -> Result<OwnHeads> {
        let view = state.view();
        if view.own_log() != Some(log) {
            return Err(StorageError::Unavailable(format!("this node does not write log {log}")));
        }
        Ok(OwnHeads(view))
    }

    /// The catalog at this number has in parts whatever has left these heads.
    pub fn catalog_number(&self) -> u64 {
        self.0.contents.number
    }

    /// Empty unless the request is for metadata.
    pub fn metadata(&self, request: &ExcerptRequest) -> Vec<Metadata> {
        let heads = self.0.heads.iter().filter(|_| request.detail == Detail::Metadata);
        heads.flat_map(|head| head.metadata.lock().clone()).collect()
    }

    /// Visits each series that the request asks for, with its floats and its other samples.
    pub fn for_each_series(
        &self,
        request: &ExcerptRequest,
        mut visit: impl FnMut(LabelsRef, &[(Timestamp, f64)], &[Extra]),
    ) {
        for head in self.0.heads.iter().filter(|_| request.detail != Detail::Metadata).map(|head| head.pin())
        {
            head.stripes()
                .iter()
                .for_each(|stripe| self.visit_stripe(stripe, head.commit, request, &mut visit));
        }
    }

    fn visit_stripe(
        &self,
        stripe: &Stripe,
        commit: u64,
        request: &ExcerptRequest,
        visit: &mut impl FnMut(LabelsRef, &[(Timestamp, f64)], &[Extra]),
    ) {
        let index = stripe.index();
        let mut series = index.matching_any(&request.selectors.0);
        series.retain(|&series| stripe.samples.read().may_have(series, request.range));
        if let Some(shard) = &request.shard {
            shard.retain(&self.0.contents.order, &index, &mut series);
        }
        let (mut reader, mut loose, mut extras) = (index.reader(), LooseSamples::default(), vec![]);
        for series in series {
            loose.clear();
            let samples = stripe.samples.read();
            match (request.detail, samples.range(series)) {
                (Detail::Exemplars, _) if !samples.has_extras(series) => continue,
                (Detail::Labels, range) if !range.overlaps(request.range) => continue,
                (Detail::Labels, range) => loose.floats.extend([(range.min, 0.0), (range.max, 0.0)]),
                _ => {
                    samples.read_as_of(commit, series, request.range.min, &mut loose);
                    loose.settle(request.range);
                }
            }
            drop(samples);
            if request.detail == Detail::Exemplars {
                loose.floats.clear();
                loose.histograms.clear();
            }
            extras.clear();
            extras.extend(loose.histograms.drain(..).map(|(time, h)| Extra::Histogram(time, Box::new(h))));
            extras.extend(loose.starts.drain(..).map(|(time, start)| Extra::Start { time, start }));
            extras.extend(loose.exemplars.drain(..).map(Extra::Exemplar));
            if !loose.floats.is_empty() || !extras.is_empty() {
                visit(reader.read(&index, series), &loose.floats, &extras);
            }
        }
    }
}
