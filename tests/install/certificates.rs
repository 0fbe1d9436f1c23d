//! The certificate is renewed, repaired and replaced while the API server keeps calling.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use time::OffsetDateTime;

use crate::support::faults::*;
use crate::support::lab::{repository, scratch_path};
use crate::support::process::{kubectl_with_input, run};
use crate::support::*;

const WEBHOOKS: &str = "mutatingwebhookconfigurations";

fn decoded(field: &Value) -> String {
    String::from_utf8(
        BASE64_STANDARD
            .decode(field.as_str().unwrap_or_default())
            .unwrap(),
    )
    .unwrap()
}

/// A field of the CA's Secret; empty while there is none.
fn stored(key: &str) -> String {
    decoded(&api::get("readygate", "secrets", "readygate-ca").unwrap_or_default()["data"][key])
}

fn store(key: &str, value: &str) {
    api::patch(
        "readygate",
        "secrets",
        "readygate-ca",
        &json!({"stringData": {key: value}}),
    );
}

fn bundles() -> Vec<String> {
    let configuration = api::get("", WEBHOOKS, "readygate").unwrap();
    let webhooks = configuration["webhooks"].as_array().unwrap().iter();
    webhooks
        .map(|webhook| decoded(&webhook["clientConfig"]["caBundle"]))
        .collect()
}

fn set_bundles(pem: &[u8]) {
    let mut webhooks = api::get("", WEBHOOKS, "readygate").unwrap()["webhooks"].take();
    for webhook in webhooks.as_array_mut().unwrap() {
        webhook["clientConfig"]["caBundle"] = json!(BASE64_STANDARD.encode(pem));
    }
    api::patch("", WEBHOOKS, "readygate", &json!({"webhooks": webhooks}));
}

/// The same CA, as it would be with a day left of its year.
fn aged(certificate: &str, key: &str) -> String {
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).unwrap();
    let parsed = pem.parse_x509().unwrap();
    let name = parsed
        .subject()
        .iter_common_name()
        .next()
        .unwrap()
        .as_str()
        .unwrap();
    let mut params = rcgen::CertificateParams::default();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, name);
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_before = OffsetDateTime::now_utc() - time::Duration::days(364);
    params.not_after = OffsetDateTime::now_utc() + time::Duration::days(1);
    params
        .self_signed(&rcgen::KeyPair::from_pem(key).unwrap())
        .unwrap()
        .pem()
}

fn every_pod_is_signed_by(ca: &str) -> bool {
    let file = scratch_path("ca.crt");
    fs::write(&file, ca).unwrap();
    install::pods().iter().all(|pod| {
        let host = "readygate.readygate.svc:8443";
        let (resolve, url) = (
            format!("{host}:{}", pod.ip().unwrap()),
            format!("https://{host}/healthz"),
        );
        curl_trusting(&file, &["--resolve", &resolve, &url], b"").succeeded()
    })
}

#[test]
fn no_pod_misses_its_gate_while_the_ca_is_renewed_or_deleted() {
    let lab = Lab::exclusive();
    let ns = lab.namespace("renewal");
    let haproxy = Haproxy::start(&[&ns.pool("web")]);
    let load = serve_web(&ns, &haproxy, haproxy.spec("Register"), "4s");
    let replace_ca = |cause: &dyn Fn()| {
        let (old, old_key) = (stored("ca.crt"), stored("ca.key"));
        cause();
        wait_until("a new CA", || {
            !["", &old_key].contains(&stored("ca.key").as_str())
        });
        let new = stored("ca.crt");
        eventually("the overlap", bundles, |bundles| {
            bundles
                .iter()
                .all(|bundle| bundle.contains(&old) && bundle.contains(&new))
        });
        wait_until("the new CA to sign", || every_pod_is_signed_by(&new));
        store("retired-until", "");
        eventually("the overlap's end", bundles, |bundles| {
            *bundles == [new.as_str(); 3]
        });
    };

    while_creating_pods(&ns, || {
        let old = begin_rollout(&ns);
        replace_ca(&|| store("ca.crt", &aged(&stored("ca.crt"), &stored("ca.key"))));
        replace_ca(&|| api::delete("readygate", "secrets", "readygate-ca"));
        finish_rollout(&ns, &old);
    });
    load.assert_none_lost();
}

#[test]
fn a_wiped_bundle_is_repaired_and_a_settled_one_is_left_alone() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let replicas = [outside.start(), outside.start_another()];
    let ns = lab.namespace("repair");
    ns.apply(&service("web", &[("balancer", "probe")]));
    let ca = stored("ca.crt");
    let url = format!("https://{}", outside.webhook);
    let manifests = readygate(&["manifests", "--url", &url]).ok().stdout;
    let configuration = manifests.rsplit("---\n").next().unwrap();
    let repaired = || {
        eventually("the repair", bundles, |bundles| {
            *bundles == [ca.as_str(); 3]
        });
        ns.wait_for_injection(&Workload::new("web"));
    };

    let replaced = kubectl_with_input(&["replace", "-o=json", "-f-"], configuration).json();
    assert!(replaced["webhooks"][0]["clientConfig"]["caBundle"].is_null());
    repaired();
    // The placeholder that many charts carry.
    set_bundles(b"\n");
    repaired();

    api::delete("", WEBHOOKS, "readygate");
    eventually(
        "a reason",
        || replicas[0].ask("/readyz"),
        |(_, text)| text.contains("does not exist"),
    );
    kubectl_with_input(&["create", "-f-"], configuration).ok();
    repaired();

    let objects = || {
        [
            api::get("", WEBHOOKS, "readygate"),
            api::get("readygate", "secrets", "readygate-ca"),
        ]
    };
    let settled = objects();
    stays("nothing is written", seconds(3), || objects() == settled);
}

fn tls_dir() -> std::path::PathBuf {
    let dir = scratch_path("tls");
    dev_cert(&dir, &NODE_IP.to_string());
    dir
}

fn ca_of(dir: &Path) -> Vec<u8> {
    fs::read(dir.join("ca.crt")).unwrap()
}

#[test]
fn a_tls_dir_is_served_and_reloaded_and_ready_only_once_trusted() {
    let lab = Lab::without_readygate();
    let outside = lab.install_outside();
    let (dir, renewed) = (tls_dir(), tls_dir());
    let replica = outside.spawn(outside.webhook, |serve| serve.arg("--tls-dir").arg(&dir));
    eventually(
        "a reason",
        || replica.ask("/readyz"),
        |(_, text)| text.contains("caBundle is empty"),
    );
    set_bundles(&[ca_of(&dir), ca_of(&renewed)].concat());
    let replica = replica.ready();
    let ns = lab.namespace("files");
    ns.apply(&service("web", &[("balancer", "probe")]));
    ns.wait_for_injection(&Workload::new("web"));
    let url = format!("https://{}/healthz", replica.webhook);
    let signed_by = |dir: &Path| curl_trusting(&dir.join("ca.crt"), &[&url], b"").succeeded();

    while_creating_pods(&ns, || {
        fs::copy(renewed.join("tls.crt"), dir.join("tls.crt")).unwrap();
        wait_until("a complaint", || {
            replica.process.log().contains("does not fit")
        });
        assert!(signed_by(&dir) && !signed_by(&renewed));

        fs::copy(renewed.join("tls.key"), dir.join("tls.key")).unwrap();
        wait_until("the new certificate", || signed_by(&renewed));
        set_bundles(&ca_of(&renewed));
    });
    assert_eq!(api::get("readygate", "secrets", "readygate-ca"), None);
    let (_, metrics) = replica.ask("/metrics");
    let gauge = r#"readygate_certificate_expiry_timestamp_seconds{certificate="serving"} "#;
    let expiry: i64 = metrics
        .lines()
        .find_map(|line| line.strip_prefix(gauge))
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        (expiry - jiff::Timestamp::now().as_second()) / (24 * 3600),
        29
    );
}

/// cert-manager itself does not run here: the test makes the Secret and the bundle in its place.
#[test]
fn the_cert_manager_overlay_serves_the_secret_that_it_asks_for() {
    let lab = Lab::without_readygate();
    let built = run(
        Command::new("kustomize")
            .arg("build")
            .arg(repository().join("certs/cert-manager")),
        "",
    );
    let own_image = concat!("readygate:", env!("CARGO_PKG_VERSION"));
    let yaml = built.ok().stdout.replace(own_image, &install::image());
    let objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
    let (theirs, ours): (Vec<_>, Vec<_>) = objects
        .iter()
        .partition(|object| object["apiVersion"] == "cert-manager.io/v1");
    for object in ours {
        api::apply("readygate", object);
    }

    let annotations = &api::get("", WEBHOOKS, "readygate").unwrap()["metadata"]["annotations"];
    let source = annotations["cert-manager.io/inject-ca-from"]
        .as_str()
        .unwrap();
    let name = source.strip_prefix("readygate/").unwrap();
    let is_source =
        |object: &&Value| object["kind"] == "Certificate" && object["metadata"]["name"] == name;
    let asked = &theirs.into_iter().find(is_source).unwrap()["spec"];
    let dir = scratch_path("tls");
    dev_cert(&dir, asked["dnsNames"][0].as_str().unwrap());
    let read = |file| fs::read_to_string(dir.join(file)).unwrap();
    api::apply(
        "readygate",
        &json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": asked["secretName"]},
            "stringData": {"tls.crt": read("tls.crt"), "tls.key": read("tls.key")},
        }),
    );
    set_bundles(&ca_of(&dir));

    lab.scale_readygate(2);
    assert!(every_pod_is_signed_by(&read("ca.crt")));
    let ns = lab.namespace("overlay");
    ns.apply(&service("web", &[("balancer", "probe")]));
    ns.wait_for_injection(&Workload::new("web"));
}
