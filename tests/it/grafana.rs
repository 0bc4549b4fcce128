//! The calls that Grafana's Prometheus data source makes, in its order and with its parameters.

use serde_json::json;

use crate::harness::Server;

#[test]
fn from_the_health_check_to_a_panel() {
    let server = Server::start();
    server.import(
        "# HELP gpu_util Percent busy.\n# TYPE gpu_util gauge\n\
         gpu_util{job=\"dcgm\",\"k8s.pod_name\"=\"a\"} 80 1700000000000\n\
         gpu_util{job=\"dcgm\",\"k8s.pod_name\"=\"b\"} 0.0000005 1700000000000\n",
    );
    let (start, end, limit) = (("start", "1699999980"), ("end", "1700003580"), ("limit", "40000"));

    // Save & test.
    let health = server.post("/api/v1/query", &[("query", "1+1"), ("time", "4")]);
    assert_eq!(health.data(), json!({"resultType": "scalar", "result": [4, "2"]}));
    let build = server.get("/api/v1/status/buildinfo", &[]).data();
    assert!(build["version"].as_str().unwrap().starts_with("3.") && build.get("features").is_none());

    // The query editor opens.
    assert_eq!(server.get("/api/v1/rules", &[]).data(), json!({"groups": []}));
    assert_eq!(server.get("/api/v1/alerts", &[]).data(), json!({"alerts": []}));
    for (start, end) in [("1699998180.123", "1699999980.123"), ("1699998180123", "1699999980123")] {
        let exemplars =
            server.get("/api/v1/query_exemplars", &[("query", "test"), ("start", start), ("end", end)]);
        assert_eq!(exemplars.data(), json!([]));
    }
    let metadata = json!({"gpu_util": [{"type": "gauge", "help": "Percent busy.", "unit": ""}]});
    assert_eq!(server.get("/api/v1/metadata", &[limit]).data(), metadata);
    assert_eq!(server.get("/api/v1/label/__name__/values", &[start, end, limit]).data(), json!(["gpu_util"]));
    let any = ("match[]", r#"{__name__!=""}"#);
    let names = server.post("/api/v1/labels", &[start, end, limit, any]).data();
    assert_eq!(names, json!(["__name__", "job", "k8s.pod_name"]));

    // A dashboard fills in its variables.
    let nameless = ("match[]", r#"{job="dcgm"}"#);
    let pods = server.get("/api/v1/label/U__k8s_2e_pod__name/values", &[start, end, limit, nameless]);
    assert_eq!(pods.data(), json!(["a", "b"]));
    assert_eq!(server.post("/api/v1/series", &[start, end, limit, any]).data()[1]["k8s.pod_name"], "b");

    // A panel at the widest that Grafana asks for, and then one with a mistake.
    let range = [("start", "1700000000"), ("end", "1700000275"), ("step", "0.025")];
    let panel = |query| server.post("/api/v1/query_range", &[&[("query", query)], &range[..]].concat());
    let result = panel("gpu_util").data()["result"].take();
    assert_eq!(result[0]["metric"]["k8s.pod_name"], "a");
    assert_eq!(result[0]["values"].as_array().unwrap().len(), 11_001);
    assert_eq!(result[1]["values"][1], json!([1_700_000_000.025, "5e-07"]));
    assert_eq!(panel("rate(gpu_util[$__rate_interval])").expect(400).json()["errorType"], "bad_data");
}
