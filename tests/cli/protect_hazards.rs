//! `readygate protect`, while other things act on its pods.

use super::protect::{protect, unprotected};
use crate::support::process::readygate_command;
use crate::support::targets::WebPool;
use crate::support::*;

/// A run that has said these words.
fn run_until(ns: &Namespace, more: &[&str], words: &str) -> Process {
    let run = Process::start(
        readygate_command()
            .args(["protect", "-n", &ns.name])
            .args(more),
    );
    eventually(words, || run.log(), |log| log.contains(words));
    run
}

fn replacement(ns: &Namespace, known: &[Pod]) -> Pod {
    let is_new = |pod: &Pod| !pod.is_among(known) && pod.ip().is_some();
    wait_for("the replacement", || {
        ns.pods("app=web").into_iter().find(is_new)
    })
}

#[test]
fn two_runs_at_once_keep_the_only_pod_and_hide_it_from_argo_cd_meanwhile() {
    let lab = Lab::shared();
    let ns = lab.namespace("overlap");
    let _adapter = targets::empty_adapter(&ns);
    let old = unprotected(&ns, &Workload::new("web").probed(), 1, &ns.name);
    let annotations = || ns.pod(old[0].name()).0["metadata"]["annotations"].clone();
    let (before, load) = (annotations(), Load::start(ns.cluster_ip("web")));

    let first = run_until(&ns, &["--timeout=10s"], "serves on");
    assert_eq!(
        annotations()["argocd.argoproj.io/sync-options"],
        "Prune=false"
    );
    let second = run_until(&ns, &["--timeout=20s", "--drain=2s"], "Deployment");
    for mut run in [first, second] {
        assert_eq!(run.wait().code(), Some(1), "{}", run.log());
    }
    assert!(ns.wait_for_ready("app=web", 1)[0].is_among(&old));
    assert_eq!(annotations(), before);
    load.assert_none_lost();
}

#[test]
fn an_old_pod_that_is_evicted_meanwhile_stays_the_last_target() {
    let lab = Lab::shared();
    let ns = lab.namespace("evicted");
    let pool = WebPool::with_service(&ns, "200s");
    ns.deploy(&Workload::new("web").unready());
    replacement(&ns, &[]).set("ready", true);
    let old = ns.wait_for_ready("app=web", 1);
    ns.annotate("services", "web", "drain", Some("201s"));
    let plan = || protect(&ns, &["--dry-run"]).stdout;
    eventually("the new drain", plan, |plan| plan.contains("would replace"));
    let load = pool.load();

    let mut run = run_until(&ns, &[], "serves on");
    let new = replacement(&ns, &old);
    assert_eq!(ns.evict(old[0].name(), "").status, 201);
    stays("it keeps its label and its place", seconds(5), || {
        old[0].is_among(&ns.pods("app=web")) && pool.holds(&old[0]) && run.is_running()
    });
    new.set("ready", true);
    assert!(run.wait().success(), "{}", run.log());
    load.assert_none_lost();
}

#[test]
fn a_replacement_made_anew_without_its_gate_takes_no_place_in_the_next_run() {
    let lab = Lab::shared();
    let ns = lab.namespace("anew");
    let _adapter = targets::empty_adapter(&ns);
    let web = Workload::new("web").probed();
    let old = unprotected(&ns, &web, 1, &ns.name);
    drop(run_until(&ns, &[], "serves on"));
    let gated = replacement(&ns, &old);

    ns.annotate("services", "web", "balancer", Some("none"));
    ns.wait_for_gates(&web, 0);
    ns.delete("pods", gated.name());
    let bare = replacement(&ns, &[old[0].clone(), gated]);
    ns.wait_for_pod(bare.name(), "Ready", Pod::is_ready);
    ns.annotate("services", "web", "balancer", Some(&ns.name));
    ns.wait_for_gates(&web, 1);

    let output = protect(&ns, &["--timeout=6s", "--drain=2s"]);
    let has_said = output.stdout.contains("was created without its gate");
    assert!(output.code == Some(1) && has_said, "{output:?}");
    assert!(old[0].is_among(&ns.pods("app=web")));
}

#[test]
fn deployments_go_side_by_side_and_a_budget_stops_counting_a_pod_that_drains() {
    let lab = Lab::shared();
    let ns = lab.namespace("budget");
    ns.apply(&Workload::new("other").label("app", "web").deployment());
    ns.apply(&Workload::new("web").deployment());
    let old = ns.wait_for_ready("app=web", 2);
    ns.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"workload": "web"}}},
    }));
    ns.apply(&service("web", &[("balancer", "probe"), ("drain", "2s")]));
    ns.wait_for_gates(&Workload::new("web"), 1);

    // Longer than any wait here, so one Deployment after the other would never get this far.
    let run = run_until(
        &ns,
        &["--drain=10m"],
        "2 Deployments, side by side: the drains take 10m,",
    );
    eventually(
        "both drains",
        || run.log(),
        |log| log.matches("drains for 10m").count() == 2,
    );
    let new = ns.pods("workload=web").pop().unwrap();
    assert!(!new.is_among(&old));
    let counted = || ns.get("poddisruptionbudgets", "web").unwrap()["status"].clone();
    let began = std::time::Instant::now();
    eventually("the recount", counted, |status| {
        status["currentHealthy"] == 1 && status["expectedPods"] == 1
    });
    // Left to itself, it would count again only at its controller's resync.
    assert!(began.elapsed() < seconds(30));
    assert_eq!(ns.evict(new.name(), "?dryRun=All").status, 429);
    drop(run);
    protect(&ns, &["--drain=2s"]).ok();
    ns.wait_for_replacements("", &old);
}

#[test]
fn admission_policies_and_a_mesh_are_heard_before_anything_changes() {
    let lab = Lab::shared();
    let ns = lab.namespace("policies");
    let web = Workload::new("web");
    let old = unprotected(&ns, &web, 1, "probe");
    let require = |operation: &str, expression: &str, message: &str| {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": [operation]});
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name}});
        ns.apply_cluster_scoped(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": ns.name},
            "spec": {
                "matchConstraints": {"namespaceSelector": here, "resourceRules": [rule]},
                "validations": [{"expression": expression, "message": message}],
            },
        }));
    };
    let is_left_alone = |why: &str| {
        let has_refused = |output: &Output| output.code == Some(1) && output.stdout.contains(why);
        eventually(why, || protect(&ns, &["--dry-run"]), has_refused);
        let output = protect(&ns, &[]);
        assert!(
            has_refused(&output) && output.stdout.contains("left alone"),
            "{output:?}"
        );
        assert_eq!(
            ns.pod(old[0].name()).0["metadata"]["labels"],
            old[0].0["metadata"]["labels"]
        );
    };
    let owned = "has(object.metadata.ownerReferences)";
    require(
        "UPDATE",
        "'app' in object.metadata.labels",
        "app is required",
    );
    ns.apply_cluster_scoped(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": ns.name},
        "spec": {"policyName": ns.name, "validationActions": ["Deny"]},
    }));
    is_left_alone("app is required");
    require("UPDATE", owned, "an owner must stay");
    is_left_alone("an owner must stay");

    require("CREATE", owned, "no bare pods");
    let path = format!("{}?dryRun=All", api::path(&ns.name, "pods"));
    let create = || api::call("POST", &path, "application/json", &web.pod()).body;
    eventually("the policy", create, |body| body.contains("no bare pods"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    ns.apply_cluster_scoped(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "authorizationpolicies.security.istio.io"},
        "spec": {
            "group": "security.istio.io", "scope": "Namespaced",
            "names": {"kind": "AuthorizationPolicy", "plural": "authorizationpolicies"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    ns.apply(&json!({
        "apiVersion": "security.istio.io/v1beta1", "kind": "AuthorizationPolicy", "metadata": {"name": "only"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
    }));
    is_left_alone(&format!(
        "AuthorizationPolicy {}/only selects by the label app",
        ns.name
    ));

    ns.delete("AuthorizationPolicy", "only");
    protect(&ns, &["--drain=2s"]).ok();
    ns.wait_for_replacements("", &old);
}
