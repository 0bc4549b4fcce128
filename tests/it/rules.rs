//! Rules from flags and through the API, and alerts through a restart and a full disk.

use serde_json::{Value, json};

use crate::harness::{Server, luciola, now_millis, wait_until};

const RULES: &str = "\
groups:
- name: gpus
  interval: 200ms
  rules:
  - {record: doubled, expr: 2 * temp, labels: {unit: half}}
  - alert: Hot
    expr: doubled > 160
    for: 1s
    labels: {severity: page}
    annotations: {summary: 'GPU {{ $labels.gpu }} is at {{ $value }}'}
  - {alert: Slowly, expr: temp, for: 1h}
";

fn put(server: &Server, prefix: &str, text: &str) -> crate::harness::Reply {
    server.send("PUT", &format!("{prefix}/api/v1/admin/rules/gpu.yml"), &[], text.as_bytes())
}

fn alerts(server: &Server, name: &str) -> Vec<Value> {
    let all = server.get("/api/v1/alerts", &[]).data()["alerts"].take();
    all.as_array().unwrap().iter().filter(|alert| alert["labels"]["alertname"] == name).cloned().collect()
}

fn count(server: &Server, query: &str) -> usize {
    server.query(query, "").as_array().unwrap().len()
}

fn fire(server: &Server) {
    server.import("temp{gpu=\"0\"} 90\ntemp{gpu=\"1\"} 40");
    put(server, "", RULES).expect(204);
    wait_until("the alert fires", || {
        alerts(server, "Hot").first().is_some_and(|alert| alert["state"] == "firing")
    });
}

fn wait_for_evaluations(server: &Server, count: f64) {
    let evaluations = || server.metric("luciola_rule_evaluations_total").unwrap();
    let goal = evaluations() + 3.0 * count;
    wait_until("the rules have run", || evaluations() >= goal);
}

#[test]
fn stored_rules_record_alert_and_outlast_a_crash() {
    let mut server = Server::start();
    fire(&server);
    let (hot, slowly) = (alerts(&server, "Hot"), alerts(&server, "Slowly"));
    assert_eq!(hot[0]["labels"], json!({"alertname": "Hot", "gpu": "0", "severity": "page", "unit": "half"}));
    assert_eq!(
        (&hot[0]["annotations"]["summary"], &hot[0]["value"]),
        (&json!("GPU 0 is at 180"), &json!("1.8e+02"))
    );
    wait_for_evaluations(&server, 2.0);
    assert_eq!(count(&server, "ALERTS{alertname='Hot'}"), 1);

    server.restart();
    wait_for_evaluations(&server, 2.0);
    assert_eq!((alerts(&server, "Hot"), alerts(&server, "Slowly")), (hot, slowly.clone()));
    assert_eq!(server.get("/api/v1/admin/rules/gpu.yml", &[]).text(), RULES);

    put(&server, "", &RULES.replace("160", "190")).expect(204);
    wait_until("the alert resolves", || alerts(&server, "Hot").is_empty());
    assert_eq!((count(&server, "ALERTS{alertname='Hot'}"), alerts(&server, "Slowly")), (0, slowly));

    server.send("DELETE", "/api/v1/admin/rules/gpu.yml", &[], b"").expect(204);
    assert_eq!(server.get("/api/v1/rules", &[]).data(), json!({"groups": []}));
    wait_until("the series end", || count(&server, "doubled or ALERTS") == 0);
    let blobs = server.data().join("workspaces/default/blobs");
    wait_until("nothing is left", || blobs.read_dir().unwrap().count() == 0);
}

#[cfg(target_os = "linux")]
#[test]
fn no_alert_resolves_while_writes_fail_or_just_after() {
    let server = Server::start();
    let fresh =
        "groups: [{name: a, interval: 200ms, rules: [{alert: Hot, expr: 'last_over_time(temp[3s])'}]}]";
    put(&server, "", fresh).expect(204);
    wait_until("the alert fires", || {
        server.import("temp 90");
        !alerts(&server, "Hot").is_empty()
    });
    server.limit_file_size(1);
    let (firing, full_since) = (alerts(&server, "Hot"), now_millis());
    wait_until("the samples run out", || now_millis() > full_since + 5000);
    assert_eq!((count(&server, "last_over_time(temp[3s])"), alerts(&server, "Hot")), (0, firing));
    assert_eq!(server.get("/api/v1/rules", &[]).data()["groups"][0]["rules"][0]["health"], "err");

    server.limit_file_size(libc::RLIM_INFINITY);
    let mended = now_millis();
    wait_until("the alert resolves", || alerts(&server, "Hot").is_empty());
    assert!(now_millis() - mended > 4000, "senders had no time to catch up");
}

#[test]
fn a_workspace_has_its_own_rules_and_bad_ones_are_not_stored() {
    let server = Server::start();
    server.send("PUT", "/api/v1/workspaces/a", &[], b"").expect(200);
    put(&server, "/workspaces/a", RULES).expect(204);
    put(&server, "/workspaces/a", &RULES.replace("2 *", "2 **")).expect_error(400, "gpu.yml:5: expr: ");
    put(&server, "/workspaces/a", "").expect_error(400, "no group");
    server.send("PUT", "/api/v1/admin/rules/a%2F..", &[], RULES.as_bytes()).expect_error(400, "invalid name");
    server.get("/api/v1/admin/rules/gpu.yml", &[]).expect(404);
    assert_eq!(server.get("/workspaces/a/api/v1/admin/rules", &[]).data(), json!(["gpu.yml"]));
    assert_eq!(server.get("/api/v1/rules", &[]).data(), json!({"groups": []}));
    let names = |filter: (&str, &str)| {
        let groups = server.get("/workspaces/a/api/v1/rules", &[filter]).data()["groups"].take();
        Value::from_iter(groups[0]["rules"].as_array().into_iter().flatten().map(|rule| rule["name"].clone()))
    };
    assert_eq!(names(("type", "alert")), json!(["Hot", "Slowly"]));
    assert_eq!(names(("match[]", "{severity='page'}")), json!(["Hot"]));
    assert_eq!(names(("rule_name[]", "doubled")), json!(["doubled"]));
    assert_eq!(names(("file[]", "other")), json!([]));
}

#[test]
fn files_are_reloaded_and_a_broken_one_keeps_its_rules() {
    let folder = tempfile::tempdir().unwrap();
    let (file, data) = (folder.path().join("a.yml"), folder.path().join("data"));
    let write = |text: &str| std::fs::write(&file, text).unwrap();
    write(&RULES.replace("for: 1s", "for: soon"));
    let mut start =
        luciola(&["serve", "--listen", "127.0.0.1:0", "--flight-listen", "127.0.0.1:0", "--rules"]);
    let refused = start.arg(&file).arg("--data").arg(data).output().unwrap();
    assert!(!refused.status.success() && String::from_utf8_lossy(&refused.stderr).contains("a.yml:8: for: "));

    write(&format!("{RULES}- {{name: more, rules: [{{record: one, expr: '1'}}]}}"));
    let server = Server::with_flags(&["--rules", folder.path().to_str().unwrap()]);
    let first = server.get("/api/v1/rules", &[("group_limit", "1")]).data();
    let next = [("group_limit", "1"), ("group_next_token", first["groupNextToken"].as_str().unwrap())];
    assert_eq!(server.get("/api/v1/rules", &next).data()["groups"][0]["name"], "more");
    wait_until("the rule runs", || count(&server, "one") == 1);
    write("groups: [");
    wait_until("the fault is seen", || server.metric("luciola_rule_load_failures_total") > Some(0.0));
    assert_eq!(server.metric("luciola_rule_groups"), Some(2.0));
    write(RULES);
    wait_until("the removed rule's series ends", || count(&server, "one") == 0);
}
