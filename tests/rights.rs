//! What the install may not do. Every other test shows that what it may do is enough.

use crate::support::*;

fn may(verb: &str, resource: &str, namespace: &str) -> bool {
    let account = "--as=system:serviceaccount:readygate:readygate";
    let output = kubectl(&["auth", "can-i", account, verb, resource, "-n", namespace]);
    match output.stdout.split_whitespace().next() {
        Some("yes") => true,
        Some("no") => false,
        _ => panic!("{output:?}"),
    }
}

#[test]
fn readygate_reads_no_foreign_secret_changes_no_workload_and_runs_restricted() {
    let _lab = Lab::shared();
    assert!(may("get", "secrets", install::NAMESPACE));
    for (verb, resource) in [
        ("get", "secrets"),
        ("list", "secrets"),
        ("watch", "secrets"),
        ("create", "pods"),
        ("patch", "pods"),
        ("delete", "pods"),
        ("patch", "services"),
    ] {
        assert!(!may(verb, resource, "default"), "it may {verb} {resource}");
    }

    // Its pods are running, so they passed what this label enforces.
    let namespace = api::get("", "namespaces", install::NAMESPACE).unwrap();
    assert_eq!(
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"],
        "restricted"
    );
}
