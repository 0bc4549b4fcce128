//! `/federate`, in text and protobuf.

use prost::Message;

use crate::harness::{Server, now_millis};
use crate::wire::{self, Label, STALE_BITS, Span};

#[derive(Message)]
struct Family {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int32, tag = 3)]
    kind: i32,
    #[prost(message, repeated, tag = 4)]
    metrics: Vec<Metric>,
}

#[derive(PartialEq, Message)]
struct Metric {
    #[prost(message, repeated, tag = 1)]
    labels: Vec<Label>,
    #[prost(int64, tag = 6)]
    time: i64,
    #[prost(message, optional, tag = 7)]
    histogram: Option<Histogram>,
}

#[derive(PartialEq, Message)]
struct Histogram {
    #[prost(double, tag = 4)]
    count: f64,
    #[prost(message, repeated, tag = 12)]
    spans: Vec<Span>,
    #[prost(double, repeated, tag = 14)]
    counts: Vec<f64>,
}

#[test]
fn the_newest_live_sample_of_each_series_is_exposed() {
    let (server, now) = (Server::start(), now_millis());
    let series = [
        wire::floats(
            &[("__name__", "a.b"), ("c.d", "x\"\n"), ("instance", "n1")],
            &[(now - 9, 1.0), (now, 2.5)],
        ),
        wire::floats(&[("__name__", "ended")], &[(now - 9, 1.0), (now, f64::from_bits(STALE_BITS))]),
        wire::floats(&[("__name__", "old")], &[(now - 400_000, 1.0)]),
        wire::histogram("classic", now, &[0.5, 2.0], &[1.0, 2.0, 4.0]),
        wire::histogram("native", now, &[], &[1.0, 2.0]),
    ];
    server.write(&series).expect(204);
    let scrape =
        |query: &str, accept| server.send("GET", &format!("/federate?{query}"), &[("accept", accept)], b"");

    let text = scrape("match[]=%7B__name__!=%22%22%7D&match[]=classic", "*/*").expect(200);
    assert_eq!(text.header("content-type"), "text/plain; version=0.0.4; charset=utf-8; escaping=underscores");
    let expected = r#"# TYPE a_b untyped
a_b{c_d="x\"\n",instance="n1"} 2.5 NOW
# TYPE classic histogram
classic_bucket{instance="",le="0.5"} 1 NOW
classic_bucket{instance="",le="2"} 3 NOW
classic_bucket{instance="",le="+Inf"} 7 NOW
classic_sum{instance=""} 10 NOW
classic_count{instance=""} 7 NOW
"#;
    assert_eq!(text.text(), expected.replace("NOW", &now.to_string()));

    let quoted = scrape("match[]=%7Binstance=%22n1%22%7D", "text/plain;version=1.0.0;escaping=allow-utf-8");
    let expected =
        format!("# TYPE \"a.b\" untyped\n{{\"a.b\",\"c.d\"=\"x\\\"\\n\",instance=\"n1\"}} 2.5 {now}\n");
    assert_eq!(quoted.text(), expected);

    let protobuf =
        "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";
    let family = Family::decode_length_delimited(&scrape("match[]=native", protobuf).body[..]).unwrap();
    let histogram =
        Histogram { count: 3.0, spans: vec![Span { offset: 0, length: 2 }], counts: vec![1.0, 2.0] };
    let metric = Metric { labels: wire::labels(&[("instance", "")]), time: now, histogram: Some(histogram) };
    assert_eq!((family.name.as_str(), family.kind, family.metrics), ("native", 4, vec![metric]));

    scrape("match[]=1", "*/*").expect_error(400, "parse error");
}
