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
    // Only OpenShift asks for this one.
    let restricted = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
        "spec": {"user": "system:serviceaccount:readygate:readygate", "resourceAttributes": {
            "verb": "create", "group": "discovery.k8s.io", "resource": "endpointslices",
            "subresource": "restricted", "namespace": "default",
        }},
    });
    let create = ["create", "-ojson", "-f", "-"];
    let review = process::kubectl_with_input(&create, &restricted.to_string()).json();
    assert_eq!(review["status"]["allowed"], true);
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
