//! The Grafana dashboard's queries, run by a real Prometheus that scrapes the install.

use std::fs;
use std::process::Command;

use crate::support::targets::WebPool;
use crate::support::*;

#[test]
fn every_query_of_the_dashboard_has_an_answer() {
    let lab = Lab::shared();
    let ns = lab.namespace("dashboard");
    let targets = install::pods()
        .into_iter()
        .map(|pod| format!("{}:8080", pod.ip().unwrap()));
    let job = json!({"job_name": "readygate", "static_configs": [{"targets": Value::from_iter(targets)}]});
    let (config, address) = (lab::scratch_path("prometheus.yaml"), unique_address());
    let settings = json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]});
    fs::write(&config, settings.to_string()).unwrap();
    let _prometheus = Process::start(Command::new("prometheus").args([
        format!("--config.file={}", config.display()),
        format!(
            "--storage.tsdb.path={}",
            lab::scratch_path("tsdb").display()
        ),
        format!("--web.listen-address={address}"),
    ]));

    let member = |name| Workload::new(name).label("app", "web");
    ns.apply(&member("missed").unscheduled().pod());
    let _pool = WebPool::with_service(&ns, "auto");
    ns.run_pod(&member("waiting").unhealthy());
    ns.run_hooked(&member("drained"));
    ns.delete("pods", "drained");

    let answer = |query: &str| {
        let query = url::form_urlencoded::byte_serialize(query.as_bytes());
        let path = format!("/api/v1/query?query={}", String::from_iter(query));
        let reply = http::get(address, &path).map(|reply| reply.body);
        serde_json::from_str::<Value>(&reply.unwrap_or_default()).unwrap_or_default()
    };
    let dashboard = fs::read(lab::repository().join("monitoring/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries = Vec::from_iter(panels.flat_map(|panel| panel["targets"].as_array().unwrap()));
    assert!(queries.len() >= 15);
    for query in queries
        .iter()
        .map(|target| target["expr"].as_str().unwrap())
    {
        let query = query
            .replace("$__rate_interval", "1m")
            .replace("$__range", "1h");
        eventually(
            &query,
            || answer(&query),
            |reply| reply["data"]["result"][0].is_object(),
        );
    }
    let own = format!(r#"{{namespace="{}",service="web""#, ns.name);
    for query in [
        format!("readygate_service_drains_total{own}}} == 1"),
        format!("readygate_service_pods_waiting{own}}} == 1"),
        format!(r#"readygate_pool_targets{own},state="unhealthy"}} == 1"#),
    ] {
        eventually(
            &query,
            || answer(&query),
            |reply| reply["data"]["result"][0].is_object(),
        );
    }
}
