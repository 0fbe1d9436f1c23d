//! The Helm chart: the same install as the kustomize base, and one that works.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::process::run;
use crate::support::*;

fn helm(words: &[&str]) -> Output {
    let mut command = Command::new("helm");
    command.current_dir(lab::repository()).args(words);
    run(
        command.env("HELM_CACHE_HOME", lab::scratch_path("helm")),
        "",
    )
}

fn template(words: &[&str]) -> Output {
    helm(
        &[
            &[
                "template",
                "any",
                "charts/readygate",
                "--kube-version",
                "1.30.0",
            ],
            words,
        ]
        .concat(),
    )
}

fn kustomize(folder: &str) -> Output {
    let folder = lab::repository().join(folder);
    run(Command::new("kustomize").arg("build").arg(folder), "")
}

/// By `KIND/NAME`. Helm makes the Namespace itself, and has an annotation of its own on definitions.
fn objects(output: Output) -> BTreeMap<String, Value> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&output.ok().stdout).unwrap();
    objects.retain(|object| object["kind"] != "Namespace");
    objects.iter_mut().for_each(as_floats);
    let keyed = objects.into_iter().map(|mut object| {
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.retain(|_, value| *value != json!({"helm.sh/resource-policy": "keep"}));
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        (format!("{kind}/{name}"), object)
    });
    keyed.collect()
}

/// Helm writes `1.0` as `1`.
fn as_floats(value: &mut Value) {
    match value {
        Value::Number(number) => *value = json!(number.as_f64()),
        Value::Array(items) => items.iter_mut().for_each(as_floats),
        Value::Object(fields) => fields.values_mut().for_each(as_floats),
        _ => {}
    }
}

#[track_caller]
fn assert_same(chart: &BTreeMap<String, Value>, base: &BTreeMap<String, Value>) {
    assert_eq!(Vec::from_iter(chart.keys()), Vec::from_iter(base.keys()));
    for (name, object) in base {
        assert_eq!(
            &chart[name], object,
            "{name}: the chart differs from the base"
        );
    }
}

#[test]
fn the_chart_is_the_kustomize_base() {
    assert_same(
        &objects(template(&["-n", "readygate"])),
        &objects(kustomize("manifests")),
    );
    let printed = readygate(&[
        "manifests",
        "-n",
        "123",
        "--image",
        "example.com/gate:7@sha256:0",
    ]);
    let image = "image.repository=example.com/gate,image.tag=7,image.digest=sha256:0";
    assert_same(
        &objects(template(&["-n", "123", "--set-string", image])),
        &objects(printed),
    );
}

#[test]
fn the_clusters_drain_and_the_hooks_volume_are_passed_to_serve_either_way() {
    let values = "defaultDrain=5s..10m,hookVolume=image";
    let chart = objects(template(&["-n", "readygate", "--set", values]));
    let flags = ["--default-drain=5s..10m", "--hook-volume=image"];
    assert_same(
        &chart,
        &objects(readygate(&["manifests", flags[0], flags[1]])),
    );
    let args = &chart["Deployment/readygate"]["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_eq!(args.as_array().unwrap()[4..], flags);
    assert!(!template(&["--set", "defaultDrain=soon"]).succeeded());
}

#[test]
fn the_image_of_an_overlay_is_the_hooks_too() {
    let overlay = lab::scratch_path("overlay");
    std::fs::create_dir(&overlay).unwrap();
    std::os::unix::fs::symlink(lab::repository().join("manifests"), overlay.join("base")).unwrap();
    let images = json!([{"name": "readygate", "newName": "example.com/gate", "newTag": "7"}]);
    let kustomization = json!({"resources": ["base"], "images": images}).to_string();
    std::fs::write(overlay.join("kustomization.yaml"), kustomization).unwrap();
    assert_same(
        &objects(kustomize(overlay.to_str().unwrap())),
        &objects(readygate(&["manifests", "--image", "example.com/gate:7"])),
    );
}

#[test]
fn the_values_reach_their_objects_and_a_wrong_one_is_refused() {
    let values = r#"tls.secretName=own,extraArgs={--shutdown-delay=9},extraEnv[0].name=A,podLabels.a=b,priorityClassName=high,serviceAccount.annotations.role=r,monitoring.serviceMonitor=true,monitoring.prometheusRule=true,crds.install=false"#;
    let chart = objects(template(&["--set", values]));
    let pod = &chart["Deployment/readygate"]["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    assert_eq!(
        container["args"].as_array().unwrap()[4..],
        ["--tls-dir=/tls", "--shutdown-delay=9"]
    );
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/tls");
    assert_eq!(container["env"][2]["name"], "A");
    assert_eq!(pod["spec"]["volumes"][0]["secret"]["secretName"], "own");
    assert_eq!(pod["spec"]["priorityClassName"], "high");
    assert_eq!(
        pod["metadata"]["labels"],
        json!({"a": "b", "app.kubernetes.io/name": "readygate"})
    );
    assert_eq!(
        chart["ServiceAccount/readygate"]["metadata"]["annotations"]["role"],
        "r"
    );
    assert_eq!(
        chart["ServiceMonitor/readygate"]["spec"]["endpoints"][0]["port"],
        "admin"
    );
    let alerts: Value =
        serde_saphyr::from_str(include_str!("../../monitoring/alerts.yaml")).unwrap();
    assert_eq!(chart["PrometheusRule/readygate"]["spec"], alerts);
    assert!(
        chart
            .keys()
            .all(|name| !name.starts_with("CustomResourceDefinition"))
    );

    let refused = template(&["--set", "replicaCount=3"]);
    assert!(
        !refused.succeeded() && refused.stderr.contains("replicaCount"),
        "{refused:?}"
    );
}

#[test]
fn the_values_for_platforms_reach_their_objects() {
    let values = "commonLabels.team=web,commonLabels.a=weak,podLabels.a=b,omitUserIds=true,\
        hostNetwork=true,ports.webhook=9443,ports.admin=9080,\
        topologySpreadConstraints[0].topologyKey=zone,monitoring.serviceMonitor=true,\
        networkPolicy.enabled=true,networkPolicy.webhookFrom[0].ipBlock.cidr=10.0.0.0/28";
    let chart = objects(template(&["--set", values]));
    for (name, object) in &chart {
        let labels = json!({"team": "web", "a": "weak", "app.kubernetes.io/name": "readygate"});
        assert_eq!(object["metadata"]["labels"], labels, "{name}");
    }
    let pod = &chart["Deployment/readygate"]["spec"]["template"];
    let (labels, spec) = (&pod["metadata"]["labels"], &pod["spec"]);
    assert_eq!([&labels["team"], &labels["a"]], ["web", "b"]);
    assert_eq!(
        spec["securityContext"],
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    assert_eq!(
        spec["topologySpreadConstraints"],
        json!([{"topologyKey": "zone"}])
    );
    assert_eq!(spec["dnsPolicy"], "ClusterFirstWithHostNet");

    // A port that the policy forgot would be closed.
    let rules = &chart["NetworkPolicy/readygate"]["spec"]["ingress"];
    let all = |list: &Value, pointer: &str| -> Vec<Value> {
        let items = list.as_array().unwrap().iter();
        items
            .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
            .collect()
    };
    assert_eq!(
        all(rules, "/ports/0/port"),
        all(&spec["containers"][0]["ports"], "/name")
    );
    let sources = all(rules, "/from/0/ipBlock/cidr");
    assert_eq!(sources[..2], [json!("10.0.0.0/28"), Value::Null]);
}

#[test]
fn a_tag_of_digits_is_a_tag() {
    for (flag, tag) in [("--set", "1"), ("--set", "0"), ("--set-json", "20260101")] {
        let chart = objects(template(&[flag, &format!("image.tag={tag}")]));
        let pod = &chart["Deployment/readygate"]["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["image"], format!("readygate:{tag}"));
    }
}

#[test]
fn a_helm_install_on_the_hosts_network_gates_a_pod_and_is_removed_as_its_notes_say() {
    let lab = Lab::without_readygate();
    // Helm adopts no definition or role that another test has left.
    let leftovers = "customresourcedefinitions,clusterroles,clusterrolebindings";
    kubectl(&[
        "delete",
        leftovers,
        "-l",
        "app.kubernetes.io/name=readygate",
    ])
    .ok();
    let (home, ns) = (lab.plain_namespace("helm"), lab.namespace("helm-user"));
    let image = install::image();
    let (repository, tag) = image.rsplit_once(':').unwrap();
    let (webhook, admin) = (unique_port(), unique_address());
    let values = format!(
        "image.repository={repository},image.tag={tag},replicas=1,networkPolicy.enabled=true,\
        hostNetwork=true,ports.webhook={webhook},ports.admin={},ports.hook={}",
        admin.port(),
        unique_port()
    );
    helm(&[
        "install",
        "readygate",
        "charts/readygate",
        "-n",
        &home.name,
        "--set",
        &values,
    ])
    .ok();
    home.wait_for_ready("", 1);
    ns.apply(&service("web", &[("balancer", "probe")]));
    ns.run_pod(&Workload::new("web"));
    ns.wait_for_gate("web", "web", "Healthy");
    assert_eq!(http::get(admin, "/readyz").unwrap().status, 200);

    // As when Argo CD or Flux takes over.
    let output = template(&["-n", &home.name, "--set", &values]).ok().stdout;
    let apply = [
        "apply",
        "--server-side",
        "--field-manager=second",
        "-f",
        "-",
    ];
    process::kubectl_with_input(&apply, &output).ok();

    readygate(&["uninstall", "--linger", "0"]).ok();
    helm(&["uninstall", "readygate", "-n", &home.name]).ok();
    for resource in ["pods", "services", "secrets", "leases"] {
        assert_eq!(home.list(resource, ""), [Value::Null; 0], "{resource}");
    }
}
