//! Reviews that are malformed, too deep or very large.

use std::process::Command;

use crate::support::process::run;
use crate::support::*;

const MIB: usize = 1 << 20;

/// The status and body of the webhook's answer. A webhook that hangs gives the status 0.
fn post(route: &str, body: &str) -> (u16, String) {
    let url = format!("https://{}:8443{route}", install::pods()[0].ip().unwrap());
    let mut curl = Command::new("curl");
    curl.args([
        "-s",
        "--insecure",
        "--http1.1",
        "--max-time",
        "10",
        "--data-binary",
        "@-",
    ]);
    curl.args([
        "-H",
        "Content-Type: application/json",
        "-w",
        "\n%{http_code}",
        &url,
    ]);
    let output = run(&mut curl, body).stdout;
    let (body, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.into())
}

fn review(ns: &Namespace, pod: &Value) -> String {
    let request = json!({
        "uid": "1", "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "operation": "CREATE", "namespace": ns.name, "object": pod,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
}

fn pod_of(bytes: usize) -> Value {
    Workload::new("web")
        .container("args", json!(["x".repeat(bytes)]))
        .pod()
}

#[test]
fn bad_reviews_are_refused_and_a_large_pod_gets_its_gate() {
    let lab = Lab::shared();
    let ns = lab.namespace("reviews");
    ns.apply(&service("web", &[("balancer", "probe")]));
    ns.wait_for_injection(&Workload::new("web"));
    let good = review(&ns, &pod_of(1));
    let deep = good.replace(
        r#"["x"]"#,
        &format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)),
    );

    for route in ["/mutate/pods", "/mutate/services"] {
        for (what, body, expected) in [
            ("empty", "", 400),
            ("not JSON", "hello", 400),
            ("cut short", &good[..good.len() / 2], 400),
            ("no request", "{}", 400),
            ("deep", &deep, 400),
            ("oversized", &review(&ns, &pod_of(8 * MIB)), 413),
        ] {
            let (status, answer) = post(route, body);
            assert_eq!(status, expected, "{what} at {route}: {answer}");
        }
    }

    let (status, answer) = post("/mutate/pods", &review(&ns, &pod_of(3 * MIB)));
    assert!(
        status == 200 && answer.contains("JSONPatch"),
        "{status} {answer}"
    );
    // The API server itself takes 3 MiB at the most, the rest of the pod included.
    let largest = Pod(api::dry_run(&ns.name, &pod_of(3 * MIB - 4096)));
    assert_eq!(largest.gates(), ["service.readygate.io/web"]);
}
