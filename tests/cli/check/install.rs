//! The findings about readygate itself, each of which needs the whole cluster.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::pods::wait_for_hooks;
use super::{RESOURCES, early_endpoints, finding, finding_in, require};
use crate::support::commands::{row, user_of, wait_for_check};
use crate::support::drain::Firewall;
use crate::support::install::{self, NAMESPACE};
use crate::support::wait::RaiseOnDrop;
use crate::support::*;

/// Applies the manifests with these flags, and waits until only their pods are left.
fn install_with(flags: &[&str]) {
    install::apply_manifests(&[&["--image", &install::image()], flags].concat());
    wait_for_rollout();
}

fn wait_for_rollout() {
    kubectl(&[
        "rollout",
        "status",
        "-n",
        NAMESPACE,
        "deployment/readygate",
        "--timeout=120s",
    ])
    .ok();
    install::scale(2);
}

#[test]
fn the_advice_about_the_webhook_the_leader_and_the_replicas_works() {
    let lab = Lab::without_readygate();
    // Those of earlier tests may still be on their way out.
    kubectl(&["label", "namespaces", "--all", "readygate.io/inject-"]);
    let ns = lab.plain_namespace("walled");
    let mut unlabelled = finding_in(&["-A"], "namespace", "failed", "no namespace has");
    unlabelled.advice = unlabelled.advice.replace("NAME", &ns.name);
    unlabelled.obey();
    let strict = lab.namespace("strict");
    require(&strict);
    finding(&ns, "webhook", "failed", "no MutatingWebhookConfiguration")
        .follow("readygate manifests --image", install::install);
    wait_for_check(&["-n", &ns.name], "webhook", "passed", "");
    let mut at_home = finding_in(&["-n", NAMESPACE], "namespace", "failed", "");
    at_home.scope[1] = ns.name.clone();
    at_home.follow("run the workloads in another namespace", || ());

    let firewall = Firewall::block("OUTPUT -p tcp --dport 8443");
    let silent = finding(&ns, "webhook", "failed", "got no answer from readygate");
    finding(&strict, "webhook", "failed", "gets no new pods")
        .follow("no firewall", || drop(firewall));
    silent.follow("no firewall", || ());

    let node = PaperNode::new(&ns);
    let linux = json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": node.name});
    let room = json!({"cpu": "64", "memory": "64Gi", "pods": "9"});
    let status =
        json!({"nodeInfo": {"operatingSystem": "linux"}, "capacity": room, "allocatable": room});
    api::patch_status("", "nodes", &node.name, &status);
    let usable = |is: bool| json!({"metadata": {"labels": linux}, "spec": {"unschedulable": !is, "taints": null}});
    api::patch("", "nodes", &node.name, &usable(true));
    finding(&ns, "spread", "warning", "has them all").obey();
    let moved = |pod: &Pod| pod.0["spec"]["nodeName"] == node.name;
    let moved = wait_for("a replica to move", || {
        install::pods().into_iter().find(moved)
    });
    api::patch("", "nodes", &node.name, &usable(false));
    kubectl(&["delete", "pod", "-n", NAMESPACE, moved.name(), "--force"]).ok();

    lab.scale_readygate(0);
    ns.apply(&service("web", &[("drain", "none")]));
    ns.apply(&early_endpoints());
    ns.apply(&Workload::new("web").pod());
    ns.wait_for_ready("app=web", 1);
    let gap = finding(&ns, "early-endpoints", "failed", "lack 1 Ready pod");
    finding(&ns, "leader", "failed", "no replica renews the Lease")
        .follow("pods run", || lab.scale_readygate(1));
    gap.follow("a replica leads", || ());
}

#[test]
fn the_default_drain_and_a_new_address_are_learnt_with_one_namespaces_rights() {
    let lab = Lab::without_readygate();
    let flags = ["--default-drain", "1s..3s"];
    install_with(&flags);
    let ns = lab.namespace("learnt");
    let web = Workload::new("web");
    ns.apply(&service("web", &[]));
    ns.deploy(&web);
    let old = ns.wait_for_ready("app=web", 1);
    let config = user_of(&ns, "get,list,create,patch", RESOURCES);
    let user = ["--kubeconfig", &config, "--context", "user"];
    wait_for_check(&user, "coverage", "passed", "").ok();
    let status = readygate(&[&["status"], &user[..]].concat()).ok().stdout;
    assert_eq!(row(&status, "web")[3], "1s..3s");

    let own = || api::get(NAMESPACE, "services", "readygate").unwrap()["spec"]["clusterIP"].clone();
    let before = own();
    while own() == before {
        api::delete(NAMESPACE, "services", "readygate");
        install_with(&flags);
    }
    let words = format!("readygate is now at {}:", own().as_str().unwrap());
    finding_in(&user, "drains", "failed", &words).obey();
    ns.wait_for_replacements("app=web", &old);
    wait_for_check(&user, "drains", "passed", "").ok();
}

#[test]
fn the_advice_about_the_hooks_image_works() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let ns = lab.namespace("image");
    let serve = |flags: &[&str]| {
        let address = format!("--hook-addr={}", unique_address());
        outside.start_with(|serve| serve.arg(address).args(flags))
    };
    let (web, good) = (Workload::new("web"), install::image());
    let mut replica = serve(&[]);
    let mut restart = |flags: &[&str]| {
        replica.process.kill();
        replica = serve(flags);
    };
    ns.apply(&service("web", &[("drain", "auto")]));
    ns.deploy(&web);
    finding(&ns, "hook", "failed", "without --hook-image")
        .follow("give it --hook-addr and --hook-image", || {
            restart(&["--hook-image", &good])
        });

    let registry = Server::start(|_| Reply::text(404, ""));
    let absent = registry.url().replace("http://", "") + "/readygate:1";
    let mut give = |image: &str| {
        restart(&["--hook-image", image]);
        wait_for_hooks(&ns, &web);
        api::delete_all(&ns.name, "pods", 0);
    };
    // The first cannot be run, as it lacks the program.
    for image in [workload::IMAGE, &absent] {
        give(image);
        let words = format!("readygate-hook cannot be had from {image}");
        let stuck = finding(&ns, "hook", "failed", &words);
        let status = || readygate(&["status", "-n", &ns.name]).ok().stdout;
        eventually("status", status, |text| text.contains(&words));
        stuck.follow("another --hook-image", || {
            give(&good);
            ns.wait_for_ready("app=web", 1)
        });
    }

    let node = PaperNode::new(&ns);
    let describe = |node: &str, runtime: &Value, kubelet: &Value| {
        let info = json!({"operatingSystem": "linux", "containerRuntimeVersion": runtime, "kubeletVersion": kubelet});
        api::patch_status("", "nodes", node, &json!({"nodeInfo": info}));
    };
    let mut mount = |volume| restart(&["--hook-image", &good, "--hook-volume", volume]);
    describe(&node.name, &json!("containerd://1.7.27"), &json!("v1.35.0"));
    mount("image");
    let words = format!("Node {}, with containerd://1.7.27", node.name);
    finding(&ns, "hook-volume", "failed", &words).follow("--hook-volume copy", || mount("copy"));

    // A real kubelet corrects its Node every few seconds.
    let (nodes, done) = (api::list("", "nodes", ""), AtomicBool::new(false));
    let name = |node: &Value| node["metadata"]["name"].as_str().unwrap().to_owned();
    thread::scope(|scope| {
        let _done = RaiseOnDrop(&done);
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for node in &nodes {
                    describe(&name(node), &json!("containerd://2.1.4"), &json!("v1.35.0"));
                }
                thread::sleep(seconds(1));
            }
            for node in &nodes {
                let info = &node["status"]["nodeInfo"];
                describe(
                    &name(node),
                    &info["containerRuntimeVersion"],
                    &info["kubeletVersion"],
                );
            }
        });
        finding(&ns, "hook-volume", "warning", "every Linux Node can")
            .follow("--hook-volume image", || mount("image"));
        wait_for_check(&["-n", &ns.name], "hook-volume", "passed", "");
    });
}
