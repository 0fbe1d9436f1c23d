//! The API server answers, but one watch or list lags behind.

use crate::support::faults::*;
use crate::support::*;

#[test]
fn late_news_of_its_own_renewals_does_not_make_the_leader_renew_sooner() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (to_api, kubeconfig) = outside.relayed();
    let leader = outside
        .start_with(|serve| serve.env("KUBECONFIG", kubeconfig))
        .leading();
    let mut renewals = 0;
    let mut count = || {
        renewals += to_api.take_sent().matches("PUT /apis/coordination").count();
        renewals
    };

    to_api.stall_watch("leases");
    let before = count();
    let behind = eventually("three renewals", &mut count, |count| *count >= before + 3);
    to_api.resume();
    let resumed = std::time::Instant::now();
    stays("it renews every 2 s", seconds(4), || {
        count() - behind <= 2 + resumed.elapsed().as_secs() as usize / 2
    });
    assert!(leader.leads());
}

#[test]
fn a_list_that_is_never_answered_is_made_again() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (to_api, kubeconfig) = outside.relayed();
    to_api.stall_next("GET /api/v1/pods?");
    let replica = outside.start_with(|serve| serve.env("KUBECONFIG", kubeconfig));
    assert!(replica.process.log().contains("a list got no answer"));
}

#[test]
fn a_new_leader_removes_no_pod_that_it_has_not_heard_of() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let leader = outside.start().leading();
    let (to_api, kubeconfig) = outside.relayed();
    let webhook = unique_address();
    let follower = outside
        .spawn(webhook, |serve| serve.env("KUBECONFIG", kubeconfig))
        .ready();
    let ns = lab.namespace("behind");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start(&[&pool]);

    to_api.stall_watch("pods");
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "1s");
    let pods = addresses(&ns.pods("workload=web"));
    leader.stop();
    let _follower = follower.leading();
    let read = format!("GET /api/v1/namespaces/{}/pods/web-", ns.name);
    wait_until("a live read", || to_api.take_sent().contains(&read));
    stays("the pods are in the pool", seconds(2), || {
        pods.iter()
            .all(|pod| haproxy.status(&pool, *pod).as_deref() == Some("UP"))
    });
    load.assert_none_lost();

    to_api.resume();
    ns.delete("services", "web");
    haproxy.wait_for_members(&pool, &[]);
}

#[test]
fn a_replica_whose_watch_keeps_failing_frees_the_lease_and_stays_ready() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (to_api, kubeconfig) = outside.relayed();
    let replica = outside
        .start_with(|serve| serve.env("KUBECONFIG", kubeconfig))
        .leading();
    let is_held = || {
        let lease = api::get(&outside.namespace, "leases", "readygate").unwrap();
        lease["spec"]["holderIdentity"].is_string()
    };
    let stale = || {
        let metrics = replica.ask("/metrics").1;
        let lines = metrics
            .lines()
            .filter(|line| line.starts_with("readygate_watch_stale"));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let set_resources = |resources: &str| {
        let patch =
            format!(r#"[{{"op": "replace", "path": "/rules/0/resources", "value": {resources}}}]"#);
        kubectl(&[
            "patch",
            "clusterrole",
            "readygate",
            "--type=json",
            "-p",
            &patch,
        ])
        .ok();
    };

    set_resources(r#"["nodes"]"#);
    // A watch that is open already keeps its right.
    to_api.cut();
    to_api.restore();
    wait_until("the Lease to be freed", || !is_held());
    assert_eq!(stale(), [r#"readygate_watch_stale{resource="pods"} 1"#]);
    stays("it does not campaign", seconds(3), || {
        !is_held() && !replica.leads()
    });
    assert_eq!(
        [replica.ask("/healthz").0, replica.ask("/readyz").0],
        [200; 2]
    );

    set_resources(r#"["pods", "nodes"]"#);
    wait_until("it to lead again", || replica.leads());
    assert!(stale().is_empty());
}
