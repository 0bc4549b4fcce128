//! Collects the warnings and infos that come with an answer, in Prometheus' words. It may call `language`
//! and `model`.

mod kinds;

use std::fmt;
use std::hash::BuildHasher;
use std::mem::discriminant;

use foldhash::quality::RandomState;
use hashbrown::HashMap;
use luciola_model::text::format_float_compact;
use parking_lot::RwLock;

pub use self::kinds::{Annotation, Operation, Repair};
use crate::language::Span;

/// An answer shows this many warnings, and as many infos.
const MAX_SHOWN: usize = 10;
/// At most this many of each are kept, to count those that are not shown. Without a limit, a message that
/// differs at every step would take any amount of memory.
const MAX_HELD: usize = 10_000;

/// Collects one query's annotations from all threads, each message once.
#[derive(Default)]
pub struct Annotations {
    hasher: RandomState,
    /// Warnings, then infos, each keyed by a hash of its kind and arguments. Each lock guards its own map,
    /// and only one is held at a time.
    levels: [RwLock<HashMap<u64, Raised>>; 2],
}

/// Raises annotations about one series of the expression at `position`.
#[derive(Clone, Copy)]
pub struct Annotator<'a> {
    pub annotations: &'a Annotations,
    pub position: usize,
    pub metric: &'a str,
}

impl Annotator<'_> {
    pub fn raise(&self, annotation: Annotation) {
        self.annotations.raise(annotation, self.position);
    }
}

/// An annotation on its way from another node.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Relayed {
    /// 0 for a warning, 1 for an info.
    level: usize,
    message: String,
    position: usize,
}

struct Raised {
    message: String,
    position: usize,
    tally: Option<Tally>,
}

/// How often a message was raised, for those few messages that say so.
struct Tally {
    occurrences: u64,
    repair: Option<Repair>,
}

impl Annotations {
    /// `position` is the byte offset in the query of the expression that this is about. A repeat
    /// costs a hash and a shared lock.
    pub fn raise(&self, annotation: Annotation, position: usize) {
        let key = self.hasher.hash_one((discriminant(&annotation), annotation.variables()));
        let level = &self.levels[usize::from(annotation.is_info())];
        let tally = annotation.tally();
        if tally.is_none() && level.read().get(&key).is_some_and(|raised| raised.position >= position) {
            return;
        }
        let mut held = level.write();
        if let Some(raised) = held.get_mut(&key) {
            raised.repeat(position, tally);
        } else if held.len() < MAX_HELD {
            held.insert(key, Raised { message: annotation.to_string(), position, tally });
        }
    }

    /// All annotations, to send to the node that leads the query. `None` where one has a tally, since two
    /// nodes could count the same step.
    pub fn relayed(&self) -> Option<Vec<Relayed>> {
        let mut all = vec![];
        for (level, held) in self.levels.iter().enumerate() {
            for raised in held.read().values() {
                let Raised { message, position, tally: None } = raised else { return None };
                all.push(Relayed { level, message: message.clone(), position: *position });
            }
        }
        Some(all)
    }

    pub fn add_relayed(&self, relayed: &[Relayed]) {
        for Relayed { level, message, position } in relayed.iter().cloned() {
            let mut held = self.levels[level % 2].write();
            let raised = held.entry(self.hasher.hash_one(&message)).or_insert(Raised {
                message,
                position,
                tally: None,
            });
            raised.position = raised.position.max(position);
        }
    }

    /// Adds those of another piece of the same query.
    pub fn absorb(&self, other: &Annotations) {
        for (ours, theirs) in self.levels.iter().zip(&other.levels) {
            let theirs = std::mem::take(&mut *theirs.write());
            let mut held = ours.write();
            for new in theirs.into_values() {
                let (key, has_room) = (self.hasher.hash_one(&new.message), held.len() < MAX_HELD);
                match held.get_mut(&key) {
                    Some(raised) => raised.repeat(new.position, new.tally),
                    None => held.extend(has_room.then_some((key, new))),
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.levels.iter().all(|level| level.read().is_empty())
    }

    /// Whether `render` gives each message, and none with a count.
    pub fn are_plain(&self) -> bool {
        let is_plain = |held: &HashMap<u64, Raised>| {
            held.len() <= MAX_SHOWN && held.values().all(|raised| raised.tally.is_none())
        };
        self.levels.iter().all(|level| is_plain(&level.read()))
    }

    /// Warnings and infos as the HTTP API gives them: with positions, and at most ten of each.
    pub fn render(&self, query: &str) -> (Vec<String>, Vec<String>) {
        let render = |level: &RwLock<HashMap<u64, Raised>>, name: &str| {
            let held = level.read();
            let mut all: Vec<_> = held.values().collect();
            // A relayed message has another key than the same message raised here, so both may be present.
            all.sort_by_key(|raised| (&raised.message, std::cmp::Reverse(raised.position)));
            all.dedup_by(|a, b| a.message == b.message && a.tally.is_none());
            all.sort_by_key(|raised| (raised.position, &raised.message));
            let omitted = all.len().saturating_sub(MAX_SHOWN);
            let shown = all.into_iter().take(MAX_SHOWN).map(|raised| raised.render(query));
            shown.chain((omitted > 0).then(|| format!("{omitted} more {name} annotations omitted"))).collect()
        };
        (render(&self.levels[0], "warning"), render(&self.levels[1], "info"))
    }

    /// Every message, sorted, without positions or tallies.
    #[cfg(test)]
    pub fn messages(&self) -> Vec<String> {
        let mut all = Vec::new();
        self.levels.iter().for_each(|level| all.extend(level.read().values().map(|r| r.message.clone())));
        all.sort();
        all
    }
}

impl fmt::Debug for Annotations {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Annotations").finish_non_exhaustive()
    }
}

impl Raised {
    fn repeat(&mut self, position: usize, tally: Option<Tally>) {
        // Prometheus, which goes from left to right, keeps the first position of a message with a
        // tally and the last of any other.
        if let (Some(total), Some(tally)) = (&mut self.tally, tally) {
            total.merge(tally);
            self.position = self.position.min(position);
        } else {
            self.position = self.position.max(position);
        }
    }

    fn render(&self, query: &str) -> String {
        let position = Span { start: self.position, end: self.position }.position(query);
        let tally = self.tally.as_ref().map(Tally::to_string).unwrap_or_default();
        format!("{}{tally} ({position})", self.message)
    }
}

impl Tally {
    fn merge(&mut self, other: Tally) {
        self.occurrences += other.occurrences;
        self.repair = self.repair.zip(other.repair).map(|(ours, theirs)| ours.union(theirs));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let occurrences = self.occurrences;
        let Some(repair) = self.repair else {
            return if occurrences > 1 { write!(f, " ({occurrences} occurrences)") } else { Ok(()) };
        };
        let [lowest, highest] = [repair.lowest_bound, repair.highest_bound].map(format_float_compact);
        let fall = two_digits(repair.largest_fall);
        let [first, last] = [repair.first, repair.last].map(|time| {
            let date = chrono::DateTime::from_timestamp(time.0 / 1000, 0);
            date.map_or(time.0.to_string(), |date| date.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
        });
        write!(f, ", from buckets {lowest} to {highest}, with a max diff of {fall}")?;
        write!(f, ", over {occurrences} samples from {first} to {last}")
    }
}

/// Go's `%.2g`, for a positive number.
fn two_digits(number: f64) -> String {
    let rounded = format!("{number:.1e}").parse().unwrap_or(number);
    if (100.0..1e6).contains(&rounded) {
        format!("{rounded:e}").replace('e', "e+0")
    } else {
        format_float_compact(rounded)
    }
}

impl Annotation<'_> {
    fn tally(&self) -> Option<Tally> {
        match *self {
            Annotation::StartTimeOverlap { .. } => Some(Tally { occurrences: 1, repair: None }),
            Annotation::ForcedMonotonicity { repair, .. } => {
                Some(Tally { occurrences: 1, repair: Some(repair) })
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use luciola_model::Timestamp;

    use super::*;

    #[test]
    fn a_message_is_shown_once_with_its_last_position() {
        let annotations = Annotations::default();
        for position in [1, 6, 2] {
            annotations.raise(Annotation::NotGauge { metric: "a\"b" }, position);
        }
        annotations.raise(Annotation::ReconciledCustomBuckets(Operation::Addition), 0);
        let (warnings, infos) = annotations.render("a +\n  b");
        assert_eq!(
            warnings,
            [r#"PromQL warning: this native histogram metric is not a gauge: "a\"b" (2:3)"#]
        );
        assert_eq!(infos, ["PromQL info: mismatched custom buckets were reconciled during addition (1:1)"]);
    }

    #[test]
    fn floods_are_cut_short() {
        let annotations = Annotations::default();
        (0..MAX_HELD + 5).for_each(|i| annotations.raise(Annotation::InvalidQuantile(i as f64 + 2.0), 0));
        annotations.raise(Annotation::QuantileIsNan { metric: "" }, 0);
        let (warnings, infos) = annotations.render("q");
        assert_eq!((warnings.len(), infos.len()), (11, 1));
        assert_eq!(warnings[10], "9990 more warning annotations omitted");
    }

    #[test]
    fn repairs_are_added_up() {
        let annotations = Annotations::default();
        for (time, bound, largest_fall) in [(60_000, 0.5, 1234.0), (0, 10.0, 1.0)] {
            let time = Timestamp(time);
            let repair =
                Repair { first: time, last: time, lowest_bound: bound, highest_bound: bound, largest_fall };
            annotations.raise(Annotation::ForcedMonotonicity { metric: "", repair }, 0);
        }
        let ending = "quantile), from buckets 0.5 to 10, with a max diff of 1.2e+03, over 2 samples \
                      from 1970-01-01T00:00:00Z to 1970-01-01T00:01:00Z (1:1)";
        assert!(annotations.render("q").1[0].ends_with(ending));
        assert_eq!([0.126, 99.0, 99.9, 1e-7].map(two_digits), ["0.13", "99", "1e+02", "1e-07"]);
    }
}
