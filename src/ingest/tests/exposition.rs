use super::*;

pub const TEXT: &str = r#"# A comment.
# HELP wait Time "waited".\nIn all.
# TYPE wait histogram
wait_bucket{le="1",} 2 1000
wait_bucket { le = "1e6" , b="" } 3 1000
# TYPE "gpu.temp" untyped
{"gpu.temp", "a b"="x\\y\"\n\d # {,}"} -Inf
plain:name	1e3 7
"#;

pub const OPEN_METRICS: &str = r#"# TYPE sent_bytes counter
# UNIT sent_bytes bytes
# HELP sent_bytes Say \"hi\".
sent_bytes_total{le="1"} NaN 1.001 # {trace_id="a"} 0.5
sent_bytes_total 2 # {} 1 2.5
# EOF
"#;

#[test]
fn the_text_format_is_read() {
    let expected = [
        r#"wait_bucket{le="1.0"} 2 @1000"#,
        r#"wait_bucket{le="1e+06"} 3 @1000"#,
        r#"gpu.temp{"a b"="x\\y\"\n\\d # {,}"} -inf @1700000000000"#,
        "plain:name{} 1000 @7",
        "wait is histogram in \"\": Time \"waited\".\nIn all.",
        r#"gpu.temp is unknown in "": "#,
    ];
    assert_eq!(lines(&decoded(Format::Text, TEXT.as_bytes())), expected);
}

#[test]
fn open_metrics_is_known_by_its_last_line() {
    let expected = [
        r#"sent_bytes_total{le="1"} NaN @1001"#,
        r#"sent_bytes_total{le="1"} # {trace_id="a"} 0.5 @1001"#,
        "sent_bytes_total{} 2 @1700000000000",
        "sent_bytes_total{} # {} 1 @2500",
        r#"sent_bytes is counter in "bytes": Say "hi"."#,
    ];
    for format in [Format::OpenMetrics, Format::Text] {
        assert_eq!(lines(&decoded(format, OPEN_METRICS.as_bytes())), expected);
    }
    assert!(failure(Format::OpenMetrics, b"a 1\nb 2").contains("# EOF"));
}

#[test]
fn a_file_reads_alike_however_it_was_saved() {
    for text in [TEXT, OPEN_METRICS] {
        let marked = format!("\u{feff}{text}");
        let saved = [
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace('\n', " \t\n\n  ").into_bytes(),
            text.trim_end().into(),
        ];
        for body in saved {
            assert_eq!(lines(&decoded(Format::Text, &body)), lines(&decoded(Format::Text, text.as_bytes())));
        }
    }
}

#[test]
fn a_bad_line_is_named_and_the_rest_kept() {
    let faults: [(&[u8], _); 10] = [
        (b"m", "line 2: expected a value"),
        (b"m-1 2", "line 2: expected a blank"),
        (b"m 1,5", r#"line 2: the value "1,5" is not a number"#),
        (b"m 1 1.5", "line 2: the time \"1.5\" is not a whole number of milliseconds"),
        (b"m 1 2 3", "line 2: expected the end of the line"),
        (b"m{a=1} 1", "line 2: expected a string in double quotes"),
        (b"m{a=\"1} 1", "line 2: a string has no closing quote"),
        (b"m{a=\"\xe9\"} 1", "line 2: it is not valid UTF-8"),
        (b"m{\"n\"} 1", "duplicate label name \"__name__\""),
        (b"{a=\"1\"} 1", "no metric name"),
    ];
    for (line, cause) in faults {
        let decoded = decoded(Format::Text, &[b"a 1 1\n", line, b"\nb 2 1"].concat());
        assert_eq!(lines(&decoded), ["a{} 1 @1", "b{} 2 @1"]);
        assert_refused(&decoded, 1, cause);
    }
}
