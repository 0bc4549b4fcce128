//! Each limit that a workspace can set for itself.

use serde_json::{Value, json};

use crate::harness::{Reply, Server, now_millis};

const RULES: &str = "groups: [{name: g, rules: [{record: one, expr: vector(1)}]}]";
const SCRAPER: &str = "scrape_configs: [{job_name: none}]";

fn configure(server: &Server, workspace: &str, settings: Value) {
    let path = format!("/api/v1/workspaces/{workspace}");
    server.send("PUT", &path, &[], settings.to_string().as_bytes()).expect(200);
}

/// A `POST` to a workspace. Its route may hold a query string.
fn call(server: &Server, workspace: &str, (route, body): &(&str, &str)) -> Reply {
    server.send("POST", &format!("/workspaces/{workspace}/api/v1/{route}"), &[], body.as_bytes())
}

#[test]
fn a_limit_refuses_until_it_is_raised() {
    const IMPORT: &str = "import/prometheus";
    let (server, tomorrow) = (Server::start(), format!("m 1 {}\n", now_millis() + 86_400_000));
    let (pair, other_pair) =
        ("m{cluster=\"a\",__replica__=\"0\"} 1\n", "m{cluster=\"b\",__replica__=\"0\"} 1\n");
    let days = "m 1 1000000000000\nm 1 1100000000000\n";
    // The last call of each case is past the lower value, and within the higher.
    type Case<'a> = (&'a str, Value, &'a [(&'a str, &'a str)], &'a str);
    let cases: [Case; 15] = [
        ("max_active_series", json!([1, 2]), &[(IMPORT, "a 1\nb 1\n")], "limit of 1 active series"),
        ("max_labels", json!([1, 2]), &[(IMPORT, "m{a=\"1\"} 1\n")], "limit of 1"),
        ("max_label_bytes", json!([16, 64]), &[(IMPORT, "m{a=\"a long enough value\"} 1\n")], "limit of 16"),
        ("max_body_bytes", json!([6, 600]), &[(IMPORT, "a 1\nb 1\n")], "limit of 6"),
        ("max_future", json!(["1h", "2d"]), &[(IMPORT, &tomorrow)], "3600 seconds"),
        ("max_days", json!([1, 2]), &[(IMPORT, days)], "limit of 1 days"),
        (
            "max_metadata",
            json!([1, 2]),
            &[(IMPORT, "# HELP a A\na 1\n# HELP b B\nb 1\n")],
            "limit of 1 entries",
        ),
        ("max_ha_groups", json!([1, 2]), &[(IMPORT, pair), (IMPORT, other_pair)], "limit of 1 HA groups"),
        (
            "max_tables",
            json!([1, 2]),
            &[("admin/tables/a", "x\n1\n"), ("admin/tables/b", "x\n1\n")],
            "limit of 1 tables",
        ),
        (
            "max_rule_files",
            json!([1, 2]),
            &[("admin/rules/a", RULES), ("admin/rules/b", RULES)],
            "limit of 1 rule files",
        ),
        (
            "max_scrapers",
            json!([1, 2]),
            &[("admin/scrapers/a", SCRAPER), ("admin/scrapers/b", SCRAPER)],
            "limit of 1 scrapers",
        ),
        (
            "max_range_steps",
            json!([19_999, 20_000]),
            &[("query_range?query=1&start=0&end=20000&step=1", "")],
            "19,999 points",
        ),
        ("max_subquery_steps", json!([59, 60]), &[("query?query=m%5B1m:1s%5D", "")], "the limit is 59"),
        ("max_generated_rows", json!([5, 50]), &[("sql?query=FROM+range(20)", "")], "limit of 5 rows"),
        (
            "query_timeout",
            json!(["1ms", "1h"]),
            &[("sql?query=SELECT+sum(value)+FROM+range(5000000)", "")],
            "timed out",
        ),
    ];
    for (setting, values, calls, cause) in cases {
        let (last, before) = calls.split_last().unwrap();
        let expect_success = |reply: Reply| assert!(reply.status < 300, "{setting}: {}", reply.text());
        configure(&server, setting, json!({setting: values[0]}));
        before.iter().for_each(|each| expect_success(call(&server, setting, each)));
        let refusal = call(&server, setting, last);
        assert!(refusal.status >= 400 && refusal.text().contains(cause), "{setting}: {}", refusal.text());
        configure(&server, setting, json!({setting: values[1]}));
        expect_success(call(&server, setting, last));
    }
}

#[test]
fn a_timeout_of_the_workspace_takes_the_place_of_the_flag() {
    let server = Server::with_flags(&["--query-timeout", "1ms"]);
    configure(&server, "patient", json!({"query_timeout": "1h"}));
    let slow = "query?query=sum_over_time(vector(1)%5B10d:1s%5D)";
    call(&server, "default", &(slow, "")).expect_error(503, "timed out");
    assert_eq!(call(&server, "patient", &(slow, "")).data()["result"][0]["value"][1], "864000");
    call(&server, "patient", &(&format!("{slow}&timeout=1ms"), "")).expect_error(503, "timed out");
}

#[test]
fn the_highest_limits_still_keep_a_query_within_memory() {
    let server = Server::start();
    configure(&server, "default", json!({"max_range_steps": u32::MAX, "max_subquery_steps": u32::MAX}));
    let range = ("query_range?query=1&start=0&end=4000000000&step=1", "");
    call(&server, "default", &range).expect_error(400, "1,000,000 points");
    call(&server, "default", &("query?query=vector(1)%5B40d:1ms%5D", "")).expect_error(422, "memory");
}
