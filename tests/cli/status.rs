//! `readygate status`, and kubectl's conventions, which the other commands share with it.

use crate::support::commands::{row, user_of, with_closed_output};
use crate::support::*;

#[test]
fn pods_created_while_every_replica_is_down_are_named_by_status_and_a_metric() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let mut replica = outside.start();
    let ns = lab.namespace("down");
    let pool = targets::WebPool::with_service(&ns, "1s");
    ns.run_pod(&Workload::new("before").label("app", "web"));
    ns.wait_for_gate("before", "web", "Healthy");
    let load = pool.load();

    replica.process.signal("INT");
    replica.process.wait();
    ns.apply(&Workload::new("during").label("app", "web").pod());
    let pod = ns.wait_for_pod("during", "Ready", Pod::is_ready);
    assert!(pod.gates().is_empty());
    let down = readygate(&["status", "-n", &ns.name]).ok();
    assert!(down.stderr.contains("seems to be down"), "{down:?}");

    let replica = outside.start();
    let series = |metrics: &String| {
        let labels = format!(r#"{{namespace="{}",service="web"}}"#, ns.name);
        metrics.contains(&format!("readygate_pods_missed_gate{labels} 1\n"))
    };
    let scrape = || http::get(replica.admin, "/metrics").unwrap().body;
    eventually("the metric", scrape, series);
    let report = readygate(&["status", "-n", &ns.name, "-o", "json"]).json();
    let missed = |pod: &Value| json!([pod["name"], pod["missedGates"], pod["missedDrain"]]);
    assert_eq!(
        report["pods"]
            .as_array()
            .unwrap()
            .iter()
            .map(missed)
            .collect::<Value>(),
        json!([
            ["before", [], false],
            ["during", ["service.readygate.io/web"], true]
        ])
    );
    assert_eq!(report["warnings"], json!([]));
    let text = readygate(&["status", "-n", &ns.name]).ok().stdout;
    assert_eq!(
        row(&text, "during")[..5],
        ["during", "True", "web", "Missing", "MissedGate"]
    );
    assert_eq!(
        row(&text, "web"),
        ["web", &ns.name, &pool.name, "1s", "2/2", "0", "1", "1"]
    );
    load.assert_none_lost();
}

#[test]
fn status_says_what_holds_a_pod_even_to_a_user_who_may_only_view_the_namespace() {
    let lab = Lab::shared();
    let ns = lab.namespace("status");
    let _adapter = targets::empty_adapter(&ns);
    ns.apply(&service(
        "web",
        &[("balancer", &ns.name), ("settle", "soon")],
    ));
    ns.run_pod(&Workload::new("web"));
    ns.wait_for_gate("web", "web", "NotRegistered");

    let everywhere = readygate(&["status", "-A"]).ok().stdout;
    let held = [&*ns.name, "web", "False", "web", "Closed", "NotRegistered"];
    let is_held = |line: &str| line.split_whitespace().take(6).eq(held);
    assert!(everywhere.lines().any(is_held), "{everywhere}");

    let config = user_of(&ns, "get,list", "pods,services,namespaces");
    let as_viewer = |words: &[&str]| {
        readygate(&[words, &["--kubeconfig", &config, "--context", "user"]].concat())
    };
    let seen = eventually(
        "the role to apply",
        || as_viewer(&["status"]),
        Output::succeeded,
    );
    assert!(seen.stderr.contains("may not list Balancers"), "{seen:?}");
    assert!(
        seen.stdout
            .contains(&format!("pool {} of Balancer", ns.pool("web"))),
        "{seen:?}"
    );
    assert!(seen.stdout.contains(r#"settle="soon""#) && !seen.stdout.contains("no such Balancer"));

    for (words, cause) in [
        (&["status", "-A"][..], "forbidden"),
        (&["release", "web"], "1 pod could not be released"),
        (&["uninstall"], "forbidden"),
    ] {
        let refused = as_viewer(words);
        assert!(
            refused.code == Some(1) && refused.stderr.contains(cause),
            "{refused:?}"
        );
    }
    let piped = with_closed_output(&["status", "-n", &ns.name]);
    assert_eq!(piped, (Some(0), String::new()));
}

#[test]
fn a_cluster_that_cannot_be_used_is_an_error_that_says_why() {
    let _lab = Lab::shared();
    let server = json!({"server": format!("http://127.0.0.1:{}", unique_port())});
    let closed = kubeconfig::new(server, json!({}));
    for (words, cause) in [
        (
            &["status", "-n", "absent"][..],
            "there is no namespace absent",
        ),
        (&["release", "-n", "absent"], "there is no namespace absent"),
        (
            &["release", "-n", "default", "svc/absent"],
            "there is no Service default/absent",
        ),
        (&["status", "--context", "absent"], "absent"),
        (
            &["status", "--kubeconfig", closed.to_str().unwrap()],
            "cannot reach the API server: Connection refused",
        ),
        (
            &["uninstall", "-n", "other"],
            "installed in namespace readygate",
        ),
    ] {
        let output = readygate(words);
        assert!(
            output.code == Some(1) && output.stderr.contains(cause),
            "{output:?}"
        );
        assert_eq!((output.stderr.lines().count(), &*output.stdout), (1, ""));
    }
}

#[test]
fn status_shows_real_hooks_real_pools_early_endpoints_and_what_is_unprotected() {
    let lab = Lab::shared();
    let ns = lab.namespace("truth");
    let pool = targets::WebPool::with_service(&ns, "15s");
    let mut early = service("early", &[("targets-of", "web")]);
    early["spec"]["selector"] = Value::Null;
    ns.apply(&early);
    ns.apply(&service("bare", &[]));
    let own = json!({"preStop": {"exec": {"command": ["true"]}}});
    let member = |name| Workload::new(name).label("app", "web");
    ns.run_pod(&member("slept"));
    ns.run_pod(&member("own").container("lifecycle", own));
    let pods = ns.wait_for_ready("app=web", 2);
    ns.annotate("services", "web", "drain", Some("60s"));
    let status = || readygate(&["status", "-n", &ns.name]).ok().stdout;
    let text = eventually("the early endpoints", status, |text| {
        row(text, "early")[4] == "2/2"
    });
    assert_eq!(row(&text, "web")[3..], ["60s", "2/2", "0", "0", "2"]);
    assert_eq!(row(&text, &pool.name)[1..], ["web", "Serving", "2/2"]);
    for words in [
        "has a drain of 15s in place of the drain of 60s",
        "has its own preStop hook",
        "bare: it asks for no gate and no drain",
    ] {
        assert!(text.contains(words), "{text}");
    }

    // The pool that it is registered in serves on, whatever the Service names now.
    Mistake::MistypedBalancer.make(&ns);
    let text = eventually("the old pool", status, |text| {
        text.contains("no such Balancer") && text.contains("HEALTHY")
    });
    assert_eq!(row(&text, &pool.name)[1..], ["web", "Serving", "2/2"]);
    ns.annotate("services", "web", "balancer", Some(&ns.name));

    for pod in &pods {
        pod.set("health", false);
    }
    eventually("the outage", status, |text| {
        row(text, &pool.name)[2..] == ["Lacking", "0/2"]
    });
}

#[test]
fn a_warning_about_a_deployments_pods_is_one_event_on_their_service() {
    let lab = Lab::shared();
    let ns = lab.namespace("pod-warning");
    ns.apply(&service("web", &[("balancer", "probe")]));
    let web = Workload::new("web").unscheduled().replicas(3);
    ns.deploy(&web.annotation("readygate.io/drain", "30"));
    ns.wait_for_warning("web", "PodWarning", "readygate.io/drain");
    wait_until("three pods", || ns.pods("app=web").len() == 3);
    stays("one Event", seconds(1), || {
        ns.events("PodWarning").len() == 1
    });
}

#[test]
fn through_a_link_it_is_a_plugin_of_kubectl() {
    let _lab = Lab::shared();
    let folder = lab::scratch_path("plugins");
    std::fs::create_dir(&folder).unwrap();
    let link = folder.join("kubectl-readygate");
    std::os::unix::fs::symlink(lab::setting("LAB_BINARY"), link).unwrap();
    let path = format!("{}:{}", folder.display(), lab::setting("PATH"));
    let plugin = |words: &str| {
        let mut kubectl = std::process::Command::new("kubectl");
        process::run(kubectl.env("PATH", &path).args(words.split(' ')), "").ok()
    };
    assert!(
        plugin("readygate --help")
            .stdout
            .contains("Usage: kubectl readygate")
    );
    assert!(plugin("readygate status -n default -o json").json()["services"].is_array());
}
