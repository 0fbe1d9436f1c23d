//! `readygate explain`, held to what the API server stores.

use std::fs;

use crate::support::commands::with_closed_output;
use crate::support::process::{readygate_command, run};
use crate::support::*;

#[test]
fn explain_foretells_what_the_cluster_does() {
    let lab = Lab::shared();
    let ns = lab.namespace("explain");
    let web = service("web", &[("balancer", "probe"), ("drain", "7")]);
    let workload = (Workload::new("web").label("readygate.io/group", "g"))
        .annotation("readygate.io/group-size", "2");
    ns.apply(&web);
    let stored = eventually(
        "both gates",
        || Pod(api::dry_run(&ns.name, &workload.pod())),
        |pod| pod.gates().len() == 2,
    );

    // As kubectl prints it, and with the context's namespace for the Deployment, which names none.
    let live = ns.kubectl(&["get", "services", "-o", "yaml"]).ok().stdout;
    let folder = lab::scratch_path("manifests");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("web.json"), workload.deployment().to_string()).unwrap();
    fs::write(folder.join("README.md"), "not: [a manifest").unwrap();
    let (folder, config) = (folder.to_str().unwrap(), kubeconfig::of_namespace(&ns.name));
    let mut command = readygate_command();
    command.args([
        "--kubeconfig",
        &config,
        "explain",
        "--context",
        "user",
        "--strict",
    ]);
    let report = run(command.args(["-o", "json", "-f", "-", "-f", folder]), &live).json();

    let (foretold, spec) = (&report["workloads"][0], &stored.0["spec"]);
    assert_eq!(foretold["gates"], json!(stored.gates()));
    assert_eq!(
        foretold["drain"],
        json!({
            "seconds": spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"],
            "containers": ["app"],
            "gracePeriodSeconds": spec["terminationGracePeriodSeconds"],
        })
    );
    assert_eq!(
        with_closed_output(&["explain", "-f", folder]),
        (Some(0), String::new())
    );
}

#[test]
fn explain_fails_on_bad_input_and_with_strict_on_a_warning() {
    let doubtful = service("web", &[("drain", "soon")]).to_string();
    let explain =
        |words: &[&str], input: &str| run(readygate_command().arg("explain").args(words), input);
    assert!(
        explain(&["-f", "-"], &doubtful)
            .ok()
            .stdout
            .contains(r#"drain="soon""#)
    );
    for (words, input, cause) in [
        (&["-f", "-", "--strict"][..], &*doubtful, "1 warning"),
        (&["-f", "-"], "", "no Kubernetes object in <stdin>"),
        (&["-f", "-"], "a: b\nc: d: e\n", "<stdin>:2: not valid YAML"),
        (&["-f", "-"], &"[".repeat(5000), "<stdin>:1:"),
        (&["-f", "absent.yaml"], "", "cannot read absent.yaml"),
    ] {
        let output = explain(words, input);
        assert!(
            output.code == Some(1) && output.stderr.contains(cause),
            "{output:?}"
        );
    }
}
