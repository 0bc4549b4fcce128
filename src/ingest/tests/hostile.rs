//! Bodies that are damaged, or that unfold without bound.

use std::io::Write;

use super::*;
use crate::model::LabelsRef;

fn packed(body: &[u8]) -> [(Encoding, Vec<u8>); 4] {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(body).unwrap();
    [
        (Encoding::Snappy, snap::raw::Encoder::new().compress_vec(body).unwrap()),
        (Encoding::Gzip, gzip.finish().unwrap()),
        (Encoding::Zstd, zstd::bulk::compress(body, 1).unwrap()),
        // As a stream, which does not say its size.
        (Encoding::Zstd, zstd::encode_all(body, 1).unwrap()),
    ]
}

#[test]
fn unpacking_stops_at_the_limit() {
    let body = vec![b'#'; 100_000];
    for (encoding, packed) in packed(&body) {
        assert_eq!(encoding.unpack(&packed, body.len()).unwrap(), body);
        assert!(matches!(encoding.unpack(&packed, body.len() - 1), Err(IngestError::TooLarge(_))));
        assert!(matches!(
            encoding.unpack(&packed[..packed.len() - 1], body.len()),
            Err(IngestError::Malformed(_))
        ));
    }
}

#[test]
fn a_small_body_cannot_make_a_huge_batch() {
    let repeated = |head: Message, unit: Message| [head.0, unit.0.repeat(5000)].concat();
    let symbols = message().bytes(4, "__name__").bytes(4, "x".repeat(1000));
    let empty_histograms = repeated(message().label("__name__", "h"), message().bytes(4, ""));
    let empty_resources = repeated(message(), message().bytes(1, ""));
    let bodies = [
        (Format::RemoteWrite1, message().bytes(1, empty_histograms).0),
        (Format::RemoteWrite2, repeated(symbols, message().bytes(5, message().bytes(1, [0, 1])))),
        (Format::OtlpProtobuf, [&[0x13, 0x14], &empty_resources[..]].concat()),
        (Format::OtlpProtobuf, empty_resources),
        (Format::OtlpJson, format!(r#"{{"resourceMetrics": [{}{{}}]}}"#, "{},".repeat(5000)).into_bytes()),
    ];
    let limits = Limits { max_body_bytes: 40_000, ..Limits::default() };
    for (format, body) in bodies {
        let error = decode(format, Encoding::Identity, &body, &limits, NOW, Timestamp::MIN).err().unwrap();
        assert!(
            error.to_string().contains("decodes to more than the limit of 320000 bytes"),
            "{format:?}: {error}"
        );
    }
}

#[test]
fn deep_nesting_is_an_error() {
    let value = (0..2000).fold(message(), |value, _| message().bytes(5, message().bytes(1, value)));
    let body = message().bytes(1, message().bytes(1, message().bytes(1, message().bytes(2, value))));
    assert!(failure(Format::OtlpProtobuf, &body.0).contains("recursion"));
    let start = r#"{"resourceMetrics": [{"resource": {"attributes": [{"value": "#;
    let body = start.to_owned() + &r#"{"arrayValue": {"values": ["#.repeat(2000);
    assert!(failure(Format::OtlpJson, body.as_bytes()).contains("recursion"));
}

#[test]
fn a_mutated_body_gives_an_error_or_a_sound_batch() {
    let examples = [
        (Format::RemoteWrite1, remote_write::example_v1()),
        (Format::RemoteWrite2, remote_write::example_v2()),
        (Format::OtlpProtobuf, otlp::example_protobuf()),
        (Format::OtlpJson, otlp::example_json().into_bytes()),
        (Format::Text, exposition::TEXT.into()),
        (Format::OpenMetrics, exposition::OPEN_METRICS.into()),
    ];
    let pieces: [&[u8]; 7] = [
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"\xff\xff\xff\xff\x0f",
        b"2147483647",
        b"-",
        b"e300",
        b"\\",
        "é".as_bytes(),
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for (format, example) in examples {
        let mut readable = 0;
        for _ in 0..4000 {
            let mut body = example.clone();
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..body.len());
                match rng.u8(..5) {
                    0 => body[at] = rng.u8(..),
                    1 => body[at] ^= 1 << rng.u8(..8),
                    2 => drop(body.remove(at)),
                    3 => drop(body.splice(at..at, pieces[rng.usize(..pieces.len())].iter().copied())),
                    _ => body[at..]
                        .iter_mut()
                        .zip(pieces[rng.usize(..pieces.len())])
                        .for_each(|(old, new)| *old = *new),
                }
            }
            if let Ok(decoded) = try_decode(format, &body) {
                readable += 1;
                assert_sound(&decoded);
            }
        }
        assert!(readable > 100, "{format:?}: the mutations get past the framing too seldom to test much");
    }
}

fn assert_sound(decoded: &Decoded) {
    let mut held = 0;
    for series in decoded.batch.series() {
        assert!(LabelsRef::from_encoded(series.labels.encoded()).is_some());
        assert_ne!(series.labels.get("__name__"), "");
        assert!(series.floats.iter().all(|(time, _)| (0..=NOW.0 + 600_000).contains(&time.0)));
        held += series.floats.len()
            + series.extras.iter().filter(|extra| !matches!(extra, Extra::Start { .. })).count();
    }
    let Written { samples, histograms, exemplars } = decoded.written;
    assert_eq!(held as u64, samples + histograms + exemplars);
}
