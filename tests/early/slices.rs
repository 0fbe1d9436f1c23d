//! The EndpointSlices of a Service with `targets-of`.

use std::collections::BTreeSet;

use crate::support::*;

const OURS: &str = "endpointslice.kubernetes.io/managed-by=readygate.io";

fn mirror(name: &str, source: &str) -> Value {
    let mut mirror = service(name, &[("targets-of", source)]);
    mirror["spec"].as_object_mut().unwrap().remove("selector");
    mirror
}

fn endpoints(slice: &Value) -> Vec<Value> {
    slice["endpoints"].as_array().cloned().unwrap_or_default()
}

fn endpoints_of(ns: &Namespace, service: &str) -> Vec<Value> {
    let selector = format!("kubernetes.io/service-name={service}");
    let slices = ns.list("endpointslices", &selector);
    slices.iter().flat_map(endpoints).collect()
}

#[track_caller]
fn wait_for_endpoints(ns: &Namespace, count: usize) -> Vec<Value> {
    eventually(
        &format!("{count} early endpoints"),
        || ns.list("endpointslices", OURS),
        |slices| slices.iter().flat_map(endpoints).count() == count,
    )
}

fn add_pod(node: &PaperNode, number: usize, port: u16) -> Pod {
    let workload = Workload::new(&format!("web-{number}"))
        .label("app", "web")
        .container("ports", json!([{"name": "app", "containerPort": port}]));
    let ips = [format!("10.244.9.{number}"), format!("fd00::{number}")];
    node.run(workload, &ips.map(|ip| ip.parse().unwrap()))
}

#[test]
fn a_gated_pod_is_ready_early_and_only_there() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    ns.apply(&service(
        "web",
        &[("balancer", "probe"), ("probe-path", "/health")],
    ));
    ns.apply(&mirror("early", "web"));
    let pod = ns.run_pod(&Workload::new("web").unready().unhealthy());
    ns.wait_for_gate("web", "web", "ContainersNotReady");
    assert_eq!(endpoints_of(&ns, "early"), Vec::<Value>::new());

    pod.set("ready", true);
    ns.wait_for_gate("web", "web", "Unhealthy");
    wait_for_endpoints(&ns, 1);
    assert_eq!(endpoints_of(&ns, "early")[0]["conditions"]["ready"], true);
    assert_eq!(endpoints_of(&ns, "web")[0]["conditions"]["ready"], false);

    // kube-proxy is one more reader of EndpointSlices, and an exacting one.
    let ip = ns.get("services", "early").unwrap()["spec"]["clusterIP"].clone();
    let address = format!("{}:80", ip.as_str().unwrap()).parse().unwrap();
    wait_until("the early Service to reach the pod", || {
        http::get_within(address, "/", seconds(1)).is_ok_and(|reply| reply.body.trim() == "web")
    });
}

#[test]
fn slices_have_an_owner_named_ports_both_families_a_node_and_a_zone() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    let node = PaperNode::new(&ns);
    let mut source = service("web", &[]);
    source["spec"]["ports"][0]["targetPort"] = json!("app");
    ns.apply(&source);
    // On a cluster of one family, only a headless Service without a selector can have both.
    let mut early = mirror("early", "web");
    early["spec"]["clusterIP"] = json!("None");
    early["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    early["spec"]["ports"][0]["appProtocol"] = json!("kubernetes.io/h2c");
    let early = ns.apply(&early);
    let pods = [(1, 8081), (2, 8082)].map(|(n, port)| (n, port, add_pod(&node, n, port)));

    let slices = wait_for_endpoints(&ns, 4);
    assert_eq!(slices.len(), 4, "one for each family and port number");
    for (n, port, pod) in pods {
        for (family, ip) in [
            ("IPv4", format!("10.244.9.{n}")),
            ("IPv6", format!("fd00::{n}")),
        ] {
            let mut found = slices.iter().filter(|slice| slice["addressType"] == family);
            let slice = found
                .find(|slice| slice["ports"][0]["port"] == port)
                .unwrap();
            let metadata = &slice["metadata"];
            assert_eq!(metadata["labels"]["kubernetes.io/service-name"], "early");
            assert_eq!(metadata["labels"]["service.kubernetes.io/headless"], "");
            let owner = &metadata["ownerReferences"][0];
            assert_eq!(owner["uid"], early["metadata"]["uid"]);
            assert_eq!(owner["controller"], true);
            let ports = json!([
                {"name": "http", "port": port, "protocol": "TCP", "appProtocol": "kubernetes.io/h2c"},
            ]);
            assert_eq!(slice["ports"], ports);
            let endpoint = json!({
                "addresses": [ip], "nodeName": node.name, "zone": paper::ZONE,
                "conditions": {"ready": true, "serving": true, "terminating": false},
                "targetRef": {
                    "kind": "Pod", "namespace": ns.name,
                    "name": pod.name(), "uid": pod.uid(),
                },
            });
            assert_eq!(endpoints(slice), [endpoint]);
        }
    }

    ns.delete("services", "early");
    wait_until("the slices to go", || {
        ns.list("endpointslices", OURS).is_empty()
    });
}

#[test]
fn a_terminating_pod_is_ready_while_it_is_the_last_and_then_marked_as_kubernetes_marks_it() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    ns.apply(&service("web", &[("drain", "10m")]));
    ns.apply(&mirror("early", "web"));
    let pod = ns.run_pod(&Workload::new("web").probed());
    let entries = || {
        ["web", "early"].map(|service| {
            let mut entries = endpoints_of(&ns, service);
            entries.retain(|entry| entry["targetRef"]["name"] == "web");
            entries
        })
    };
    let agree_on = |ready: bool, serving: bool, terminating: bool| {
        let expected = json!({"ready": ready, "serving": serving, "terminating": terminating});
        eventually(
            &format!("both Services to say {expected}"),
            entries,
            |[theirs, ours]| theirs == ours && ours.len() == 1 && ours[0]["conditions"] == expected,
        );
    };

    agree_on(true, true, false);
    ns.delete("pods", "web");
    stays("the last pod is ready", seconds(3), || {
        entries()[1][0]["conditions"]["ready"] == true
    });
    ns.run_pod(&Workload::new("next").label("app", "web"));
    agree_on(false, true, true);
    pod.set("ready", false);
    agree_on(false, false, true);
    api::delete_all(&ns.name, "pods", 0);
    wait_for_endpoints(&ns, 0);
}

#[test]
fn pods_that_share_an_address_have_one_entry_in_the_best_state() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    let node = PaperNode::new(&ns);
    ns.apply(&service("web", &[]));
    ns.apply(&mirror("early", "web"));
    let shared = paper::address(1).ip();
    let run = |name, ip| node.run(Workload::new(name).label("app", "web"), &[ip]);
    // The serving pod is neither the first nor the last, by name or by age.
    for name in ["a", "b", "c"] {
        run(name, shared);
    }
    ns.delete("pods", "a");
    ns.delete("pods", "c");
    run("other", paper::address(2).ip());

    let states = || {
        let state = |entry: &Value| {
            format!(
                "{} {}",
                entry["targetRef"]["name"], entry["conditions"]["ready"]
            )
        };
        let mut states = Vec::from_iter(endpoints_of(&ns, "early").iter().map(state));
        states.sort();
        states
    };
    eventually("one entry an address", states, |states| {
        *states == [r#""b" true"#, r#""other" true"#]
    });
}

#[test]
fn one_pods_change_rewrites_one_slice_and_nobody_elses() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    let node = PaperNode::new(&ns);
    ns.apply(&service("web", &[]));
    let early = ns.apply(&mirror("early", "web"));
    let foreign = ns.apply(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "foreign", "labels": {
            "kubernetes.io/service-name": "early", "endpointslice.kubernetes.io/managed-by": "other",
        }},
        "ports": [{"name": "http", "port": 8080}], "endpoints": [{"addresses": ["10.244.9.250"]}],
    }));
    for number in 1..=105 {
        add_pod(&node, number, 8080);
    }
    let slices = wait_for_endpoints(&ns, 105);
    let sizes: BTreeSet<_> = slices.iter().map(|slice| endpoints(slice).len()).collect();
    assert_eq!(sizes, [5, 100].into());

    let watch = ns.watch("endpointslices");
    let writes = || {
        let ours = |change: &watch::Change| {
            change.object["metadata"]["ownerReferences"][0]["uid"] == early["metadata"]["uid"]
        };
        watch.changes().into_iter().filter(ours).count()
    };
    wait_until("the watch to list both", || writes() >= 2);
    let before = writes();
    for (step, (status, count)) in [("False", 104), ("True", 105)].into_iter().enumerate() {
        node.set_condition("web-1", "ContainersReady", status);
        wait_for_endpoints(&ns, count);
        wait_until("the write", || writes() > before + step);
        stays("one write", seconds(1), || writes() == before + step + 1);
    }

    ns.annotate("services", "early", "targets-of", None);
    wait_until("the slices to go", || {
        ns.list("endpointslices", OURS).is_empty()
    });
    assert_eq!(ns.get("endpointslices", "foreign"), Some(foreign));
}

#[test]
fn a_slice_that_somebody_changes_or_deletes_comes_back() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    let node = PaperNode::new(&ns);
    ns.apply(&service("web", &[]));
    ns.apply(&mirror("early", "web"));
    add_pod(&node, 1, 8080);
    let name = |slices: Vec<Value>| slices[0]["metadata"]["name"].as_str().unwrap().to_owned();

    let slice = name(wait_for_endpoints(&ns, 1));
    ns.patch("endpointslices", &slice, json!({"endpoints": []}));
    let slice = name(wait_for_endpoints(&ns, 1));
    ns.delete("endpointslices", &slice);
    assert_ne!(name(wait_for_endpoints(&ns, 1)), slice);
}

#[test]
fn a_wrong_targets_of_gets_a_warning_and_writes_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("early");
    let node = PaperNode::new(&ns);
    ns.apply(&service("web", &[]));
    add_pod(&node, 1, 8080);

    for (wrong, cause) in [
        (service("selects", &[("targets-of", "web")]), "selector"),
        (mirror("dangles", "nothing"), "no such Service"),
    ] {
        let warning = ns.kubectl_apply(&wrong.to_string()).ok().stderr;
        assert!(warning.contains("readygate.io/targets-of"), "{warning}");
        assert!(warning.contains(cause), "{warning}");
        let name = wrong["metadata"]["name"].as_str().unwrap();
        ns.wait_for_warning(name, "Misconfigured", cause);
    }
    assert_eq!(ns.list("endpointslices", OURS), Vec::<Value>::new());

    let mut late = service("nothing", &[]);
    late["spec"]["selector"]["app"] = json!("web");
    ns.apply(&late);
    wait_for_endpoints(&ns, 1);
    assert_eq!(endpoints_of(&ns, "dangles").len(), 1);
}
