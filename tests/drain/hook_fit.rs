//! `auto` on pods that were written for a sleep, or that other webhooks change.

use std::thread;

use crate::support::drain::*;
use crate::support::*;

#[test]
fn a_hung_process_a_pasted_sleep_and_a_sidecar_fare_no_worse_than_without_readygate() {
    let lab = Lab::shared();
    let ns = lab.namespace("fit");
    for name in ["hung", "pasted", "sidecar"] {
        ns.apply(&service(name, &[("drain", "auto")]));
    }
    let probe = json!({
        "httpGet": {"path": "/health", "port": "http"},
        "initialDelaySeconds": 3, "periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1,
    });
    let hung = |name| {
        let workload = Workload::new(name).ignoring_sigterm();
        workload.container("livenessProbe", probe.clone())
    };
    let sleep = json!({"preStop": {"exec": {"command": ["sh", "-c", "sleep 15"]}}});
    let pasted = Workload::new("pasted")
        .container("lifecycle", sleep)
        .spec("terminationGracePeriodSeconds", json!(30));
    let quit = json!({"preStop": {"httpGet": {"port": 8080, "path": "/cgi-bin/exit?7"}}});
    let proxy = Workload::new("sidecar")
        .container("restartPolicy", json!("Always"))
        .container("lifecycle", quit);
    let idle = ["sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"];
    let sidecar = Workload::new("sidecar")
        .spec("initContainers", proxy.pod()["spec"]["containers"].clone())
        .spec(
            "containers",
            json!([{"name": "idle", "image": workload::IMAGE, "command": idle}]),
        );

    ns.apply(&hung("plain").pod());
    let [hooked, pasted, sidecar] = [hung("hung"), pasted, sidecar].map(|it| ns.run_hooked(&it));
    let plain = ns.wait_for_pod("plain", "Ready", Pod::is_ready);
    assert_eq!(ns.kubectl(&["logs", "pasted"]).ok().stderr, "");

    let restart = |pod: &Pod| Vigil::over(pod).after(|| pod.set("health", false));
    let [without, with, slept] = thread::scope(|scope| {
        let times = [
            scope.spawn(|| restart(&plain)),
            scope.spawn(|| restart(&hooked)),
            scope.spawn(|| ns.time_to_stop(&pasted)),
        ];
        let vigil = Vigil::over(&sidecar);
        let (load, watch) = (Load::start(sidecar.address()), ns.watch("pods"));
        ns.delete("pods", "sidecar");
        stays("the sidecar to serve", seconds(5), || sidecar.serves("/"));
        load.assert_none_lost();
        vigil.end();
        watch.first_pod("the sidecar's own hook", |pod| {
            pod.0["status"]["initContainerStatuses"][1]["state"]["terminated"]["exitCode"] == 7
        });
        times.map(|time| time.join().unwrap())
    });
    println!("a restart took {with:?} against {without:?}, and a pasted sleep {slept:?}");
    // The two probes are up to a period apart, and the machine may be busy. MAX would add 120 s.
    assert!(with < without + seconds(5), "{with:?} against {without:?}");
    assert!((seconds(15)..seconds(27)).contains(&slept), "{slept:?}");
}

/// When a later webhook changes a pod, the API server shows it to readygate again. So does this test.
#[test]
fn a_pod_that_a_later_webhook_caps_rewrites_and_extends_runs_with_a_drain_that_fits() {
    let lab = Lab::shared();
    let ns = lab.namespace("later");
    ns.apply(&service("web", &[("drain", "3s..2m")]));
    let web = Workload::new("web").spec("terminationGracePeriodSeconds", json!(30));
    ns.wait_for_injection(&web);
    let first = api::dry_run(&ns.name, &web.pod());
    let mut pod = web.pod();
    pod["metadata"]["annotations"] = first["metadata"]["annotations"].clone();
    let spec = &mut pod["spec"];
    *spec = first["spec"].clone();
    spec["terminationGracePeriodSeconds"] = json!(50);
    spec["initContainers"][0]["command"][0] = json!("/./readygate-hook");
    let idle = ["sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"];
    let late = json!({"name": "late", "image": workload::IMAGE, "command": idle});
    spec["containers"].as_array_mut().unwrap().push(late);

    let warnings = ns.kubectl_apply(&pod.to_string()).ok().stderr;
    let warning = "a drain of 3s..20s in place of 3s..120s";
    assert!(warnings.contains(warning), "{warnings}");
    let pod = ns.wait_for_pod("web", "Ready", Pod::is_ready);
    let spec = &pod.0["spec"];
    assert_eq!(spec["terminationGracePeriodSeconds"], 50);
    let [app, late] = [0, 1].map(|position| &spec["containers"][position]["lifecycle"]);
    assert_eq!(late["preStop"]["exec"]["command"][3], "--max=20");
    assert_eq!(app, late);
    let took = ns.time_to_stop(&pod);
    assert!((seconds(3)..EARLY).contains(&took), "{took:?}");

    let windows = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["windows"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [windows]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let windows = Workload::new("windows").label("app", "web");
    let spec = &api::dry_run(&ns.name, &windows.spec("affinity", affinity).pod())["spec"];
    let hook = &spec["containers"][0]["lifecycle"]["preStop"];
    assert_eq!(hook, &json!({"sleep": {"seconds": 15}}));
    assert!(spec["initContainers"].is_null());
}
