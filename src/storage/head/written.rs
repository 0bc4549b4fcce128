//! How far back in time a head's later commits wrote, so that a cached result can keep its steps before that.

use luciola_model::{Interval, Timestamp};

/// Times are rounded down to this, so that the many commits of one round of scrapes make one entry.
const PRECISION: Interval = Interval::SECOND.times(30);
const MOST_ENTRIES: usize = 128;

/// The number of a commit, and a time before which neither it nor any commit since the entry before has written.
/// Both rise from entry to entry.
#[derive(Clone, Default)]
pub struct WrittenTimes(Vec<(u64, Timestamp)>);

impl WrittenTimes {
    pub(super) fn note(&mut self, commit: u64, oldest: Timestamp) {
        let oldest = oldest - Interval(oldest.0.rem_euclid(PRECISION.0));
        self.0.truncate(self.0.partition_point(|entry| entry.1 < oldest));
        self.0.push((commit, oldest));
        if self.0.len() > MOST_ENTRIES {
            self.0[0].0 = self.0.remove(1).0;
        }
    }

    /// No commit after `commit` wrote before this time. `None` if there was none.
    pub fn oldest_after(&self, commit: u64) -> Option<Timestamp> {
        self.0.iter().find(|entry| entry.0 > commit).map(|entry| entry.1)
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_is_never_too_late_and_for_recent_commits_close() {
        let (mut written, mut times) = (WrittenTimes::default(), vec![]);
        let mut random = fastrand::Rng::with_seed(1);
        for commit in 1..600 {
            let delay = if random.u8(..50) == 0 { random.i64(0..900_000) } else { random.i64(0..5000) };
            times.push(Timestamp(commit as i64 * 20_000 - 1_000_000 - delay));
            written.note(commit, times[times.len() - 1]);
            for earlier in 0..commit {
                let exact = *times[earlier as usize..].iter().min().unwrap();
                let slack = exact - written.oldest_after(earlier).unwrap();
                assert!(slack.0 >= 0 && (slack < PRECISION || commit - earlier > 100), "{commit} {earlier}");
            }
            assert_eq!(written.oldest_after(commit), None);
        }
        assert!(written.0.len() <= MOST_ENTRIES);
    }
}
