//! Instants and lengths of time, to the millisecond. Arithmetic saturates, so that no input
//! overflows.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

/// A length of time in milliseconds; negative where it points backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Interval(pub i64);

/// The instants from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub min: Timestamp,
    pub max: Timestamp,
}

/// A UTC day, counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Day(pub i64);

impl Timestamp {
    pub const MIN: Timestamp = Timestamp(i64::MIN);
    pub const MAX: Timestamp = Timestamp(i64::MAX);

    pub fn now() -> Timestamp {
        Timestamp(chrono::Utc::now().timestamp_millis())
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub fn rfc3339(self) -> String {
        let time = chrono::DateTime::from_timestamp_millis(self.0);
        time.map_or_else(
            || self.0.to_string(),
            |time| time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true),
        )
    }

    #[inline]
    pub fn day(self) -> Day {
        Day(self.0.div_euclid(Interval::DAY.0))
    }
}

impl Interval {
    pub const SECOND: Interval = Interval(1000);
    pub const MINUTE: Interval = Interval(60_000);
    pub const HOUR: Interval = Interval(3_600_000);
    pub const DAY: Interval = Interval(86_400_000);

    #[inline]
    pub const fn times(self, factor: i64) -> Interval {
        Interval(self.0.saturating_mul(factor))
    }

    /// Rounded as Go's `Duration.Seconds` rounds: whole seconds plus the fraction.
    pub fn seconds(self) -> f64 {
        (self.0 / 1000) as f64 + (self.0 % 1000) as f64 / 1000.0
    }
}

/// A negative interval gives zero.
impl From<Interval> for Duration {
    fn from(interval: Interval) -> Duration {
        Duration::from_millis(interval.0.max(0) as u64)
    }
}

impl TimeRange {
    pub const ALL: TimeRange = TimeRange { min: Timestamp::MIN, max: Timestamp::MAX };
    pub const EMPTY: TimeRange = TimeRange { min: Timestamp::MAX, max: Timestamp::MIN };

    #[inline]
    pub fn new(min: Timestamp, max: Timestamp) -> TimeRange {
        TimeRange { min, max }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.min > self.max
    }

    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.min <= time && time <= self.max
    }

    #[inline]
    pub fn covers(self, other: TimeRange) -> bool {
        self.min <= other.min && other.max <= self.max
    }

    #[inline]
    pub fn overlaps(self, other: TimeRange) -> bool {
        !self.intersection(other).is_empty()
    }

    #[inline]
    pub fn intersection(self, other: TimeRange) -> TimeRange {
        TimeRange { min: self.min.max(other.min), max: self.max.min(other.max) }
    }

    /// The smallest range that holds both.
    #[inline]
    pub fn union(self, other: TimeRange) -> TimeRange {
        TimeRange { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    #[inline]
    pub fn include(&mut self, time: Timestamp) {
        *self = self.union(TimeRange::new(time, time));
    }
}

impl Day {
    pub fn first_of_month(self) -> Day {
        let start = chrono::DateTime::from_timestamp_millis(self.range().min.0);
        Day(self.0 - start.map_or(0, |start| i64::from(chrono::Datelike::day0(&start))))
    }

    /// All times of its month.
    pub fn month(self) -> TimeRange {
        let first = self.first_of_month();
        TimeRange::new(first.range().min, Day(Day(first.0 + 31).first_of_month().0 - 1).range().max)
    }

    #[inline]
    pub fn range(self) -> TimeRange {
        let min = Timestamp(Interval::DAY.times(self.0).0);
        TimeRange::new(min, min + Interval(Interval::DAY.0 - 1))
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match chrono::DateTime::from_timestamp_millis(self.range().min.0) {
            Some(start) => start.date_naive().fmt(f),
            None => self.0.fmt(f),
        }
    }
}

impl Add<Interval> for Timestamp {
    type Output = Timestamp;
    #[inline]
    fn add(self, interval: Interval) -> Timestamp {
        Timestamp(self.0.saturating_add(interval.0))
    }
}

impl Sub<Interval> for Timestamp {
    type Output = Timestamp;
    #[inline]
    fn sub(self, interval: Interval) -> Timestamp {
        Timestamp(self.0.saturating_sub(interval.0))
    }
}

impl Sub for Timestamp {
    type Output = Interval;
    #[inline]
    fn sub(self, earlier: Timestamp) -> Interval {
        Interval(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Interval {
    type Output = Interval;
    #[inline]
    fn add(self, other: Interval) -> Interval {
        Interval(self.0.saturating_add(other.0))
    }
}
