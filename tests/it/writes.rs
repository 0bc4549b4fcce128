//! The write routes: what they store, and how they refuse.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use prost::Message;
use serde_json::json;

use crate::harness::{Server, now_millis};
use crate::wire::{self, Sample, WRITE_HEADERS, floats};

#[test]
fn the_paths_of_prometheus_amazon_and_mimir_all_write() {
    let server = Server::start();
    let paths = ["/api/v1/push", "/api/v1/write", "/workspaces/default/api/v1/remote_write"];
    let series = paths.map(|path| floats(&[("__name__", "x"), ("path", path)], &[(1000, 1.5)]));
    for (path, series) in paths.iter().zip(series.chunks(1)) {
        server.send("POST", path, WRITE_HEADERS, &wire::write_body(series)).expect(204);
    }
    let stray = wire::write_body(&[floats(&[("__name__", "stray")], &[(1000, 1.0)])]);
    server.send("POST", "/workspaces/other/api/v1/remote_write", WRITE_HEADERS, &stray).expect(404);
    assert_eq!(server.read_all(), series);
    assert_eq!(server.metric("luciola_written_samples_total"), Some(3.0));
}

#[test]
fn a_bad_write_keeps_its_good_samples() {
    let mut server = Server::start();
    let good = |name| floats(&[("__name__", name)], &[(1000, 1.0)]);
    let repeated_label = floats(&[("__name__", "twice"), ("gpu", "0"), ("gpu", "1")], &[(1000, 1.0)]);
    server.write(&[good("a"), repeated_label, good("b")]).expect_error(400, "twice");
    let ahead = floats(&[("__name__", "c")], &[(now_millis() + 86_400_000, 2.0), (1000, 1.0)]);
    server.write(&[ahead]).expect_error(400, "future");
    assert_eq!(server.metric("luciola_refused_samples_total"), Some(2.0));
    server.at_every_stage(|server| assert_eq!(server.read_all(), ["a", "b", "c"].map(good)));
}

#[test]
fn whole_requests_are_refused_by_their_cause() {
    let server = Server::start();
    let body = wire::write_body(&[floats(&[("__name__", "x")], &[(1000, 1.0)])]);
    let send = |content_type, encoding, body: &[u8]| {
        server.send(
            "POST",
            "/api/v1/write",
            &[("content-type", content_type), ("content-encoding", encoding)],
            body,
        )
    };
    send("application/json", "snappy", &body).expect_error(415, "application/json");
    send("application/x-protobuf", "br", &body).expect_error(415, "br");
    send("application/x-protobuf", "snappy", &body[..body.len() - 3]).expect_error(400, "snappy");
    let claims_a_gigabyte = [0x80, 0x80, 0x80, 0x80, 0x04, 0];
    send("application/x-protobuf", "snappy", &claims_a_gigabyte).expect(413);

    let mut connection = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    connection
        .write_all(b"POST /api/v1/write HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999999\r\n\r\n")
        .unwrap();
    assert!(BufReader::new(connection).lines().next().unwrap().unwrap().contains("413"));
    assert_eq!(server.read_all(), []);
}

#[test]
fn new_series_stop_at_the_limit_and_existing_ones_flow() {
    let server = Server::with_flags(&["--max-active-series", "2"]);
    server.import("a 1 1000\nb 1 1000\n");
    server.try_import("c 2 2000\na 2 2000\n").expect_error(400, "limit");
    let kept = [
        floats(&[("__name__", "a")], &[(1000, 1.0), (2000, 2.0)]),
        floats(&[("__name__", "b")], &[(1000, 1.0)]),
    ];
    assert_eq!(server.read_all(), kept);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_asks_for_retries_and_needs_no_restart() {
    let mut server = Server::start();
    let series = ["a", "b", "c"].map(|name| floats(&[("__name__", name)], &[(1000, 1.0)]));
    server.write(&series[..1]).expect(204);

    server.limit_file_size(10);
    assert_eq!(server.write(&series[1..]).expect(503).header("retry-after"), "1");
    server.post("/api/v1/admin/flush", &[]).expect(503);
    server.write(&series[1..]).expect(503);
    assert_eq!(server.read_all(), series[..1]);

    server.limit_file_size(libc::RLIM_INFINITY);
    server.write(&series[1..]).expect(204);
    server.at_every_stage(|server| assert_eq!(server.read_all(), series));
}

#[derive(Message)]
struct Request2 {
    #[prost(string, repeated, tag = 4)]
    symbols: Vec<String>,
    #[prost(message, repeated, tag = 5)]
    series: Vec<Series2>,
}

#[derive(Message)]
struct Series2 {
    #[prost(uint32, repeated, tag = 1)]
    labels: Vec<u32>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
}

#[test]
fn senders_hear_how_much_the_limit_of_series_left_out() {
    let server = Server::with_flags(&["--max-active-series", "1"]);
    let headers =
        [("content-type", "application/x-protobuf;proto=io.prometheus.write.v2.Request"), WRITE_HEADERS[1]];
    let samples = |count| (0..count).map(|time| Sample { time, bits: 0 }).collect();
    let series =
        [(2, 2), (3, 5)].map(|(name, count)| Series2 { labels: vec![1, name], samples: samples(count) });
    let request =
        Request2 { symbols: ["", "__name__", "x", "y"].map(String::from).into(), series: series.into() };
    let reply = server.send("POST", "/api/v1/write", &headers, &wire::packed(&request));
    assert_eq!(reply.expect_error(400, "refused 5").header("x-prometheus-remote-write-samples-written"), "2");

    let gauge =
        |name| json!({"name": name, "gauge": {"dataPoints": [{"timeUnixNano": "9000000", "asInt": 1}]}});
    let body = json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [gauge("x"), gauge("z")]}]}]});
    let headers = [("content-type", "application/json")];
    let reply = server.send("POST", "/otlp/v1/metrics", &headers, body.to_string().as_bytes());
    assert_eq!(reply.expect(200).json()["partialSuccess"]["rejectedDataPoints"], "1");
}

#[test]
fn remote_write_2_hears_what_was_written() {
    let server = Server::start();
    let headers =
        [("content-type", "application/x-protobuf;proto=io.prometheus.write.v2.Request"), WRITE_HEADERS[1]];
    let send = |times: &[i64]| {
        let samples = times.iter().map(|&time| Sample { time, bits: 0 }).collect();
        let series = vec![Series2 { labels: vec![1, 2], samples }];
        let request = Request2 { symbols: ["", "__name__", "x"].map(String::from).into(), series };
        let reply = server.send("POST", "/api/v1/write", &headers, &wire::packed(&request));
        let count =
            |kind| reply.header(&format!("x-prometheus-remote-write-{kind}-written")).parse().unwrap();
        (reply.status, ["samples", "histograms", "exemplars"].map(count))
    };
    assert_eq!(send(&[1, 2]), (204, [2, 0, 0]));
    assert_eq!(send(&[3, i64::MAX]), (400, [1, 0, 0]));
    assert_eq!(server.read_all(), [floats(&[("__name__", "x")], &[(1, 0.0), (2, 0.0), (3, 0.0)])]);
}

#[test]
fn otlp_is_answered_in_its_own_format() {
    let server = Server::start();
    let send = |body: &str| {
        server.send(
            "POST",
            "/api/v1/otlp/v1/metrics",
            &[("content-type", "application/json")],
            body.as_bytes(),
        )
    };
    let points =
        [1_000_000_000, i64::MAX].map(|nanos| json!({"timeUnixNano": nanos.to_string(), "asDouble": 7.5}));
    let metric = json!({"name": "gpu.load", "gauge": {"dataPoints": points}});
    let reply = send(&json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}).to_string());
    assert!(reply.expect(200).json()["partialSuccess"]["errorMessage"].as_str().unwrap().contains("future"));
    assert_eq!(server.read_all(), [floats(&[("__name__", "gpu_load")], &[(1000, 7.5)])]);
    assert!(send("{").expect(400).json()["message"].is_string());
}

#[test]
fn otlp_hears_a_status_when_it_is_turned_away_unread() {
    let server = Server::start();
    let send =
        |path: &str, content_type: &str| server.send("POST", path, &[("content-type", content_type)], b"");
    let (stray, cause) = ("/workspaces/other/otlp/v1/metrics", "there is no workspace \"other\"");
    assert_eq!(send(stray, "application/json").expect(404).json(), json!({"message": cause}));
    let reply = send(stray, "application/x-protobuf").expect(404);
    assert_eq!(reply.header("content-type"), "application/x-protobuf");
    assert_eq!(reply.body, [&[0x12, cause.len() as u8][..], cause.as_bytes()].concat());
    assert!(send("/api/v1/otlp/v1/metrics", "text/plain").expect(415).json()["message"].is_string());
}

#[test]
fn metadata_and_exemplars_are_kept() {
    let mut server = Server::start();
    let body = "# TYPE wait_seconds counter\n# UNIT wait_seconds seconds\n# HELP wait_seconds Time spent waiting.\n\
                wait_seconds_total{job=\"a\"} 5 100 # {trace_id=\"abc\"} 0.25 99.5\n\
                # TYPE load gauge\nload 1 100\n# EOF\n";
    let headers = [("content-type", "application/openmetrics-text; version=1.0.0")];
    server.send("POST", "/api/v1/import/prometheus", &headers, body.as_bytes()).expect(204);
    server.at_every_stage(|server| {
        let wait =
            json!({"wait_seconds": [{"type": "counter", "help": "Time spent waiting.", "unit": "seconds"}]});
        assert_eq!(server.get("/api/v1/metadata", &[("metric", "wait_seconds")]).data(), wait);
        let load = json!({"load": [{"type": "gauge", "help": "", "unit": ""}]});
        assert_eq!(server.get("/api/v1/metadata", &[("limit", "1")]).data(), load);

        let query = ("query", "sum(rate(wait_seconds_total[5m])) / load");
        let exemplars = json!([{
            "seriesLabels": {"__name__": "wait_seconds_total", "job": "a"},
            "exemplars": [{"labels": {"trace_id": "abc"}, "value": "0.25", "timestamp": 99.5}],
        }]);
        assert_eq!(server.get("/api/v1/query_exemplars", &[query]).data(), exemplars);
        assert_eq!(server.get("/api/v1/query_exemplars", &[query, ("start", "100")]).data(), json!([]));
    });
}

#[test]
fn pages_of_other_origins_can_neither_write_nor_administer_nor_read() {
    let server = Server::start();
    server.import("kept 1 1000\n");
    let from_a_page = [("origin", "http://page.example"), ("content-type", "text/plain")];
    for path in
        ["/api/v1/import/prometheus", "/workspaces/default/api/v1/admin/tsdb/delete_series?match[]=kept"]
    {
        server.send("POST", path, &from_a_page, b"added 1 1000\n").expect_error(403, "cross-origin");
    }
    for method in ["GET", "OPTIONS"] {
        assert_eq!(
            server.send(method, "/api/v1/labels", &from_a_page, b"").header("access-control-allow-origin"),
            ""
        );
    }
    assert_eq!(server.read_all(), [floats(&[("__name__", "kept")], &[(1000, 1.0)])]);
}
