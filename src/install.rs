//! The objects of an install: the kustomize base in `manifests/`, fitted to a namespace, an image
//! or a server outside the cluster.

use anyhow::Context;
use kube::CustomResourceExt;
use serde_json::{Value, json};
use url::Url;

use crate::app::api::balancer::Balancer;
use crate::app::api::group::ReadinessGroup;

/// The name of the ServiceAccount, roles, Deployment, Service, Lease and webhook configuration,
/// and the default namespace.
pub const NAME: &str = "readygate";
/// The Secret that holds the self-made CA.
pub const CA_SECRET: &str = "readygate-ca";

const NAMESPACE: &str = include_str!("../manifests/namespace.yaml");
const RBAC: &str = include_str!("../manifests/rbac.yaml");
const WORKLOAD: &str = include_str!("../manifests/workload.yaml");
const WEBHOOK: &str = include_str!("../manifests/webhook.yaml");

/// How an install differs from the base.
#[derive(Clone, Debug)]
pub struct Install {
    /// Where the namespaced objects go.
    pub namespace: String,
    /// Replaces the base's image.
    pub image: Option<String>,
    /// Where the API server finds a readygate that runs outside the cluster.
    pub url: Option<Url>,
}

impl Install {
    /// The base, in `namespace`.
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            image: None,
            url: None,
        }
    }

    /// Every object, in an order that can be applied.
    pub fn objects(&self) -> anyhow::Result<Vec<Value>> {
        let mut objects = Vec::new();
        // `kubectl delete -f` must not aim at a namespace that is Kubernetes' own.
        if self.namespace != "default" && !self.namespace.starts_with("kube-") {
            objects.extend(parse(NAMESPACE)?);
        }
        objects.extend(crds()?);
        objects.extend(parse(RBAC)?);
        if self.url.is_none() {
            objects.extend(parse(WORKLOAD)?);
        }
        objects.extend(parse(WEBHOOK)?);
        for object in &mut objects {
            self.fit(object);
        }
        Ok(objects)
    }

    fn fit(&self, object: &mut Value) {
        let namespace = json!(self.namespace);
        replace(object, "/metadata/namespace", &namespace);
        for subject in items(object, "/subjects") {
            replace(subject, "/namespace", &namespace);
        }
        if object["kind"] == "Namespace" && self.namespace != NAME {
            // It may hold other pods, which are not ours to label or to restrict.
            object["metadata"] = json!({"name": namespace});
        }
        if let Some(image) = &self.image {
            for pointer in [
                "/spec/template/spec/containers/0/image",
                "/spec/template/metadata/annotations/readygate.io~1hook-image",
            ] {
                replace(object, pointer, &json!(image));
            }
        }
        for webhook in items(object, "/webhooks") {
            let exempt = json!(["kube-system", namespace]);
            replace(
                webhook,
                "/namespaceSelector/matchExpressions/0/values",
                &exempt,
            );
            replace(webhook, "/clientConfig/service/namespace", &namespace);
            let path = webhook.pointer("/clientConfig/service/path");
            if let (Some(url), Some(path)) = (&self.url, path.and_then(Value::as_str)) {
                let url = format!("{}{path}", url.as_str().trim_end_matches('/'));
                webhook["clientConfig"] = json!({"url": url});
            }
        }
    }
}

/// Passes more flags to `serve`.
pub(crate) fn add_flags(objects: &mut [Value], flags: &[String]) {
    for object in objects {
        let args = object.pointer_mut("/spec/template/spec/containers/0/args");
        if let Some(Value::Array(args)) = args {
            args.extend(flags.iter().map(|flag| json!(flag)));
        }
    }
}

fn crds() -> anyhow::Result<Vec<Value>> {
    let labelled = [Balancer::crd(), ReadinessGroup::crd()].map(|mut crd| {
        let labels = crd.metadata.labels.get_or_insert_default();
        labels.insert("app.kubernetes.io/name".into(), NAME.into());
        let mut crd = serde_json::to_value(crd)?;
        // The API server drops empty lists, which a GitOps tool would then show as drift.
        for part in ["/spec/names", "/spec/versions/0"] {
            if let Some(Value::Object(fields)) = crd.pointer_mut(part) {
                fields.retain(|_, value| *value != json!([]));
            }
        }
        Ok(crd)
    });
    labelled.into_iter().collect()
}

/// The objects as one YAML stream.
pub fn to_yaml(objects: &[Value]) -> anyhow::Result<String> {
    let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
    Ok(documents?.join("---\n"))
}

fn parse(yaml: &str) -> anyhow::Result<Vec<Value>> {
    serde_saphyr::from_multiple(yaml).context("a built-in manifest is not valid YAML")
}

fn replace(object: &mut Value, pointer: &str, value: &Value) {
    if let Some(old) = object.pointer_mut(pointer) {
        old.clone_from(value);
    }
}

fn items<'a>(
    object: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let list = object.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;

    use super::*;

    fn base(file: &str) -> PathBuf {
        [env!("CARGO_MANIFEST_DIR"), "manifests", file]
            .iter()
            .collect()
    }

    fn kinds(objects: &[Value]) -> Vec<&str> {
        objects
            .iter()
            .map(|object| object["kind"].as_str().unwrap())
            .collect()
    }

    #[test]
    fn the_kustomize_base_holds_what_is_printed() {
        if std::env::var_os("UPDATE_CRDS").is_some() {
            for crd in crds().unwrap() {
                let plural = crd["spec"]["names"]["plural"].as_str().unwrap();
                let file = base(&format!("crds/{plural}.yaml"));
                let yaml = to_yaml(&[crd]).unwrap();
                let header =
                    "# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib install`.";
                fs::write(file, format!("{header}\n{yaml}")).unwrap();
            }
        }
        let read = |file: &str| parse(&fs::read_to_string(base(file)).unwrap()).unwrap();
        let committed: Vec<_> = read("kustomization.yaml")[0]["resources"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|file| read(file.as_str().unwrap()))
            .collect();
        let printed = to_yaml(&Install::new(NAME).objects().unwrap()).unwrap();
        assert!(
            parse(&printed).unwrap() == committed,
            "manifests/ is stale; run UPDATE_CRDS=1 cargo test --lib install"
        );
    }

    /// Flux drops symbolic links, so the chart has copies.
    #[test]
    fn the_chart_has_real_copies_of_the_definitions_and_the_alerts() {
        let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        let files = root.join("charts/readygate/files");
        let mut originals = vec![(root.join("monitoring/alerts.yaml"), "alerts.yaml".into())];
        for entry in fs::read_dir(base("crds")).unwrap().map(Result::unwrap) {
            originals.push((entry.path(), PathBuf::from("crds").join(entry.file_name())));
        }
        assert!(!files.join("crds").is_symlink());
        for (original, name) in originals {
            let copy = files.join(name);
            assert!(
                !copy.is_symlink() && fs::read(&copy).ok() == fs::read(&original).ok(),
                "{copy:?} is no copy of {original:?}; run make chart-files"
            );
        }
    }

    #[test]
    fn the_image_is_this_version_unless_one_is_given() {
        let yaml = |install: Install| to_yaml(&install.objects().unwrap()).unwrap();
        let own = concat!("readygate:", env!("CARGO_PKG_VERSION"));
        assert!(yaml(Install::new(NAME)).contains(own));

        let image = Some("example.com/gate:7".to_owned());
        let given = yaml(Install {
            image,
            ..Install::new(NAME)
        });
        assert!(given.contains("example.com/gate:7") && !given.contains(own));
    }

    #[test]
    fn another_namespace_is_used_throughout_and_exempt_from_the_webhook() {
        let objects = Install::new("ops").objects().unwrap();
        assert_eq!(objects[0]["metadata"], json!({"name": "ops"}));
        assert!(!to_yaml(&objects).unwrap().contains("namespace: readygate"));
        for webhook in objects.last().unwrap()["webhooks"].as_array().unwrap() {
            let exempt = &webhook["namespaceSelector"]["matchExpressions"][0];
            assert_eq!(exempt["values"], json!(["kube-system", "ops"]));
        }
    }

    #[test]
    fn kubernetes_own_namespaces_are_not_part_of_an_install() {
        for namespace in ["kube-system", "default"] {
            let objects = Install::new(namespace).objects().unwrap();
            assert!(!kinds(&objects).contains(&"Namespace"));
        }
    }

    #[test]
    fn a_server_outside_the_cluster_gets_urls_and_no_pods() {
        let url = "https://[fd00::1]:8443".parse().ok();
        let objects = Install {
            url,
            ..Install::new(NAME)
        }
        .objects()
        .unwrap();
        assert!(!kinds(&objects).contains(&"Deployment"));
        assert_eq!(
            objects.last().unwrap()["webhooks"][1]["clientConfig"],
            json!({"url": "https://[fd00::1]:8443/mutate/services"})
        );
    }
}
