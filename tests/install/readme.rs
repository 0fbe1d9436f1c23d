//! The README's way in, as it is written.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::support::process::run;
use crate::support::*;

/// The block of commands that begins with Helm.
fn commands() -> String {
    let readme = fs::read_to_string(lab::repository().join("README.md")).unwrap();
    let mut blocks = readme.split("```").filter_map(|it| it.strip_prefix("sh\n"));
    let block = blocks.find(|block| block.starts_with("helm install"));
    block.unwrap().into()
}

#[test]
fn the_readmes_commands_protect_a_running_service_and_the_charts_notes_repeat_them() {
    let lab = Lab::without_readygate();
    // Helm adopts nothing that another test has left.
    let leftovers = "customresourcedefinitions,clusterroles,clusterrolebindings,\
        serviceaccounts,roles,rolebindings,poddisruptionbudgets";
    let ours = "app.kubernetes.io/name=readygate";
    kubectl(&["delete", "-n", install::NAMESPACE, leftovers, "-l", ours]).ok();
    let ns = lab.plain_namespace("readme");
    ns.apply(&service("web", &[]));
    ns.apply(&Workload::new("web").replicas(2).probed().deployment());
    let old = ns.wait_for_ready("app=web", 2);
    let load = Load::start(ns.cluster_ip("web"));

    let (image, binary) = (install::image(), lab::setting("LAB_BINARY"));
    let (repository, tag) = image.rsplit_once(':').unwrap();
    let folder = Path::new(&binary).parent().unwrap().display();
    let shell = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(lab::repository());
        shell.env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()));
        shell.env("HELM_CACHE_HOME", lab::scratch_path("helm"));
        run(shell.envs([("IMAGE", repository), ("TAG", tag)]), "").ok()
    };
    let output = shell(&commands().replace("shop", &ns.name)).stdout;
    load.assert_none_lost();
    for pod in ns.wait_for_ready("app=web", 2) {
        let range = &pod.0["metadata"]["annotations"]["readygate.io/hook"];
        assert!(!pod.is_among(&old) && range == "15s..120s", "{}", pod.0);
    }
    let commands = commands();
    let after_helm = Vec::from_iter(commands.lines().filter(|line| line.contains("shop")));
    let after_helm = (after_helm.iter()).map(|line| line.split('#').next().unwrap().trim());
    let notes = output
        .lines()
        .map(str::trim)
        .filter(|it| it.contains(" shop"));
    assert_eq!(Vec::from_iter(notes), Vec::from_iter(after_helm));

    shell(
        "readygate uninstall --linger 0; helm uninstall readygate -n readygate --ignore-not-found",
    );
}
