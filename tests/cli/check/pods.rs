//! The findings about pods and their templates.

use super::{finding, redeploy};
use crate::support::commands::wait_for_check;
use crate::support::*;

fn idle(name: &str) -> Workload {
    Workload::new(name).label("app", "web").unscheduled()
}

fn with_hook(name: &str, hook: Value) -> Workload {
    idle(name).container("lifecycle", json!({"preStop": hook}))
}

#[test]
fn the_advice_about_a_pod_template_works() {
    let lab = Lab::shared();
    let ns = lab.namespace("templates");
    let warning = |id, words| finding(&ns, id, "warning", words);
    let plain = || redeploy(&ns, &idle("web"));
    ns.apply(&service("web", &[("drain", "4s")]));
    ns.wait_for_injection(&idle("web"));

    redeploy(&ns, &idle("web").label("readygate.io/inject", "disabled"));
    warning("gates", "exempt").follow("remove the label", plain);
    redeploy(&ns, &idle("web").annotation("readygate.io/drain", "9s"));
    warning("pod-settings", "unknown annotation").follow("correct the pod template", plain);
    redeploy(&ns, &with_hook("web", json!({"sleep": {"seconds": 1}})));
    finding(&ns, "drains", "failed", "its own sleep of 1s").follow("remove that setting", plain);

    let exec = with_hook("web", json!({"exec": {"command": ["true"]}}));
    redeploy(&ns, &exec);
    warning("drains", "container app has its own preStop hook").follow("drain=auto", || {
        ns.annotate("services", "web", "drain", Some("auto"));
        wait_for_hooks(&ns, &exec);
        ns.restart("deployments", "web");
    });
    let get = |scheme| with_hook("web", json!({"httpGet": {"port": 8080, "scheme": scheme}}));
    redeploy(&ns, &get("HTTPS"));
    let unwrapped = warning("drains", "readygate-hook cannot run an httpGet with HTTPS");
    assert!(!unwrapped.advice.contains("auto"));
    unwrapped.follow("plain httpGet", || redeploy(&ns, &get("HTTP")));

    let clash = json!([{"name": "readygate-hook", "emptyDir": {}}]);
    redeploy(&ns, &exec.clone().spec("volumes", clash));
    warning("drains", "has its own preStop hook")
        .follow("what keeps readygate-hook out", || redeploy(&ns, &exec));
    wait_for_check(&["-n", &ns.name], "drains", "passed", "").ok();
}

/// Every replica of the webhook has its own watch.
pub(super) fn wait_for_hooks(ns: &Namespace, workload: &Workload) {
    let has_hook = |_| {
        let pod = api::dry_run(&ns.name, &workload.pod());
        pod["metadata"]["annotations"]["readygate.io/hook"].is_string()
    };
    wait_until("new pods to get the hook", || (0..4).all(has_hook));
}

#[test]
fn the_advice_about_pods_that_are_older_than_a_setting_works() {
    let lab = Lab::shared();
    let ns = lab.namespace("older");
    let web = Workload::new("web");
    ns.apply(&web.deployment());
    ns.apply(&Workload::new("db").label("app", "web").stateful_set());
    ns.apply(&json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"},
        "spec": {"template": {
            "metadata": {"labels": {"app": "web"}},
            "spec": {"restartPolicy": "Never", "schedulerName": "nobody", "containers": [{"name": "app", "image": workload::IMAGE}]},
        }},
    }));
    ns.wait_for_ready("workload", 2);
    let job = wait_for("the Job's pod", || ns.pods("job-name").pop());
    ns.apply(&service("web", &[("balancer", "probe"), ("drain", "2s")]));
    ns.wait_for_injection(&web);
    let missed = |name| {
        let words = format!("/{name}, 1 of 1 pod: created without service.readygate.io/web");
        finding(&ns, "gates", "failed", &words)
    };
    missed("once").follow("let the Job finish", || {
        api::patch_status(&ns.name, "pods", job.name(), &json!({"phase": "Succeeded"}))
    });
    missed("db").obey();
    missed("web").obey();

    ns.annotate("services", "web", "drain", Some("3s"));
    wait_until("the longer drain", || {
        let pod = || api::dry_run(&ns.name, &web.pod()).to_string();
        (0..4).all(|_| pod().contains(r#""seconds":3"#))
    });
    let words = "/web, 1 of 1 pod: container app has a drain of 2s in place of the drain of 3s";
    finding(&ns, "drains", "failed", words).follow("readygate protect -n", || {
        // It leaves the StatefulSet alone, and so fails.
        readygate(&["protect", "-n", &ns.name])
    });
}

#[test]
fn the_advice_about_gates_works_and_an_argo_promotion_needs_none() {
    let lab = Lab::shared();
    let ns = lab.namespace("gates");
    let adapter = targets::empty_adapter(&ns);
    ns.apply(&service("web", &[("balancer", &ns.name)]));
    let node = PaperNode::new(&ns);
    let start = |name: &str, number| {
        ns.wait_for_injection(&idle(name));
        node.unready_pod("web", name);
        let mut status = paper::running(&[paper::address(number).ip()]);
        status["conditions"][0]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
        Pod(api::patch_status(&ns.name, "pods", name, &status))
    };
    let list = |pod: &Pod| {
        adapter.always(targets::listing(&[pod], "healthy"));
    };
    let slow = start("slow", 1);
    finding(&ns, "waiting", "warning", "as NotRegistered").follow("readygate status -n", || {
        let status = readygate(&["status", "-n", &ns.name]).ok().stdout;
        assert!(status.contains("does not list"), "{status}");
        list(&slow);
    });
    ns.annotate("services", "web", "timeout", Some("1s"));
    start("late", 2);
    finding(&ns, "gates", "warning", "opened as TimedOut").follow("next rollout", || {
        ns.annotate("services", "web", "timeout", None);
        ns.delete("pods", "late");
        list(&start("next", 3));
    });

    // What Argo Rollouts does: the preview's pods run before the Service is pointed at them.
    const HASH: &str = "rollouts-pod-template-hash";
    let mut active = service("active", &[("balancer", "probe")]);
    active["spec"]["selector"][HASH] = json!("blue");
    ns.apply(&active);
    let green = Workload::new("green").label("app", "active");
    let green = green.label(HASH, "green").unscheduled();
    ns.wait_for_injection(&green);
    assert!(Pod(ns.apply(&green.pod())).gates().is_empty());
    active["spec"]["selector"][HASH] = json!("green");
    let promotion = ns.kubectl_apply(&active.to_string()).ok();
    assert!(!promotion.stderr.contains("protect"), "{promotion:?}");
    wait_for_check(&["-n", &ns.name], "gates", "passed", "");
}

#[test]
fn a_policy_that_refuses_only_the_patched_pod_is_quoted() {
    let lab = Lab::shared();
    let ns = lab.namespace("policy");
    ns.apply(&service("web", &[("drain", "auto")]));
    wait_for_hooks(&ns, &idle("web"));
    let object = |kind: &str, spec: Value| {
        ns.apply_cluster_scoped(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
            "metadata": {"name": ns.name}, "spec": spec,
        }))
    };
    let demand = |expression: &str| {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
        let spec = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": expression, "message": "not in this house"}],
        });
        object("ValidatingAdmissionPolicy", spec)
    };
    demand("!has(object.spec.initContainers)");
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name}});
    let binding = json!({"policyName": ns.name, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": here}});
    object("ValidatingAdmissionPolicyBinding", binding);

    let mount = json!([{"name": "data", "mountPath": "/data"}]);
    let mut set = idle("db").container("volumeMounts", mount).stateful_set();
    set["spec"]["replicas"] = json!(0);
    set["spec"]["volumeClaimTemplates"] = json!([{
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    }]);
    ns.apply(&set);
    ns.apply(&idle("web").deployment());
    let refused = |words| finding(&ns, "policy", "failed", words);
    let _ = refused("/db gets no new pods");
    let _ = refused("/web gets no new pods");
    refused("not in this house").follow("a fixed readygate.io/drain such as 15s", || {
        ns.annotate("services", "web", "drain", Some("15s"));
    });

    demand("false");
    let words = "refused without readygate too";
    wait_for_check(&["-n", &ns.name], "policy", "skipped", words);
}
