//! What the webhook adds, as the real API server applies it.

use crate::support::*;

fn admitted(ns: &Namespace, workload: &Workload) -> Pod {
    Pod(api::dry_run(&ns.name, &workload.pod()))
}

fn drain(pod: &Pod, container: usize) -> Option<u64> {
    pod.0["spec"]["containers"][container]["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64()
}

fn grace(pod: &Pod) -> u64 {
    pod.0["spec"]["terminationGracePeriodSeconds"]
        .as_u64()
        .unwrap()
}

#[test]
fn a_pod_gets_a_gate_for_each_service_and_the_longest_drain_once() {
    let lab = Lab::shared();
    let ns = lab.namespace("inject");
    for (name, settings) in [
        ("web", &[("balancer", " Probe ")][..]),
        ("admin", &[("balancer", "probe"), ("drain", "1m30s")]),
    ] {
        let mut service = service(name, settings);
        service["spec"]["selector"] = json!({"app": "web"});
        ns.apply(&service);
    }
    let web = Workload::new("web").spec(
        "readinessGates",
        json!([{"conditionType": "example.com/own"}]),
    );
    let pod = eventually(
        "both Services",
        || admitted(&ns, &web),
        |pod| pod.gates().len() == 3,
    );
    let mut gates = pod.gates();
    gates.sort();
    assert_eq!(
        gates,
        [
            "example.com/own",
            "service.readygate.io/admin",
            "service.readygate.io/web"
        ]
    );
    assert_eq!((drain(&pod, 0), grace(&pod)), (Some(90), 95));

    let mut restored = pod.0.clone();
    for field in ["uid", "managedFields", "creationTimestamp"] {
        restored["metadata"][field].take();
    }
    assert_eq!(api::dry_run(&ns.name, &restored)["spec"], pod.0["spec"]);
}

#[test]
fn a_pod_keeps_its_own_hook_its_zero_grace_and_its_exemption() {
    let lab = Lab::shared();
    let ns = lab.namespace("own");
    ns.apply(&service("web", &[("balancer", "probe")]));
    let web = || Workload::new("web");
    ns.wait_for_injection(&web());

    let hook = json!({"preStop": {"exec": {"command": ["true"]}}});
    let containers = json!([
        {"name": "hooked", "image": workload::IMAGE, "lifecycle": hook},
        {"name": "plain", "image": workload::IMAGE},
    ]);
    let both = web().spec("containers", containers);
    let pod = admitted(&ns, &both);
    assert_eq!(pod.0["spec"]["containers"][0]["lifecycle"], hook);
    assert_eq!((drain(&pod, 1), grace(&pod)), (Some(15), 20));
    let warning = ns
        .kubectl_apply(&both.unscheduled().pod().to_string())
        .ok()
        .stderr;
    assert!(
        warning.contains("hooked") && warning.contains("preStop"),
        "{warning}"
    );
    ns.delete("pods", "web");

    let pod = admitted(&ns, &web().spec("terminationGracePeriodSeconds", json!(0)));
    assert_eq!(
        (pod.gates().len(), drain(&pod, 0), grace(&pod)),
        (1, None, 0)
    );

    let pod = admitted(&ns, &web().label("readygate.io/inject", "disabled"));
    assert_eq!(
        (pod.gates().len(), drain(&pod, 0), grace(&pod)),
        (0, None, 5)
    );
}

#[test]
fn a_namespace_default_skips_headless_services_and_needs_the_label() {
    let lab = Lab::shared();
    let (ns, plain) = (lab.namespace("default"), lab.plain_namespace("plain"));
    let mut headless = service("peers", &[]);
    headless["spec"]["clusterIP"] = json!("None");
    headless["spec"]["selector"] = json!({"app": "web"});
    for ns in [&plain, &ns] {
        ns.kubectl(&[
            "annotate",
            "namespace",
            &ns.name,
            "readygate.io/balancer=probe",
        ])
        .ok();
        ns.apply(&headless);
        ns.apply(&service("web", &[]));
    }
    let web = Workload::new("web");
    ns.wait_for_injection(&web);
    assert_eq!(admitted(&ns, &web).gates(), ["service.readygate.io/web"]);
    assert!(admitted(&plain, &web).gates().is_empty());
}

#[test]
fn a_bad_annotation_gets_a_warning_and_an_event_and_a_bad_duration_its_default() {
    let lab = Lab::shared();
    let ns = lab.namespace("warn");
    let settings = [("balancer", "absent"), ("drain", "soon"), ("setle", "5s")];
    let warnings = ns
        .kubectl_apply(&service("web", &settings).to_string())
        .ok()
        .stderr;
    for (key, value) in settings {
        let names_both =
            |text: &str| text.contains(&format!("readygate.io/{key}")) && text.contains(value);
        assert!(warnings.lines().any(names_both), "{key}: {warnings}");
        eventually(
            &format!("an Event about {key}"),
            || ns.list("events", ""),
            |events| {
                events.iter().any(|event| {
                    event["type"] == "Warning" && event["message"].as_str().is_some_and(names_both)
                })
            },
        );
    }
    let web = Workload::new("web");
    ns.wait_for_injection(&web);
    assert_eq!(drain(&admitted(&ns, &web), 0), Some(15));
}

#[test]
fn auto_on_a_service_whose_pod_has_a_pasted_sleep_advises_protect() {
    let lab = Lab::shared();
    let ns = lab.namespace("pasted");
    ns.apply(&service("web", &[("drain", "15s")]));
    let sleep = json!({"preStop": {"exec": {"command": ["sh", "-c", "sleep 1"]}}});
    ns.apply(&Workload::new("web").container("lifecycle", sleep).pod());
    let set_auto = "annotate service web readygate.io/drain=auto --overwrite --dry-run=server";
    eventually(
        "the warning",
        || ns.kubectl(&Vec::from_iter(set_auto.split(' '))).ok().stderr,
        |warnings| warnings.contains("1 running pod") && warnings.contains("readygate protect"),
    );
}
