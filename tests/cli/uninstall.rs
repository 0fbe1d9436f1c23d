//! `readygate uninstall`.

use std::net::TcpListener;
use std::thread;

use crate::support::commands::{group_reason, hopeless_service, lone_member};
use crate::support::outside::Outside;
use crate::support::process::readygate_command;
use crate::support::*;

const WEBHOOKS: &str = "mutatingwebhookconfigurations";

/// Every object that carries the name, of the kinds that an install or a replica makes.
fn left_behind() -> Vec<String> {
    let kinds = "namespaces,customresourcedefinitions,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,\
        serviceaccounts,roles,rolebindings,services,endpoints,endpointslices,deployments,replicasets,pods,\
        poddisruptionbudgets,leases,secrets,configmaps";
    let columns = "custom-columns=:kind,:metadata.namespace,:metadata.name,:metadata.labels";
    let all = kubectl(&["get", kinds, "-A", "--no-headers", "-o", columns])
        .ok()
        .stdout;
    let ours = (all.lines()).filter(|line| {
        line.replace("readygate.io/inject", "")
            .replace("readygate.io/group", "")
            .contains("readygate")
    });
    ours.map(|line| Vec::from_iter(line.split_whitespace()).join(" "))
        .collect()
}

#[test]
fn uninstall_refuses_while_it_is_needed_and_with_force_leaves_no_pod_unready_and_no_object() {
    let lab = Lab::exclusive();
    let ns = lab.namespace("uninstall");
    let pool = targets::WebPool::with_service(&ns, "1s");
    let mut early = service("early", &[("targets-of", "web")]);
    early["spec"]["selector"] = Value::Null;
    ns.apply(&early);
    hopeless_service(&ns, "stuck", "stuck");
    ns.run_pod(&Workload::new("web"));
    ns.run_pod(&Workload::new("stuck"));
    lone_member(&ns, "member");
    ns.wait_for_gate("web", "web", "Healthy");
    let slices = || ns.list("endpointslices", "kubernetes.io/service-name=early");
    wait_until("early endpoints", || !slices().is_empty());
    let load = pool.load();

    let refused = readygate(&["uninstall"]);
    assert_eq!(refused.code, Some(1));
    for named in [&pool.name, &format!("Service {}/early", ns.name), "--force"] {
        assert!(refused.stderr.contains(named), "{refused:?}");
    }
    let plan = readygate(&["uninstall", "--force", "--dry-run"])
        .ok()
        .stdout;
    assert!(
        plan.contains("Namespace readygate deleted (dry run)"),
        "{plan}"
    );
    for output in [&refused.stdout, &plan] {
        let held = format!("Pod {}/stuck waits at service.readygate.io/stuck", ns.name);
        assert!(
            output.starts_with("Gates are holding back 2 pods") && output.contains(&held),
            "{output}"
        );
    }
    assert!(api::get("", WEBHOOKS, "readygate").is_some() && !slices().is_empty());
    assert!(!ns.pod("stuck").is_ready());

    // Later webhooks that never answer hold a pod back, with its gate, until the removal is over.
    // It takes three, because the API server gives up on a TLS handshake after 10 s.
    let silent = TcpListener::bind((NODE_IP, unique_port())).unwrap();
    let hook = |name: &str| {
        json!({
            "name": format!("{name}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "timeoutSeconds": 9,
            "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
            "objectSelector": {"matchLabels": {"workload": "late"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        })
    };
    ns.apply_cluster_scoped(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "silent"}, "webhooks": [hook("a"), hook("b"), hook("c")],
    }));
    silent.set_nonblocking(true).unwrap();
    // The API server learns of a configuration by a watch.
    stays("no call comes before the pod", seconds(1), || {
        silent.accept().is_err()
    });
    thread::scope(|scope| {
        scope.spawn(|| ns.apply(&Workload::new("late").label("app", "stuck").pod()));
        let _held = wait_for("the pod to be held back", || silent.accept().ok());
        println!("{}", readygate(&["uninstall", "--force"]).ok().stdout);
    });

    assert_eq!(left_behind(), [""; 0]);
    assert!(slices().is_empty());
    ns.wait_for_ready("", 4);
    assert_eq!(ns.pod("late").gate("stuck").unwrap().reason, "Released");
    assert_eq!(group_reason(&ns.pod("member")), "Released");
    assert_eq!(ns.pod("web").gate("web").unwrap().reason, "Healthy");
    load.assert_none_lost();
    assert_eq!(
        readygate(&["uninstall"]).ok().stdout,
        "readygate is not installed.\n"
    );
}

#[test]
fn an_interrupted_uninstall_is_finished_by_the_next_and_spares_a_shared_namespace() {
    let lab = Lab::without_readygate();
    let (home, ns) = (lab.plain_namespace("ops"), lab.namespace("interrupted"));
    // The replica outlives the uninstall, and must not bring its Lease or Secret back.
    let _replica = Outside::install(&home.name).start();
    home.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "theirs"}}));
    let pool = targets::WebPool::with_service(&ns, "1s");
    hopeless_service(&ns, "stuck", "stuck");
    ns.run_pod(&Workload::new("web"));
    ns.run_pod(&Workload::new("stuck"));
    ns.wait_for_gate("web", "web", "Healthy");
    let load = pool.load();

    let mut first = Process::start(readygate_command().args(["uninstall", "--force"]));
    wait_until("the webhook to go", || {
        api::get("", WEBHOOKS, "readygate").is_none()
    });
    first.kill();
    let said = readygate(&["uninstall", "--force", "--linger", "0"])
        .ok()
        .stdout;
    assert!(
        said.contains(&format!("Namespace {} kept", home.name)),
        "{said}"
    );

    ns.wait_for_ready("", 2);
    assert!(home.get("configmaps", "theirs").is_some());
    // Other tests leave the namespace `readygate` behind, which is no part of this install.
    stays("nothing is left", seconds(2), || {
        left_behind().iter().all(|line| {
            line.starts_with("Namespace <none> readygate")
                || line.split(' ').nth(1) == Some("readygate")
        })
    });
    load.assert_none_lost();
}

#[test]
fn readygates_own_namespace_stays_if_somebody_else_has_an_object_in_it() {
    let lab = Lab::without_readygate();
    lab.install_outside();
    // No replica has run, so the name of its CA is free.
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "readygate-ca"}});
    api::apply("readygate", &secret);
    let said = readygate(&["uninstall", "--linger", "0"]).ok().stdout;
    assert!(
        said.contains("kept: it also holds Secret readygate/readygate-ca\n"),
        "{said}"
    );
    assert!(api::get("readygate", "secrets", "readygate-ca").is_some());
    api::delete("readygate", "secrets", "readygate-ca");
}
