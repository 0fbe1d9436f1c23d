//! What the API server accepts as a Balancer, and what it says about the rest.

use crate::support::*;

fn create(name: &str, spec: &Value) -> http::Response {
    let balancer = json!({
        "apiVersion": "readygate.io/v1alpha1", "kind": "Balancer",
        "metadata": {"name": name}, "spec": spec,
    });
    let path = format!("{}?dryRun=All", api::path("", "balancers"));
    api::call("POST", &path, "application/json", &balancer)
}

fn haproxy(address: &str, options: &str) -> Value {
    json!({"haproxy": {"addresses": [address], "serverOptions": options}})
}

fn url(kind: &str, url: &str) -> Value {
    json!({kind: {"urls": [url]}})
}

fn with(field: &str, value: Value) -> Value {
    let mut spec = url("envoy", "http://lb:9901");
    spec[field] = value;
    spec
}

#[test]
fn every_kind_is_accepted() {
    let _lab = Lab::shared();
    let role = "arn:aws:iam::123456789012:role/path/readygate";
    for spec in [
        haproxy("lb-a.example.com:9999", "check inter 2s rise 3 fall 2"),
        haproxy("dns+lb.example.com.:9999", ""),
        haproxy(
            "[fd00::1]:9999",
            "check ssl verify none sni str(a.example.com)",
        ),
        json!({"mode": "Register", "haproxy": {"addresses": ["10.0.0.1:9999"]}}),
        json!({"mode": "Register", "aws": {"region": "eu-west-1", "roleArn": role, "externalId": "x"}}),
        json!({"aws": {"region": "us-gov-east-1", "endpoint": "http://127.0.0.1:5000"}}),
        json!({"gcp": {"project": "example.com:p-1", "endpoint": "https://e/", "auth": "None"}}),
        json!({"traefik": {"urls": ["dns+https://t/prefix"], "secretRef": {"name": "a.b-c"}}}),
        url("http", "http://a:1/pools/{pool}"),
        url("http", "dns+http://[::1]:1?user=a@b&pool={pool}"),
        with("pollInterval", json!("10ms")),
        with("pollInterval", json!("0.5s")),
        with("pollInterval", json!("1m30s")),
        with("minInstances", json!(1)),
    ] {
        let reply = create("valid", &spec);
        assert_eq!(reply.status, 201, "{spec}: {}", reply.body);
    }
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    let _lab = Lab::shared();
    for (spec, cause) in [
        (json!({}), "exactly one"),
        (with("gcp", json!({"project": "p"})), "exactly one"),
        (with("mode", json!("Register")), "only haproxy and aws"),
        (with("mode", json!("register")), "Unsupported value"),
        (with("minInstances", json!(0)), "spec.minInstances"),
        (with("pollInterval", json!("soon")), "must be a duration"),
        (with("pollInterval", json!("0s")), "must be a duration"),
        (with("pollInterval", json!("25h")), "must be a duration"),
        (with("pollInterval", json!("30s1m")), "must be a duration"),
        (
            with("allow", json!([{"namespaces": [], "pools": ["*"]}])),
            "namespaces",
        ),
        (with("allow", json!([{"namespaces": ["*"]}])), "pools"),
        (json!({"haproxy": {"addresses": []}}), "at least 1"),
        (
            json!({"haproxy": {"addresses": ["a:1", "a:1"]}}),
            "Duplicate",
        ),
        (haproxy("lb", "check"), "HOST:PORT"),
        (haproxy("http://lb:1", "check"), "HOST:PORT"),
        (haproxy("lb:1", "check; show info"), "one line"),
        (haproxy("lb:1", "check\nshow info"), "one line"),
        (haproxy("lb:1", "check <<"), "one line"),
        (haproxy("lb:1", "check \\"), "one line"),
        (json!({"envoy": {"urls": []}}), "at least 1"),
        (url("envoy", "lb:9901"), "http:// or https://"),
        (url("traefik", "http://user:password@lb"), "secretRef"),
        (url("http", "http://lb/pools/web"), "{pool}"),
        (url("http", "http://{pool}.example.com/{pool}"), "{pool}"),
        (
            json!({"envoy": {"urls": ["http://lb"], "secretRef": {"name": "a/b"}}}),
            "secretRef.name",
        ),
        (json!({"aws": {"region": ""}}), "region"),
        (
            json!({"aws": {"region": "r", "roleArn": "admin"}}),
            "roleArn",
        ),
        (
            json!({"aws": {"region": "r", "externalId": "x"}}),
            "needs aws.roleArn",
        ),
        (json!({"gcp": {"project": "a/b"}}), "project"),
        (
            json!({"gcp": {"project": "p", "endpoint": "compute"}}),
            "endpoint",
        ),
    ] {
        let reply = create("invalid", &spec);
        assert_eq!(reply.status, 422, "{spec}: {}", reply.body);
        assert!(reply.body.contains(cause), "{spec}: {}", reply.body);
    }
    for name in ["probe", "none"] {
        let reply = create(name, &url("envoy", "http://lb"));
        assert!(reply.body.contains("built-in"), "{}", reply.body);
    }
}
