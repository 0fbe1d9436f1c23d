//! readygate takes out of a pool what it put there, and nothing else.

use crate::support::faults::*;
use crate::support::second_cluster::SecondCluster;
use crate::support::*;

#[test]
fn a_service_deleted_while_readygate_is_down_loses_its_targets_and_a_stranger_stays() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let mut replica = outside.start();
    let ns = lab.namespace("orphans");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start(&[&pool]);
    let stranger = Server::start(|_| Reply::text(200, "stranger"));
    haproxy.add(&pool, "stranger", stranger.address);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "none");
    assert_eq!(haproxy.members(&pool).len(), 3);

    replica.stop();
    ns.delete("services", "web");
    replica = outside.start().leading();

    haproxy.wait_for_members(&pool, &[stranger.address]);
    stays("the stranger serves", seconds(2), || {
        haproxy.status(&pool, stranger.address).as_deref() == Some("UP")
    });
    load.assert_none_lost();
    replica.stop();
}

#[test]
fn two_clusters_that_share_a_pool_leave_each_others_targets_alone() {
    let lab = Lab::without_readygate();
    let our_replica = lab.install_outside().start();
    let ns = lab.namespace("sharing");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start(&[&pool]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "4s");

    // The same names throughout, as two clusters made from one repository have.
    let second = SecondCluster::start();
    let outside = second.install_outside();
    let replica = outside.start();
    let kubectl = |arguments: &[&str], input: &str| {
        second
            .kubectl(&[&["-n", &ns.name], arguments].concat(), input)
            .ok()
    };
    let theirs = Server::start(|_| Reply::text(200, "second"));
    let mut web = service("web", &[("balancer", &ns.name)]);
    web["spec"]["ports"][0]["targetPort"] = json!(theirs.address.port());
    let balancer = json!({
        "apiVersion": "readygate.io/v1alpha1", "kind": "Balancer", "metadata": {"name": ns.name},
        "spec": api::get("", "balancers", &ns.name).unwrap()["spec"],
    });
    kubectl(&["create", "namespace", &ns.name], "");
    kubectl(
        &["create", "-f-"],
        &format!("{balancer}{web}{}", Workload::new("web").pod()),
    );
    let status = json!({"status": paper::running(&[NODE_IP.into()])});
    kubectl(
        &[
            "patch",
            "pod/web",
            "--subresource=status",
            "-p",
            &status.to_string(),
        ],
        "",
    );
    let with_theirs = |ours: &[Pod]| [addresses(ours), vec![theirs.address]].concat();
    haproxy.wait_for_members(&pool, &with_theirs(&ns.pods("")));

    let ours = finish_rollout(&ns, &begin_rollout(&ns));
    haproxy.wait_for_members(&pool, &with_theirs(&ours));
    replica.stop();
    // With their readygate down, a target of theirs that ours took out would stay out.
    ns.patch("deployments", "web", json!({"spec": {"replicas": 1}}));
    let ours = ns.wait_for_ready("app=web", 1);
    haproxy.wait_for_members(&pool, &with_theirs(&ours));

    our_replica.stop();
    kubectl(&["delete", "service/web"], "");
    let _replica = outside.start();
    haproxy.wait_for_members(&pool, &addresses(&ours));
    assert!(load.assert_none_lost().answered_by.contains("second"));
}

#[test]
fn a_service_that_moves_to_another_balancer_of_the_same_haproxy_loses_nothing() {
    let lab = Lab::shared();
    let ns = lab.namespace("alias");
    let pool = ns.pool("web");
    let haproxy = Haproxy::start(&[&pool]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "4s");
    let pods = addresses(&ns.pods("workload=web"));

    let twin = ns.named_balancer(&format!("{}-twin", ns.name), haproxy.spec("Register"));
    ns.apply(&service("web", &[("balancer", &twin), ("drain", "4s")]));
    wait_until("the record to move", || {
        assert!(
            pods.iter()
                .all(|pod| haproxy.status(&pool, *pod).as_deref() == Some("UP"))
        );
        let records = api::list(install::NAMESPACE, "configmaps", "readygate.io/record");
        let ours = records
            .iter()
            .filter(|record| record["data"]["pool"] == *pool);
        ours.map(|record| &record["data"]["balancer"])
            .eq([&json!(twin)])
    });

    let new = finish_rollout(&ns, &begin_rollout(&ns));
    haproxy.wait_for_members(&pool, &addresses(&new));
    load.assert_none_lost();
}
