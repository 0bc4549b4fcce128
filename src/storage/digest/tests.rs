use luciola_model::{TimeRange, Timestamp};
use luciola_testing::fuzzing::{fuzz, tagged};

use super::chunks::{ChunkBlock, ChunkEncoder};
use super::directory::{Directory, Section};
use super::hours::{self, DayHours, Hours};
use super::outline::{Outline, Outlines};
use super::values::{self, OpenValues};
use crate::part::Extent;
use crate::part::chunk::{Chunk, ChunkTable, PageRef, Slot, Storage, Stream};
use crate::part::frames::Compression;
use crate::series::column::LabelColumn;

const START: Timestamp = Timestamp(0);
const VALUES: usize = 200;

fn read_section(input: &[u8]) -> bool {
    let Some((tag, bytes)) = input.split_first() else { return false };
    let read = match tag % 6 {
        0 => Directory::decode(bytes).map(drop),
        1 => Outlines::decode(bytes, 1).map(|all| assert!(!all.0[0].times(START).is_empty())),
        2 => LabelColumn::decode("name", bytes).map(|column| {
            let counted =
                column.count(&[0..100, 200..300]).inspect(|value| assert!(column.find(value.0).is_some()));
            assert!(counted.map(|value| value.1).sum::<u64>() <= 200);
        }),
        3 => ChunkBlock::open(bytes.to_vec())
            .and_then(|block| block.list(0, START, &mut ChunkTable::default(), |_, _| true)),
        4 => {
            let mut hours = Hours::default();
            hours.decode(bytes, 2, START).map(|()| assert_eq!(hours.places_of(1).end, hours.count))
        }
        _ => {
            let mut values = OpenValues::default();
            values.open(bytes, VALUES).map(|()| values.read(bytes, 0, &mut [0.0; VALUES]))
        }
    };
    read.is_some()
}

#[test]
fn fuzz_digest_sections() {
    let chunk = Chunk {
        stream: Stream::Float,
        storage: Storage::Narrow,
        count: 120,
        range: TimeRange::new(Timestamp(5), Timestamp(3_600_000)),
        packing: Default::default(),
        clock: Slot::default(),
        schedule: None,
        values: Slot::default(),
        stale: (0, 1),
    };
    let table =
        ChunkTable { pages: vec![PageRef::default()], stale: vec![Timestamp(9)], ..ChunkTable::default() };
    let mut sections = [const { Vec::new() }; 6];
    let extents = [(); Section::COUNT].map(|()| vec![Extent::default()]);
    Directory { series: 3, columns: vec![("pod".to_owned(), Extent::default())], sections: extents }
        .encode(7, &mut sections[0]);
    Outline::of([&chunk].into_iter(), START).unwrap().encode(&mut sections[1]);
    let mut column = LabelColumn::new("name");
    (0..).zip(["a", "a", "é", "", "a"]).for_each(|(series, text)| column.push(series, text));
    column.encode(&mut sections[2]);
    let mut chunks = ChunkEncoder::default();
    chunks.add_series(&[(0, &table, &chunk)], START);
    sections[3] = chunks.finish();
    (0..2).for_each(|day| {
        hours::encode(&[DayHours { day, hours: 0xf0 }], &table.stale, START, &mut sections[4])
    });
    let numbers = Vec::from_iter((0..VALUES).map(|number| (number % 7 * 300) as f64 / 10.0));
    values::encode(&numbers, Compression::Repetitive, &mut sections[5]);

    let examples = Vec::from_iter(sections.iter().enumerate().map(|(tag, bytes)| tagged(tag, bytes)));
    let taken = fuzz(&examples, &["@", "\x7f"], read_section);
    assert!(taken.iter().all(|&taken| taken > 20), "{taken:?}");
}
