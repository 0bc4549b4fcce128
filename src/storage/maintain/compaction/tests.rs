//! What compaction rewrites, and what digests cost and hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use luciola_model::{Day, Interval, Labels, Matcher, TimeRange, Timestamp, WorkspaceId, WriteBatch};
use tempfile::TempDir;

use crate::objects::Objects;
use crate::part::Part;
use crate::state::Config;
use crate::*;

const CAP: u64 = 40_000;

struct Site {
    folder: TempDir,
    store: Store,
    workspace: Arc<Workspace>,
}

impl Site {
    async fn open(folder: TempDir, change: impl Fn(&mut Config)) -> Site {
        let options = StoreOptions::new(folder.path());
        let mut config = options.config();
        change(&mut config);
        let store = Store::open_with(config, options).await.unwrap();
        Site { folder, workspace: store.workspace(&WorkspaceId::default()).unwrap(), store }
    }

    async fn new(change: impl Fn(&mut Config)) -> Site {
        Site::open(TempDir::new().unwrap(), change).await
    }

    async fn reopen(self, change: impl Fn(&mut Config)) -> Site {
        self.store.abandon().await;
        Site::open(self.folder, change).await
    }

    async fn write(&self, job: &str, series: Range<u32>, times: impl Iterator<Item = Timestamp> + Clone) {
        let (mut batch, mut random) = (WriteBatch::default(), fastrand::Rng::with_seed(1));
        for number in series {
            batch.begin_series(
                Labels::from_pairs([("__name__", "m"), ("job", job), ("n", &format!("{number:04}"))]).view(),
            );
            times.clone().for_each(|time| batch.push_float(time, random.u8(..16).into()));
        }
        self.workspace.write(batch).await.unwrap();
    }

    fn parts(&self) -> Vec<Arc<Part>> {
        self.workspace.state.contents().parts.clone()
    }

    /// Compacts, and returns how many of the parts that there were are gone.
    async fn rewritten(&self) -> usize {
        let names = || BTreeSet::from_iter(self.parts().iter().map(|part| part.name.clone()));
        let before = names();
        self.workspace.compact().await.unwrap();
        before.difference(&names()).count()
    }

    /// The number of days of each.
    fn digests(&self) -> Vec<usize> {
        let days = |digest: &Arc<digest::Digest>| digest.parts.chunk_by(|a, b| a.0 == b.0).count();
        self.workspace.state.contents().digests.iter().map(days).collect()
    }

    async fn read(&self) -> Result<Vec<(Labels, Vec<(Timestamp, f64)>)>> {
        read(self.workspace.snapshot().await?, TimeRange::ALL).await
    }

    async fn count(&self) -> usize {
        self.read().await.unwrap().iter().map(|series| series.1.len()).sum()
    }

    async fn digest_files(&self) -> Vec<String> {
        self.workspace.state.objects.list(digest::FOLDER).await.unwrap()
    }

    fn objects(&self) -> &Objects {
        &self.workspace.state.objects
    }
}

async fn read(snapshot: Snapshot, range: TimeRange) -> Result<Vec<(Labels, Vec<(Timestamp, f64)>)>> {
    let (mut reader, mut all) = (snapshot.samples(&[], range).await?, vec![]);
    while let Some(series) = reader.next().await? {
        all.push((series.labels, series.floats));
    }
    Ok(all)
}

fn minutes(days: Range<i64>, every: usize) -> impl Iterator<Item = Timestamp> + Clone {
    (days.start * 1440..days.end * 1440).step_by(every).map(|minute| Timestamp(minute * 60_000))
}

fn at(day: i64, milliseconds: i64) -> std::iter::Once<Timestamp> {
    std::iter::once(Day(day).range().min + Interval(milliseconds))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_day_larger_than_the_cap_is_several_parts_and_a_late_sample_rewrites_one() {
    let site = Site::new(|config| config.part_bytes = CAP).await;
    for half in 0..2 {
        site.write("a", 0..300, minutes(0..2, 2).map(|time| time + Interval::MINUTE.times(half))).await;
        site.workspace.flush().await.unwrap();
    }
    site.workspace.compact().await.unwrap();
    let mut parts = Vec::from_iter(site.parts().into_iter().filter(|part| part.day == Day(0)));
    parts.sort_by_key(|part| part.keys.from.clone());
    assert!(parts.len() > 5 && parts.iter().all(|part| part.bytes() < 2 * CAP), "{}", parts.len());
    assert!(parts.is_sorted_by(|a, b| a.keys.to.as_ref() == Some(&b.keys.from)));

    for (job, series, expected) in
        [("a", 150..151, 1), ("a", 150..151, 1), ("a", 999..1000, 1), ("b", 0..300, 0)]
    {
        site.write(job, series, at(0, 1 + site.count().await as i64 % 1000)).await;
        assert_eq!(site.rewritten().await, expected);
        assert_eq!(site.rewritten().await, 0);
    }
    site.write("a", 0..1, at(1, 1)).await;
    site.write("a", 299..300, at(1, 1)).await;
    assert_eq!(site.rewritten().await, 2);
    assert_eq!(site.count().await, 300 * 2880 + 3 + 300 + 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn format_1_stays_until_it_is_allowed_to_go_and_is_then_rewritten() {
    let site = Site::new(|config| config.max_format = Format::FIRST).await;
    site.write("a", 0..9, minutes(0..3, 5)).await;
    site.workspace.compact().await.unwrap();
    site.write("a", 0..9, minutes(3..4, 5)).await;
    let (before, usage) = (site.read().await.unwrap(), site.workspace.usage());
    assert_eq!((usage.parts, usage.outdated_parts, usage.digest_bytes), (3, 3, 0));

    let site = site.reopen(|_| ()).await;
    site.workspace.maintenance.flush().await.unwrap();
    site.workspace.maintenance.compact(super::Urgency::Background).await.unwrap();
    assert_eq!((site.workspace.usage().parts, site.workspace.usage().outdated_parts), (4, 0));
    assert!(site.read().await.unwrap() == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn old_days_are_packed_once_if_that_is_asked_for() {
    let site = Site::new(|_| ()).await;
    site.write("a", 0..50, minutes(0..1, 1)).await;
    site.workspace.compact().await.unwrap();
    let (before, bytes) = (site.read().await.unwrap(), site.workspace.usage().stored_bytes);
    let site = site.reopen(|config| config.pack_after = Some(Interval::DAY)).await;
    assert_eq!([site.rewritten().await, site.rewritten().await], [1, 0]);
    assert!(site.workspace.usage().stored_bytes < bytes * 2 / 3 && site.read().await.unwrap() == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_head_of_many_days_is_flushed_a_few_days_at_a_time() {
    let site = Site::new(|_| ()).await;
    site.write("a", 0..2, (-40..60).flat_map(|day| at(3 * day, 0))).await;
    let before = site.read().await.unwrap();
    site.workspace.flush().await.unwrap();
    assert!(site.parts().len() == 100 && site.read().await.unwrap() == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_month_has_one_digest_which_outlasts_late_samples_but_no_purge() {
    let site = Site::new(|config| config.min_digest_samples = 0).await;
    site.write("a", 0..5, minutes(21..33, 5)).await;
    site.workspace.compact().await.unwrap();
    assert_eq!(BTreeSet::from_iter(site.digests()), BTreeSet::from([10, 2]));
    for (day, expected) in [(22, 3), (22, 3), (23, 4), (24, 2)] {
        site.write("a", 0..1, at(day, site.count().await as i64)).await;
        site.workspace.compact().await.unwrap();
        assert_eq!(
            (site.digests().len(), site.digest_files().await.len()),
            (expected, expected),
            "day {day}"
        );
    }

    site.write("a", 7..8, at(25, 1)).await;
    site.workspace.compact().await.unwrap();
    let (before, count) = (site.digest_files().await, site.count().await);
    site.workspace.delete(&[vec![Matcher::equal("n", "0000")]], Day(25).range()).await.unwrap();
    assert_eq!(site.count().await, count - 288);
    site.workspace.compact().await.unwrap();
    let after = site.digest_files().await;
    assert_eq!((after.len(), after.iter().filter(|file| before.contains(file)).count()), (2, 1));
    assert_eq!(site.count().await, count - 288);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_digest_finds_the_series_that_its_parts_do() {
    let (site, mut random) = (Site::new(|_| ()).await, fastrand::Rng::with_seed(1));
    let month = Interval::DAY.times(31).0;
    for series in 0..200 {
        let start = random.i64(0..month);
        let times =
            Vec::from_iter((0..random.usize(1..9)).map(|_| Timestamp(start + random.i64(0..month / 4))));
        site.write("a", series..series + 1, times.into_iter()).await;
    }
    site.workspace.compact().await.unwrap();
    site.write("a", 0..9, at(9, 0)).await;
    site.workspace.compact().await.unwrap();
    assert!(site.digests().iter().any(|&days| days > 25));
    let snapshot = site.workspace.snapshot().await.unwrap();
    let plain = snapshot.clone().without_digests();
    for _ in 0..100 {
        let start = Timestamp(random.i64(0..month));
        let range = TimeRange::new(start, start + Interval(random.i64(0..month) >> random.u8(..8)));
        let selectors = [vec![Matcher::new("n", luciola_model::MatchOp::Regex, ".*[1-7]").unwrap()]];
        assert_eq!(
            snapshot.series(&selectors, range).await.unwrap(),
            plain.series(&selectors, range).await.unwrap()
        );
        let values = async |snapshot: &Snapshot| snapshot.label_values("n", &[], range).await.unwrap();
        assert_eq!(values(&snapshot).await, values(&plain).await);
        assert!(read(snapshot.clone(), range).await.unwrap() == read(plain.clone(), range).await.unwrap());
    }
    for (pattern, count) in [(".*", 3), (".*[1-7]", 3), ("none", 0)] {
        let selectors = [vec![Matcher::new("n", luciola_model::MatchOp::Regex, pattern).unwrap()]];
        let names = snapshot.label_names(&selectors, TimeRange::ALL).await.unwrap();
        assert_eq!(
            (names.len(), names),
            (count, plain.label_names(&selectors, TimeRange::ALL).await.unwrap())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_or_lost_digest_costs_one_read_at_most_and_is_made_again() {
    let (mut site, mut random) = (Site::new(|_| ()).await, fastrand::Rng::with_seed(1));
    site.write("a", 0..20, minutes(0..3, 400)).await;
    site.workspace.compact().await.unwrap();
    let (right, mut failures) = (site.read().await.unwrap(), 0);
    for round in 0..20 {
        let name = site.digest_files().await.remove(0);
        let sound = site.objects().get(&name).await.unwrap();
        let mut bytes = sound.to_vec();
        bytes[random.usize(..sound.len())] ^= 1;
        match round {
            0 => site.objects().delete([name.clone()]).await.unwrap(),
            _ => site.objects().replace(&name, bytes).await.unwrap(),
        }
        site = site.reopen(|_| ()).await;
        if let Err(error) = site.read().await {
            assert!(round > 0 && error.to_string().contains(&name), "{error}");
            failures += 1;
        }
        assert!(site.read().await.unwrap() == right);
        site.workspace.compact().await.unwrap();
        match &site.digest_files().await[..] {
            [same] if *same == name => site.objects().replace(&name, sound).await.unwrap(),
            others => assert_eq!(others.len(), 1),
        }
    }
    assert!(failures > 2, "{failures}");
}
