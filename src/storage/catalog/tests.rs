use super::*;

const STORE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/stores/1/workspaces/research/catalog");

/// Each line is an entry. What they add up to must survive a checkpoint.
fn follow_lines(input: &[u8]) -> bool {
    let mut contents = Contents::default();
    for line in input.split(|&byte| byte == b'\n') {
        let Ok(entry) = serde_json::from_slice(line) else { return false };
        if contents.admits(&entry) {
            contents.apply(entry);
        }
    }
    let checkpoint = seal(contents.format, &contents);
    assert_eq!(seal(contents.format, &unseal::<Contents>("checkpoint", &checkpoint).unwrap()), checkpoint);
    true
}

#[test]
fn fuzz_catalog_entries() {
    let stored = (1..=3).map(|number| {
        let entry = std::fs::read(format!("{STORE}/{number:020}.{ENTRY}")).unwrap();
        unseal::<Entry>("stored", &entry).unwrap()
    });
    let log = || "l".to_owned();
    let changes = [
        Change::FlushLog { log: log(), through: 2 },
        Change::CloseLog { log: log(), flushed: 2 },
        Change::Quarantine { part: "p".to_owned() },
        Change::Delete,
    ];
    let lines = |entries: Vec<Entry>| {
        let lines: Vec<_> = entries.iter().map(|entry| serde_json::to_vec(entry).unwrap()).collect();
        lines.join(&b'\n')
    };
    let steps = [
        GraceStep::Expire { before: Timestamp(9), class: SeriesClass::default(), samples: 3 },
        GraceStep::Count { since: 1, elapsed: luciola_model::Interval(5) },
        GraceStep::Keep { from: Timestamp(7), class: SeriesClass::default() },
        GraceStep::Hold,
        GraceStep::Restore { number: 4 },
        GraceStep::Purge { before: Timestamp(8), shorter: vec![] },
    ];
    let examples = [
        lines(stored.collect()),
        lines(changes.map(Entry::from).into()),
        lines(steps.map(Entry::from).into()),
    ];
    let words = ["open_log", "owner", "sweep", "before", "elect", "configure", "release", "=~", "-", "9"];
    let taken = luciola_testing::fuzzing::fuzz(&examples, &words, follow_lines);
    assert!(taken.iter().sum::<usize>() > 480, "{taken:?}");
}

#[test]
fn fuzz_workspace_settings() {
    let example = r#"{"retention": "400d", "deletion_grace": "1w2d", "scrape_hosts": ["*.svc", "10.0.0.0/8"],
        "retention_rules": [{"match": ["{job=~\"a|b\"}", "up"], "retention": "30d"}], "max_labels": 64}"#;
    let survives_storing = |input: &[u8]| {
        let Ok(settings) = serde_json::from_slice::<WorkspaceSettings>(input) else { return false };
        let stored = serde_json::to_vec(&settings).unwrap();
        assert_eq!(serde_json::from_slice::<WorkspaceSettings>(&stored).unwrap(), settings);
        true
    };
    let words = ["series_limits", "max_active_series", "export", "!~", "y", "ms", "::", "\\\\", "null"];
    let taken = luciola_testing::fuzzing::fuzz(&[example.into()], &words, survives_storing);
    assert!(taken[0] > 200, "{taken:?}");
}
