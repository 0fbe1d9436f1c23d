//! The hook in pods of every shape: with hooks of their own, restarting, and tightly confined.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use jiff::Timestamp;

use crate::support::drain::*;
use crate::support::*;

#[test]
fn own_hooks_run_after_the_drain_and_a_helper_still_outlives_the_application() {
    let lab = Lab::shared();
    let ns = lab.namespace("own-hooks");
    ns.apply(&service("web", &[("drain", "4s..1m")]));
    let get = json!({"preStop": {"httpGet": {"port": "http", "path": "/cgi-bin/exit?7"}}});
    let web = Workload::new("web").container("lifecycle", get);
    let beside = |name: &str, hook: Value| {
        let command = ["sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"];
        json!({"name": name, "image": workload::IMAGE, "command": command, "lifecycle": {"preStop": hook}})
    };
    let script = r#"printf '[%s]' "$@" >/dev/termination-log"#;
    let command = ["sh", "-c", script, "sh", "a b", "", "$(HOME)", "--min=1"];
    let containers = json!([
        web.pod()["spec"]["containers"][0],
        beside("tool", json!({"exec": {"command": command}})),
        beside("helper", json!({"sleep": {"seconds": 5}})),
    ]);
    let pod = ns.run_hooked(&web.spec("containers", containers));

    let watch = ns.watch("pods");
    let took = ns.time_to_stop(&pod);
    assert!((seconds(4)..EARLY).contains(&took), "{took:?}");
    let is_end = |change: &watch::Change| change.kind == "DELETED";
    let last = wait_for("the pod's end", || watch.changes().into_iter().find(is_end));
    let statuses = &last.object["status"]["containerStatuses"];
    let [app, helper, tool] = [0, 1, 2].map(|position| &statuses[position]["state"]["terminated"]);
    assert_eq!(app["exitCode"], 7, "{statuses}");
    assert_eq!(tool["message"], "[a b][][$(HOME)][--min=1]");
    let ended = |state: &Value| serde_json::from_value::<Timestamp>(state["finishedAt"].clone());
    let outlived = ended(app).unwrap().duration_until(ended(helper).unwrap());
    assert!(outlived.as_secs() >= 3, "{statuses}");
}

#[test]
fn a_liveness_restart_is_not_drained() {
    let lab = Lab::shared();
    let ns = lab.namespace("liveness");
    ns.apply(&service("web", &[("drain", "1m..2m")]));
    let probe = json!({
        "httpGet": {"path": "/health", "port": "http"},
        "initialDelaySeconds": 3, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1,
    });
    let pod = ns.run_hooked(&Workload::new("web").container("livenessProbe", probe));
    let took = Vigil::over(&pod).after(|| pod.set("health", false));
    assert!(took < EARLY, "{took:?}");
    ns.wait_for_pod("web", "a restart", |pod| {
        pod.0["status"]["containerStatuses"][0]["restartCount"] == 1
    });
}

/// The folder in `/proc` of this pod's hook. The processes of other clusters are there too.
fn hook_of(pod: &Pod) -> Option<PathBuf> {
    let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|it| it.path());
    processes.find(|process| {
        let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
        read("cmdline").starts_with("/.readygate/") && read("mountinfo").contains(pod.uid())
    })
}

#[test]
fn it_is_small_and_works_in_a_restricted_pod_with_no_shell_and_no_quota_to_spare() {
    let lab = Lab::shared();
    let ns = lab.namespace("restricted");
    let label = "pod-security.kubernetes.io/enforce=restricted";
    kubectl(&["label", "namespace", &ns.name, label]).ok();
    let size = json!({"cpu": "50m", "memory": "32Mi"});
    ns.apply(&json!({
        "apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "tight"},
        "spec": {"limits": [{"type": "Container", "min": size, "max": size}]},
    }));
    let hard = json!({"requests.cpu": "50m", "limits.cpu": "50m", "limits.memory": "32Mi"});
    ns.apply(&json!({
        "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "full"}, "spec": {"hard": hard},
    }));
    wait_until("the quota to be counted", || {
        ns.get("resourcequotas", "full").unwrap()["status"]["used"].is_object()
    });
    ns.apply(&service("web", &[("drain", "4s..67s")]));

    // readygate's image has no shell, and its hook can stand in for an application that only waits.
    let wait = "/readygate-hook drain --min=600 --max=600 --ask=127.0.0.1:1 --ports=";
    let security = json!({
        "runAsUser": 1_000_680_000, "runAsNonRoot": true, "readOnlyRootFilesystem": true,
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let web = Workload::new("web")
        .container("image", json!(install::image()))
        .container("command", wait.split(' ').collect())
        .container("securityContext", security)
        .container("resources", json!({"limits": size}))
        // Process 1 would not end on SIGTERM.
        .spec("shareProcessNamespace", json!(true));
    let pod = ns.run_hooked(&web);
    assert_eq!(pod.0["status"]["qosClass"], "Guaranteed");

    let (watch, began) = (ns.watch("pods"), Instant::now());
    ns.delete("pods", "web");
    let hook = wait_for("the hook", || hook_of(&pod));
    assert!(fs::metadata(hook.join("exe")).unwrap().len() <= 2 << 20);
    let mut peak = 0;
    wait_until("the hook's end", || {
        let status = fs::read_to_string(hook.join("status")).unwrap_or_default();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = kib.map(|kib| kib.trim_end_matches("kB").trim().parse().unwrap());
        peak = kib.unwrap_or(peak);
        kib.is_none()
    });
    assert!((seconds(4)..EARLY).contains(&began.elapsed()));
    assert!((1..=4096).contains(&peak), "{peak} KiB");
    watch.first_pod("SIGTERM", |pod| {
        pod.0["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 143
    });
}
