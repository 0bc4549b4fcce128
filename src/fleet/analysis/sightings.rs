//! What each series of utilisation says by itself. They are read in the order of the files: a GPU's series, one for
//! each job, lie far apart, and reading them together would fetch each page many times.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use luciola_model::Interval;
use luciola_sql::extension::{Bounds, Piece, Series};

use crate::presence::presence;
use crate::reader::{Fold, Need, Reader, Selected};
use crate::readings;
use crate::spans::{Span, Spans};

/// How much to find out.
#[derive(Clone, Copy)]
pub enum Detail {
    /// Only who held each GPU, for which no value is read.
    Holds,
    Blanks,
    /// Also the unused stretches of at least this length.
    Unused(Interval),
}

#[derive(Default)]
pub struct Sighting {
    pub present: Spans,
    pub blank: Spans,
    /// When it was above 0, and the pauses that are too short to count as unused.
    pub used: Spans,
}

/// One for each piece, in their order.
pub async fn sightings(
    reader: &Reader,
    selected: &Selected,
    pieces: &[Piece],
    detail: Detail,
) -> Result<Vec<Sighting>> {
    reader.memory.try_grow(pieces.len() * size_of::<Sighting>())?;
    if matches!(detail, Detail::Holds) {
        let mut series = Vec::from_iter(pieces.iter().map(|piece| piece.series));
        series.sort_unstable();
        series.dedup();
        let all = presence(reader, selected, &series).await?;
        reader.memory.try_grow(all.iter().map(Spans::bytes).sum())?;
        let present = pieces.iter().map(|piece| all[piece.series as usize].within(Span::of(piece.window)));
        return Ok(present.map(|present| Sighting { present, ..Sighting::default() }).collect());
    }
    let each = pieces.iter().map(|&piece| vec![piece]).enumerate().collect();
    let mut found = reader.fold(selected, each, Need::Values, Sight(detail, reader.memory.clone())).await?;
    Ok((0..pieces.len()).map(|place| found.remove(&place).unwrap_or_default()).collect())
}

struct Sight(Detail, Arc<MemoryReservation>);

impl Fold<usize, Piece> for Sight {
    type Output = Sighting;
    type State = Sighting;

    fn add(&self, _: &usize, _: &Piece, series: &mut Series, seen: &mut Sighting) -> Result<()> {
        seen.present = readings::presence(series);
        seen.blank = readings::spans(series, Bounds::above(100.0));
        if let Detail::Unused(least) = self.0 {
            // The copy leaves behind the room of the many short spans.
            seen.used = readings::spans(series, Bounds::above(0.0)).bridged(Interval(least.0 - 1)).clone();
        }
        self.1.try_grow(seen.present.bytes() + seen.blank.bytes() + seen.used.bytes())
    }

    fn finish(&self, _: &usize, seen: Sighting) -> Result<Option<Sighting>> {
        Ok(Some(seen))
    }
}
