//! Google Cloud's network endpoint groups.

use crate::support::cloud::compute::{self, Compute, endpoint};
use crate::support::cloud::discovery_document::{check, check_request};
use crate::support::cloud::*;
use crate::support::*;

#[test]
fn a_named_group_is_read_in_every_zone_page_and_family() {
    let lab = Lab::shared();
    let google = Compute::start();
    let ns = lab.namespace("gcp-named");
    let node = PaperNode::new(&ns);
    let balancer = ns.balancer(google.spec());
    ns.apply(&service("web", &[("balancer", &balancer), ("pool", "web")]));

    let mut dual = endpoint(address(5), &["UNKNOWN"]);
    dual["networkEndpoint"]["ipv6Address"] = json!("fd20::5");
    dual["healths"][0]["ipv6HealthState"] = json!("HEALTHY");
    let mut unowned = endpoint(address(6), &[]);
    unowned["healths"] = json!([{"healthState": "HEALTHY"}]);
    let three_pages = [
        endpoint(address(1), &["UNHEALTHY", "HEALTHY"]),
        endpoint(address(2), &["UNHEALTHY"]),
        endpoint(address(3), &["DRAINING"]),
        endpoint(address(4), &["UNKNOWN"]),
        dual,
    ];
    google.set("europe-west1-b", "web", three_pages);
    google.set("europe-west1-c", "web", []);
    google.set("europe-west1-d", "web", [unowned]);
    google.set(
        "europe-west1-d",
        "web-2",
        [endpoint(address(7), &["HEALTHY"])],
    );
    let expected = [
        ("Healthy", ""),
        ("Unhealthy", "UNHEALTHY in backend service backend-1"),
        ("Unhealthy", "DRAINING"),
        ("Waiting", "UNKNOWN"),
        ("Healthy", ""),
        ("Waiting", "no backend service"),
        ("NotRegistered", ""),
    ];
    for n in 1..=7 {
        node.pod("web", &format!("web-{n}"), address(n));
    }
    for ((reason, words), n) in expected.into_iter().zip(1..) {
        ns.wait_for_words(&format!("web-{n}"), "web", reason, words);
    }

    // One zone goes down, and its pod is replaced in a zone that the cluster did not have.
    let outage = compute::error(503, "backendError", "Internal error");
    google.object(move |request| request.path.contains("west1-d").then(|| outage.clone()));
    google.set(
        "europe-west1-e",
        "web",
        [endpoint(address(7), &["HEALTHY"])],
    );
    ns.wait_for_gate("web-7", "web", "Healthy");
    ns.wait_for_words("web-6", "web", "Waiting", "zone europe-west1-d");
    let requests = google.server.requests();
    assert!(
        requests
            .iter()
            .all(|request| request.header("authorization").is_none())
    );
}

#[test]
fn groups_are_discovered_from_what_gke_reports() {
    let lab = Lab::shared();
    let google = Compute::start();
    let ns = lab.namespace("gcp-found");
    let node = PaperNode::new(&ns);
    let here = format!("gcp: {}", google.spec()["gcp"]);
    ns.apply_example("gcp.yaml", &[("gcp:\n    project: example-project", &here)]);

    // A standalone group, in a cluster without the ServiceNetworkEndpointGroup resource.
    let standalone = format!("{}-web", ns.name);
    let report = |name: &str, zones: &[&str]| {
        let status = json!({"network_endpoint_groups": {"80": name}, "zones": zones});
        let annotations = json!({"cloud.google.com/neg-status": status.to_string()});
        ns.patch(
            "services",
            "web",
            json!({"metadata": {"annotations": annotations}}),
        );
    };
    google.set(
        "us-east1-c",
        &standalone,
        [endpoint(address(1), &["HEALTHY"])],
    );
    report("of-another-team", &["us-east1-c"]);
    node.pod("web", "standalone", address(1));
    ns.wait_for_words("standalone", "web", "Misconfigured", "not allowed");
    report(&standalone, &["us-east1-c?other-project"]);
    ns.wait_for_words(
        "standalone",
        "web",
        "Misconfigured",
        "named like us-central1-a",
    );
    report(&standalone, &["us-east1-b", "us-east1-c"]);
    ns.wait_for_words("standalone", "web", "Healthy", &standalone);

    // An Ingress's group, once that resource is there.
    let name = "k8s1-0a1b2c3d-api-80-4e5f6a7b";
    define(&ns, "networking.gke.io", "ServiceNetworkEndpointGroup");
    let report = |zones: &[&str]| {
        let group = |zone: &&str| {
            let (zone, name) = zone.split_once(' ').unwrap_or((zone, name));
            let link = compute::link(&format!("zones/{zone}/networkEndpointGroups/{name}"));
            json!({"id": "1", "selfLink": link, "networkEndpointType": "GCE_VM_IP_PORT"})
        };
        let labels = json!({"networking.gke.io/service-name": "api", "networking.gke.io/service-port": "80"});
        ns.apply(&json!({
            "apiVersion": "networking.gke.io/v1beta1", "kind": "ServiceNetworkEndpointGroup",
            "metadata": {"name": name, "labels": labels},
            "status": {"networkEndpointGroups": zones.iter().map(group).collect::<Value>()},
        }));
    };
    google.set("us-east1-b", name, []);
    google.set("us-east1-d", name, [endpoint(address(2), &["HEALTHY"])]);
    ns.apply(&service("api", &[("balancer", &ns.name)]));
    report(&["us-east1-b"]);
    node.pod("api", "api", address(2));
    ns.wait_for_gate("api", "api", "NotRegistered");
    report(&["us-east1-b", "us-east1-d"]);
    ns.wait_for_words("api", "api", "Healthy", name);

    // The nodes of a second subnet have groups of another name, which must be allowed too.
    for name in ["k8s1-subnet", "foreign"] {
        google.set("us-east1-b", name, [endpoint(address(3), &["HEALTHY"])]);
    }
    node.pod("api", "subnet", address(3));
    report(&["us-east1-b", "us-east1-b foreign"]);
    ns.wait_for_words("subnet", "api", "Misconfigured", "not allowed");
    report(&["us-east1-b", "us-east1-b k8s1-subnet"]);
    ns.wait_for_gate("subnet", "api", "Healthy");

    // The live read behind a release must see the groups too, or it would never agree with the cache.
    node.pod("api", "portless", address(4));
    ns.wait_for_gate("portless", "api", "NotRegistered");
    let ports = json!([{"name": "http", "port": 80, "targetPort": "absent"}, {"name": "metrics", "port": 90}]);
    ns.patch("services", "api", json!({"spec": {"ports": ports}}));
    ns.wait_for_words("portless", "api", "Released", "has no port");

    let requests = google.server.requests();
    assert!(
        requests
            .iter()
            .all(|request| !request.path.contains("other-project"))
    );
}

#[test]
fn late_health_holds_a_gate_and_no_health_check_does_not() {
    let lab = Lab::shared();
    let google = Compute::start();
    let ns = lab.namespace("gcp-late");
    let node = PaperNode::new(&ns);
    let balancer = ns.balancer(google.spec());
    let pods = ns.watch("pods");
    let began = std::time::Instant::now();
    let cases: [(&str, &[&str], &str); 4] = [
        ("unchecked", &[], "never"),
        ("late", &[], "never"),
        ("sick", &["UNHEALTHY"], "never"),
        ("impatient", &["UNHEALTHY"], "20s"),
    ];
    for ((name, states, timeout), n) in cases.into_iter().zip(1..) {
        google.set("us-east1-b", name, [endpoint(address(n), states)]);
        let settings = [
            ("balancer", &*balancer),
            ("pool", name),
            ("timeout", timeout),
        ];
        ns.apply(&service(name, &settings));
        node.pod(name, name, address(n));
    }
    let is_open = |name: &str| ns.pod(name).gate(name).is_some_and(|gate| gate.open);

    ns.wait_for_words("late", "late", "Waiting", "no backend service");
    stays("the gate is closed", seconds(30), || !is_open("late"));
    google.set("us-east1-b", "late", [endpoint(address(2), &["HEALTHY"])]);
    ns.wait_for_gate("late", "late", "Healthy");
    assert!(ns.wait_for_gate("impatient", "impatient", "TimedOut").open);

    ns.wait_for_gate("unchecked", "unchecked", "NotHealthChecked");
    let opened = pods.first_pod("it", |pod| {
        pod.gate("unchecked").is_some_and(|gate| gate.open)
    });
    assert!(opened - began >= seconds(60));
    stays("the sick pod is held", seconds(3), || !is_open("sick"));
}

#[test]
fn a_bad_reply_is_never_a_verdict() {
    let lab = Lab::shared();
    let (google, elsewhere) = (Compute::start(), Compute::start());
    let ns = lab.namespace("gcp-replies");
    let node = PaperNode::new(&ns);
    let healthy = json!({"items": [endpoint(address(1), &["HEALTHY"])]});
    let mut endless = healthy.clone();
    endless["nextPageToken"] = json!("again");
    let huge = healthy.to_string() + &" ".repeat(17 << 20);
    let redirect = Reply::text(307, "").header("Location", &elsewhere.server.url());
    let cases = [
        (
            "cut",
            Reply::text(200, &healthy.to_string()[..80]),
            "malformed",
        ),
        ("huge", Reply::text(200, huge), "MiB"),
        ("slow", Reply::Trickle, "no answer"),
        ("endless", Reply::json(200, &endless), "pages"),
        ("moved", redirect, "HTTP 307"),
        (
            "quota",
            compute::error(403, "rateLimitExceeded", "Quota exceeded"),
            "throttles",
        ),
    ];
    let replies = cases.clone();
    google.object(move |request| {
        let asked = |name| {
            request
                .path
                .contains(&format!("/networkEndpointGroups/{name}/"))
        };
        replies
            .iter()
            .find(|case| asked(case.0))
            .map(|case| case.1.clone())
    });
    for (name, ..) in &cases {
        google.set("us-east1-b", name, []);
        let balancer = ns.named_balancer(&format!("{}-{name}", ns.name), google.spec());
        ns.apply(&service(name, &[("balancer", &balancer), ("pool", name)]));
        node.pod(name, name, address(1));
    }
    for (name, _, words) in &cases {
        ns.wait_for_words(name, name, "BalancerUnreachable", words);
    }
    assert!(elsewhere.server.requests().is_empty());
}

/// Google's token service, and its check of each call's token.
fn authorize(request: &Request) -> Option<Reply> {
    if request.path == "/token" {
        let logins = ["revoked", "stale", "good"];
        let token = logins
            .into_iter()
            .find(|login| request.body.contains(login))?;
        return Some(match token {
            "revoked" => Reply::json(400, &json!({"error": "invalid_grant"})),
            _ => Reply::json(
                200,
                &json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600}),
            ),
        });
    }
    match request.header("authorization") {
        Some("Bearer good") => None,
        _ => Some(compute::error(401, "authError", "Invalid Credentials")),
    }
}

#[test]
fn each_cause_is_named_and_recovery_needs_no_restart() {
    let lab = Lab::without_readygate();
    let google = Compute::start();
    google.object(authorize);
    let url = google.server.url();
    let controller = Controller::start(&lab, &url);
    let ns = lab.namespace("gcp-faults");
    let node = PaperNode::new(&ns);
    let balancer = ns.balancer(json!({"gcp": {"project": compute::PROJECT, "endpoint": url}}));
    ns.apply(&service("web", &[("balancer", &balancer), ("pool", "web")]));
    node.pod("web", "web", address(1));
    let says = |words| {
        ns.wait_for_words("web", "web", "BalancerUnreachable", words);
        wait_for_reachable(&balancer, "False", &[words]);
    };

    says("cannot get Google credentials: could not find or open the credentials file");
    controller.set_google_login(&url, "revoked");
    says("invalid_grant");
    controller.set_google_login(&url, "stale");
    says("the Google credentials are missing, expired or invalid");

    let denial = "Required 'compute.networkEndpointGroups.list' permission";
    controller.set_google_login(&url, "good");
    google.object(move |request| {
        authorize(request).or(Some(compute::error(403, "forbidden", denial)))
    });
    says(denial);

    google.object(authorize);
    let unknown = "network endpoint group web was not found";
    ns.wait_for_words("web", "web", "Misconfigured", unknown);
    wait_for_reachable(&balancer, "True", &[unknown]);

    google.set("us-east1-b", "web", [endpoint(address(1), &["HEALTHY"])]);
    ns.wait_for_gate("web", "web", "Healthy");
    wait_for_reachable(&balancer, "True", &[]);
}

/// A checker that let everything through would make the tests above prove nothing about the API.
#[test]
fn the_discovery_document_refuses_what_it_does_not_describe() {
    let group = "/compute/v1/projects/p/zones/z/networkEndpointGroups/n";
    let request = |method: &str, tail: &str, body: &str| {
        check_request(&Request {
            at: std::time::Instant::now(),
            method: method.into(),
            path: format!("{group}/{tail}"),
            headers: Vec::new(),
            body: body.into(),
        })
    };
    let call = request(
        "POST",
        "listNetworkEndpoints?pageToken=a",
        r#"{"healthStatus": "SHOW"}"#,
    )
    .unwrap();
    assert!(request("GET", "listNetworkEndpoints", "").is_err());
    assert!(request("POST", "listNetworkEndpoints?page=a", "").is_err());
    assert!(
        request(
            "POST",
            "listNetworkEndpoints",
            r#"{"healthStatus": "show"}"#
        )
        .is_err()
    );
    let reply = |item| check(&json!({"items": [item]}), &call.method["response"]);
    assert_eq!(reply(endpoint(address(1), &["HEALTHY"])), Ok(()));
    assert!(reply(endpoint(address(1), &["UP"])).is_err());
    assert!(reply(json!({"networkEndpoint": {"ip": "10.0.0.1"}})).is_err());
}
