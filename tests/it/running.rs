//! Running queries: their list, cancelling them, and the log of slow ones.

use serde_json::{Value, json};

use crate::harness::{Client, Reply, Server, form, wait_until};

const ENDLESS_SQL: &str = "SELECT sum(a.value % (b.value + 1)) FROM range(1000000) a, range(1000000) b";
const ENDLESS_PROMQL: &str =
    "sum_over_time(double_exponential_smoothing(vector(time())[1d:1s], 0.5, 0.5)[5d:1s])";
const TOKENS: &str = "tokens:
- {token: admin-0123456789abcdef, workspace: '*', role: admin}
- {name: grafana, token: reader-0123456789abcdef, workspace: default, role: read}
- {token: other-0123456789abcdef, workspace: other, role: admin}";

fn call(client: &Client, who: &str, method: &str, path: &str) -> Reply {
    let token = format!("Bearer {who}-0123456789abcdef");
    let headers = [("Authorization", &*token), ("User-Agent", "a \"test\""), ("X-Grafana-User", "ada")];
    client.send(method, path, &headers, b"")
}

fn server(slow_query: &str) -> (Server, tempfile::NamedTempFile) {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, TOKENS).unwrap();
    let (path, features) =
        (config.path().to_str().unwrap(), "--enable-feature=promql-experimental-functions");
    (Server::with_flags(&["--config", path, "--slow-query", slow_query, features]), config)
}

fn slow_lines(server: &Server) -> Vec<String> {
    server.output().lines().filter(|line| line.contains("slow query")).map(str::to_owned).collect()
}

#[test]
fn an_admin_sees_and_cancels_the_queries_of_its_workspace() {
    let (server, _config) = server("1ms");
    let running = || call(&server, "admin", "GET", "/api/v1/admin/queries").data();
    for (route, language, text) in [("sql", "sql", ENDLESS_SQL), ("query", "promql", ENDLESS_PROMQL)] {
        let (client, path) = (server.client.clone(), format!("/api/v1/{route}?{}", form(&[("query", text)])));
        let asking = std::thread::spawn(move || call(&client, "reader", "GET", &path));
        wait_until("the query is listed", || running() != json!([]) || asking.is_finished());
        let query = running()[0].take();
        assert_eq!(
            [&query["language"], &query["query"], &query["caller"]["token"]],
            [language, text, "grafana"]
        );

        let own = format!("/api/v1/admin/queries/{}", query["id"].as_str().unwrap());
        assert_eq!(call(&server, "other", "GET", "/workspaces/other/api/v1/admin/queries").data(), json!([]));
        call(&server, "other", "DELETE", &format!("/workspaces/other{own}")).expect(404);
        call(&server, "reader", "DELETE", &own).expect(403);
        call(&server, "admin", "DELETE", &own).expect(204);
        assert_eq!(asking.join().unwrap().expect(499).json()["errorType"], "canceled");
        assert_eq!(running(), json!([]));
        call(&server, "admin", "DELETE", &own).expect_error(404, "it has ended");
    }
    assert_eq!(slow_lines(&server).iter().filter(|line| line.contains("outcome=\"cancelled\"")).count(), 2);
}

#[test]
fn a_slow_query_is_logged_on_one_line_with_its_caller() {
    let (server, _config) = server("2s");
    call(&server, "reader", "GET", "/api/v1/query?query=1").expect(200);
    let slow = form(&[("query", &format!("{ENDLESS_PROMQL}\n# the end")), ("timeout", "2100ms")]);
    call(&server, "reader", "GET", &format!("/api/v1/query?{slow}")).expect(503);
    let lines = slow_lines(&server);
    let line = lines.last().unwrap();
    let parts = [
        r#"outcome="timed out" workspace=default token="grafana" address="127.0.0.1:"#,
        r#"agent="a \"test\"" user="ada" language="promql" query="sum_over_time("#,
        r#"\n# the end""#,
    ];
    assert!(parts.iter().all(|part| line.contains(part)), "{line}");
    assert!(
        lines.iter().all(|line| !line.contains("query=\"1\""))
            && !server.output().contains("0123456789abcdef")
    );
}

#[test]
fn sql_tells_what_it_read_and_cuts_at_a_limit() {
    let server = Server::with_flags(&["--slow-query", "1ms"]);
    server.import("a 1 1000\na 2 2000\na 3 3000\n");
    let ask = |query, limit| {
        server.get("/api/v1/sql", &[("query", query), ("limit", limit), ("stats", "1")]).json()
    };
    let whole = ask("SELECT value FROM a ORDER BY time", "3");
    assert_eq!((&whole["data"]["rows"], &whole["warnings"]), (&json!([[1.0], [2.0], [3.0]]), &Value::Null));
    assert_eq!(whole["data"]["stats"]["samples"]["samplesRead"], 3);
    let cut = ask("SELECT value FROM a ORDER BY time", "2");
    assert_eq!(cut["data"]["rows"], json!([[1.0], [2.0]]));
    assert_eq!(cut["warnings"], json!(["results truncated due to limit"]));
    assert_eq!(
        ask("SELECT * FROM promql('sum_over_time(a[1m])', 3)", "0")["data"]["stats"],
        whole["data"]["stats"]
    );
    let as_csv = [("query", "SELECT 1"), ("limit", "1"), ("format", "csv")];
    server.get("/api/v1/sql", &as_csv).expect_error(400, "only for JSON");
    assert_eq!(slow_lines(&server).iter().filter(|line| line.contains("outcome=\"answered\"")).count(), 3);
}
