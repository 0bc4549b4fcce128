//! Finds the series of a selector, once for all places in a query that ask for the same.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use luciola_model::{Labels, METRIC_NAME, Matcher, TimeRange};
use luciola_storage::{Projection, Selection, Streams};

use super::names::SeriesName;
use super::need::WantedLabels;
use super::{Planner, Scope};
use crate::annotations::Annotation;
use crate::error::Result;

#[derive(Clone)]
pub struct Selected {
    pub labels: Arc<Vec<Labels>>,
    pub selection: Arc<Selection>,
    pub description: String,
    pub projected: bool,
    pub times: TimeRange,
}

#[derive(PartialEq)]
pub struct Asked {
    matchers: String,
    times: TimeRange,
    streams: Streams,
    labels: Option<WantedLabels>,
}

impl Planner {
    pub(super) async fn select(
        &mut self,
        matchers: &[Matcher],
        times: TimeRange,
        streams: Streams,
        scope: &Scope,
    ) -> Result<Selected> {
        let labels = scope.need.projection(matchers).filter(|_| self.context.shortcuts.projection);
        let text = Vec::from_iter(matchers.iter().map(Matcher::to_string)).join(", ");
        let asked = Asked { matchers: text, times, streams, labels };
        let selected = match self.selections.iter().find(|known| known.0 == asked) {
            Some(known) => known.1.clone(),
            None => {
                let selected = self.search(matchers, &asked).await?;
                self.selections.extend(self.context.shortcuts.sharing.then(|| (asked, selected.clone())));
                selected
            }
        };
        let series = selected.labels.len();
        self.context.expect_work(selected.selection.weight() + (series * scope.grid.count) as u64)?;
        self.budget.spend_on::<SeriesName>(series)?;
        self.context.read.series.fetch_add(series as u64, Relaxed);
        Ok(selected)
    }

    async fn search(&mut self, matchers: &[Matcher], asked: &Asked) -> Result<Selected> {
        let (selectors, times, mut wanted) = ([matchers.to_vec()], asked.times, asked.labels.as_ref());
        for warning in self.snapshot.warnings(&selectors, times) {
            self.context.annotations.raise(Annotation::Store(&warning), 0);
        }
        let (labels, selection) = loop {
            let projection = wanted.map_or(Projection::All, |wanted| Projection::Only(wanted.read.clone()));
            let (labels, selection) = self
                .snapshot
                .select_within(&selectors, times, asked.streams, &projection, |bytes| {
                    self.budget.spend(bytes)
                })
                .await?;
            let Some(WantedLabels { forbidden, .. }) = wanted else { break (labels, selection) };
            let is_forbidden = |label: (&str, &str)| forbidden.iter().any(|name| name == label.0);
            if !labels.chunk_by(|a, b| a == b).any(|same| same[0].iter().any(is_forbidden)) {
                break (labels, selection);
            }
            wanted = None;
        };
        let shown = wanted.map_or("all".to_owned(), |WantedLabels { read, forbidden }| {
            let asked = read.iter().filter(|&name| name != METRIC_NAME && !forbidden.contains(name));
            format!("[{}]", asked.cloned().collect::<Vec<_>>().join(", "))
        });
        let (series, parts) = (labels.len(), selection.part_count());
        Ok(Selected {
            description: format!("{{{}}}, series={series}, parts={parts}, labels={shown}", asked.matchers),
            labels: labels.into(),
            selection: Arc::new(selection),
            projected: wanted.is_some(),
            times,
        })
    }
}
