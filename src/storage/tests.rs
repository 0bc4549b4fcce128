//! The store against a plain model of it, through writes, flushes, restarts, deletions and damage.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use luciola_model::{
    Interval, Labels, Matcher, STALE, TimeRange, Timestamp, WorkspaceId, WriteBatch, is_stale,
};
use parquet::file::reader::{FileReader, SerializedFileReader};

use crate::*;

/// Values by their bits.
type Model = BTreeMap<Labels, BTreeMap<Timestamp, u64>>;

async fn open(folder: &Path) -> (Store, std::sync::Arc<Workspace>) {
    let store = Store::open(StoreOptions::new(folder)).await.unwrap();
    let workspace = store.workspace(&WorkspaceId::default()).unwrap();
    (store, workspace)
}

/// With parts so small that each job's day has several, and a digest for each day.
async fn open_tiny(folder: &Path, max_format: Format) -> (Store, std::sync::Arc<Workspace>) {
    let options = StoreOptions { max_format, ..StoreOptions::new(folder) };
    let config = state::Config { part_bytes: 200, min_digest_samples: 0, ..options.config() };
    let store = Store::open_with(config, options).await.unwrap();
    let workspace = store.workspace(&WorkspaceId::default()).unwrap();
    (store, workspace)
}

fn series(number: u64) -> Labels {
    let job = ["a", "../b%/é", "__shared__", "", &"long".repeat(80)][number as usize % 5].to_owned();
    Labels::from_pairs([
        ("__name__", &*format!("m{}", number % 3)),
        ("job", &job),
        ("n", &number.to_string()),
    ])
}

/// Each series has its own kind of values, so that every column and packing is met.
fn value(random: &mut fastrand::Rng, number: u64, time: Timestamp) -> f64 {
    let odd = [STALE, f64::NAN, -0.0, f64::INFINITY, 9.3e18, 1e-300, 1.1e18, -1.1e18];
    match number % 8 {
        _ if random.u32(..3000) == 0 => odd[random.usize(..odd.len())],
        0 => 7.0,
        1 => f64::from(random.u8(..101)),
        2 => f64::from(random.i32(-500_000..500_000)) / 1000.0,
        3 => (time.0 * 1000 + random.i64(0..999)) as f64,
        4 => f64::from_bits(random.u64(..)),
        5 if random.bool() => STALE,
        6 => f64::from(random.u8(..)) / [1.0, 10.0, 1e4][time.0 as usize / 30_000_000 % 3],
        _ => f64::from(random.u32(..)),
    }
}

async fn write_some(workspace: &Workspace, model: &mut Model, random: &mut fastrand::Rng, start: Timestamp) {
    let mut batch = WriteBatch::default();
    let (count, step) = [(1, 1), (40, 30_000), (700, 30_000), (6, 40_000_000)][random.usize(..4)];
    for number in (0..24).filter(|_| random.u8(..5) > 0).collect::<Vec<_>>() {
        let labels = series(number);
        batch.begin_series(labels.view());
        for time in (0..count).map(|i| start + Interval(i * step + number as i64 / 12)) {
            let value = value(random, number, time);
            batch.push_float(time, value);
            let kept = model.entry(labels.clone()).or_default().entry(time).or_insert(value.to_bits());
            let old = f64::from_bits(*kept);
            if is_stale(old) || (!is_stale(value) && value.total_cmp(&old).is_gt()) {
                *kept = value.to_bits();
            }
        }
    }
    workspace.write(batch).await.unwrap();
}

async fn read(workspace: &Workspace, range: TimeRange) -> Result<Model> {
    read_from(&workspace.snapshot().await?, range).await
}

async fn read_from(snapshot: &Snapshot, range: TimeRange) -> Result<Model> {
    let mut reader = snapshot.samples(&[], range).await?;
    let mut found = Model::new();
    while let Some(series) = reader.next().await? {
        assert!(series.floats.is_sorted_by(|a, b| a.0 < b.0));
        let samples = series.floats.iter().map(|(time, value)| (*time, value.to_bits())).collect();
        assert!(found.insert(series.labels, samples).is_none());
    }
    Ok(found)
}

fn clipped(model: &Model, keep: impl Fn(&Labels, Timestamp) -> bool) -> Model {
    let mut model = model.clone();
    model.iter_mut().for_each(|(labels, samples)| samples.retain(|time, _| keep(labels, *time)));
    model.retain(|_, samples| !samples.is_empty());
    model
}

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = entries.flat_map(|path| if path.is_dir() { files(&path, ending) } else { vec![path] });
    all.filter(|path| path.to_string_lossy().ends_with(ending)).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_equal_the_model_wherever_samples_lie() {
    compare_with_the_model([0, 3, 6], async |folder, _| open(folder).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_equal_the_model_in_tiny_parts() {
    compare_with_the_model([1, 4, 7], async |folder, _| open_tiny(folder, Format::NEWEST).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_equal_the_model_through_an_upgrade() {
    compare_with_the_model([2, 5, 8], open_tiny).await;
}

/// `open` is given the first format at the first start, and the newest at each restart.
async fn compare_with_the_model(
    seeds: [u64; 3],
    open: impl AsyncFn(&Path, Format) -> (Store, std::sync::Arc<Workspace>),
) {
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let (mut store, mut workspace) = open(folder.path(), Format::FIRST).await;
        let (mut model, mut now) = (Model::new(), Timestamp(0));
        for step in 0..30 {
            let moment = |random: &mut fastrand::Rng| Timestamp(random.i64(0..=now.0) / 30_000 * 30_000);
            match random.u8(..10) {
                0 | 1 => workspace.flush().await.unwrap(),
                2 => workspace.compact().await.unwrap(),
                3 => {
                    store.abandon().await;
                    (store, workspace) = open(folder.path(), Format::NEWEST).await;
                }
                4 => {
                    let range = TimeRange::new(moment(&mut random), moment(&mut random));
                    workspace.delete(&[vec![Matcher::equal("__name__", "m1")]], range).await.unwrap();
                    model = clipped(&model, |labels, time| {
                        labels.get("__name__") != "m1" || !range.contains(time)
                    });
                }
                5 => {
                    let late = moment(&mut random);
                    write_some(&workspace, &mut model, &mut random, late).await;
                }
                _ => {
                    write_some(&workspace, &mut model, &mut random, now).await;
                    now = now + Interval::HOUR.times(6);
                }
            }
            let part = TimeRange::new(Timestamp(random.i64(0..=now.0)), now - Interval::HOUR.times(2));
            let of_part = clipped(&model, |_, time| part.contains(time));
            for (range, expected) in [(TimeRange::ALL, &model), (part, &of_part)] {
                assert!(
                    read(&workspace, range).await.unwrap() == *expected,
                    "seed {seed}, step {step}, {range:?}"
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_series_longer_than_a_chunk_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let (_store, workspace) = open(folder.path()).await;
    let (mut batch, mut model, mut random) =
        (WriteBatch::default(), Model::new(), fastrand::Rng::with_seed(1));
    for number in [3, 4, 5] {
        batch.begin_series(series(number).view());
        for time in (0..90_000).map(Timestamp) {
            let value = value(&mut random, number, time);
            batch.push_float(time, value);
            model.entry(series(number)).or_default().insert(time, value.to_bits());
        }
    }
    workspace.write(batch).await.unwrap();
    workspace.compact().await.unwrap();
    assert!(read(&workspace, TimeRange::ALL).await.unwrap() == model);
}

async fn compacted_store(folder: &Path) -> Model {
    let (store, workspace) = open(folder).await;
    let (mut model, mut random) = (Model::new(), fastrand::Rng::with_seed(7));
    for i in 0..6 {
        write_some(&workspace, &mut model, &mut random, Timestamp(i * 21_000_000)).await;
    }
    workspace.compact().await.unwrap();
    store.close().await.unwrap();
    model
}

#[tokio::test]
async fn a_subset_has_its_own_series_whole_and_leaves_other_reads_alone() {
    let folder = tempfile::tempdir().unwrap();
    let model = compacted_store(folder.path()).await;
    let (_store, workspace) = open(folder.path()).await;
    // Each is read from the files first, and then from the cache.
    for digit in ['1', '5', '1', '5'] {
        let passes = Box::new(move |_: &str, value: &str| value.contains(digit));
        let subset = Subset { key: digit.into(), names: vec!["n".to_owned()], passes };
        let snapshot = workspace.snapshot().await.unwrap().with_subset(subset);
        let expected = clipped(&model, |labels, _| labels.get("n").contains(digit));
        assert!(!expected.is_empty() && read_from(&snapshot, TimeRange::ALL).await.unwrap() == expected);
        assert!(read(&workspace, TimeRange::ALL).await.unwrap() == model);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_parquet_crate_reads_a_row_for_every_sample() {
    let folder = tempfile::tempdir().unwrap();
    let model = compacted_store(folder.path()).await;
    let rows = |path: PathBuf| {
        let reader = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
        reader.get_row_iter(None).unwrap().map(|row| row.unwrap()).fold(0, |count, _| count + 1)
    };
    let samples = model.values().flat_map(BTreeMap::values).filter(|&&bits| bits != STALE.to_bits()).count();
    assert_eq!(files(folder.path(), ".samples.parquet").into_iter().map(rows).sum::<usize>(), samples);
    assert!(files(folder.path(), ".clocks.parquet").into_iter().map(rows).sum::<usize>() < samples);
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_is_an_error_that_names_the_file_or_is_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let model = compacted_store(folder.path()).await;
    let (mut random, mut caught) = (fastrand::Rng::with_seed(3), 0);
    let victims = [files(folder.path(), ".parquet"), files(folder.path(), ".entry")].concat();
    // Or reads would not touch the parts' own series tables.
    files(folder.path(), digest::ENDING).iter().for_each(|digest| std::fs::remove_file(digest).unwrap());
    for path in &victims {
        let sound = std::fs::read(path).unwrap();
        let mut damaged = sound.clone();
        damaged[random.usize(..sound.len())] ^= 1 << random.u8(..8);
        std::fs::write(path, damaged).unwrap();
        let outcome = async {
            let store = Store::open(StoreOptions::new(folder.path())).await?;
            let found = read(&store.workspace(&WorkspaceId::default()).unwrap(), TimeRange::ALL).await;
            store.abandon().await;
            found
        };
        match outcome.await {
            Ok(found) => assert!(found == model, "{path:?}"),
            Err(error) => {
                assert!(error.to_string().contains(path.file_name().unwrap().to_str().unwrap()), "{error}");
                caught += 1;
            }
        }
        std::fs::write(path, sound).unwrap();
    }
    assert!(caught > victims.len() / 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_catalog_entry_is_refused_and_costs_no_file() {
    let folder = tempfile::tempdir().unwrap();
    compacted_store(folder.path()).await;
    let before = files(folder.path(), ".parquet").len();
    std::fs::remove_file(files(folder.path(), ".entry").into_iter().max().unwrap()).unwrap();
    let error = Store::open(StoreOptions::new(folder.path())).await.err().unwrap();
    assert!(error.to_string().contains("catalog"), "{error}");
    assert_eq!(files(folder.path(), ".parquet").len(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_catalog_is_checkpointed_and_many_jobs_share_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (store, workspace) = open(folder.path()).await;
    for round in 0..70 {
        let mut batch = WriteBatch::default();
        for job in 0..if round == 0 { 500 } else { 1 } {
            batch.begin_series(Labels::from_pairs([("__name__", "up"), ("job", &job.to_string())]).view());
            batch.push_float(Timestamp(round), 1.0);
        }
        workspace.write(batch).await.unwrap();
        workspace.flush().await.unwrap();
    }
    workspace.compact().await.unwrap();
    store.abandon().await;
    assert!(files(folder.path(), ".entry").len() < 20);
    assert_eq!(files(folder.path(), ".series.parquet").len(), 9);
    let (_store, workspace) = open(folder.path()).await;
    assert_eq!(
        read(&workspace, TimeRange::ALL).await.unwrap().values().map(BTreeMap::len).sum::<usize>(),
        569
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn known_series_keep_flowing_at_the_limit() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Store::open(StoreOptions { max_active_series: 2, ..StoreOptions::new(folder.path()) }).await.unwrap();
    let workspace = store.workspace(&WorkspaceId::default()).unwrap();
    for (time, numbers) in [(1, [0, 1, 2]), (2, [3, 1, 0])] {
        let mut batch = WriteBatch::default();
        for number in numbers {
            batch.begin_series(series(number).view());
            batch.push_float(Timestamp(time), 1.0);
        }
        let outcome = workspace.write(batch).await;
        assert!(matches!(outcome, Err(StorageError::Partial { left_out, .. }) if left_out.samples == 1));
        workspace.flush().await.unwrap();
    }
    let found = read(&workspace, TimeRange::ALL).await.unwrap();
    assert_eq!(
        found.iter().map(|(labels, samples)| (labels.get("n"), samples.len())).collect::<Vec<_>>(),
        [("0", 2), ("1", 2)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn replaced_files_outlast_a_workspaces_own_query_timeout() {
    let folder = tempfile::tempdir().unwrap();
    let options = StoreOptions::new(folder.path());
    let config = state::Config { file_deletion_delay: std::time::Duration::ZERO, ..options.config() };
    let (store, id) = (Store::open_with(config, options).await.unwrap(), WorkspaceId::default());
    let workspace = store.workspace(&id).unwrap();
    for time in [1, 2] {
        let mut batch = WriteBatch::default();
        batch.begin_series(series(0).view());
        batch.push_float(Timestamp(time), 1.0);
        workspace.write(batch).await.unwrap();
        workspace.flush().await.unwrap();
    }
    let files = async || workspace.state.objects.list(part::FOLDER).await.unwrap();
    let (replaced, reader) = (files().await, Snapshot::local(&workspace.state));
    workspace.compact().await.unwrap();
    drop(reader);
    for (query_timeout, are_kept) in [(Some(Period(Interval::HOUR)), true), (None, false)] {
        store.create(&id, Some(WorkspaceSettings { query_timeout, ..Default::default() })).await.unwrap();
        workspace.maintenance.compact(maintain::Urgency::Background).await.unwrap();
        let left = files().await;
        assert!(replaced.iter().all(|file| left.contains(file) == are_kept), "{replaced:?} {left:?}");
    }
}

#[tokio::test]
async fn the_folder_of_a_prometheus_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("chunks_head")).unwrap();
    let refusal = Store::open(StoreOptions::new(folder.path())).await.err().unwrap();
    assert!(refusal.to_string().contains("Prometheus"), "{refusal}");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn modules_call_only_those_below_them() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let table =
        include_str!("lib.rs").lines().filter_map(|line| line.strip_prefix("//! | `")?.split_once('|'));
    let mut above: Vec<&str> = vec![];
    for module in table.flat_map(|row| row.0.split(['`', ',', ' '])).filter(|name| !name.is_empty()) {
        let path = root.join(module);
        for file in if path.is_dir() { files(&path, ".rs") } else { vec![path.with_extension("rs")] } {
            let text = std::fs::read_to_string(&file).unwrap();
            let is_called = |other: &&&str| text.contains(&format!("crate::{other}::"));
            assert_eq!(above.iter().find(is_called), None, "{file:?}");
        }
        above.push(module);
    }
    assert!(above.len() > 10, "{above:?}");
}
