//! The files in `docs/examples/`, with the lab's addresses in place of the made-up ones.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use super::lab::repository;
use super::namespace::Namespace;

pub fn path(name: &str) -> PathBuf {
    repository().join("docs/examples").join(name)
}

impl Namespace<'_> {
    /// An example's text for this namespace, which takes the place of `shop`.
    #[track_caller]
    pub fn example(&self, name: &str, replacements: &[(&str, &str)]) -> String {
        let mut text = fs::read_to_string(path(name)).unwrap();
        for (from, to) in replacements {
            assert!(text.contains(from), "{name} has no {from:?}");
            text = text.replace(from, to);
        }
        text.replace("shop", &self.name)
    }

    /// Applies an example. Its Balancer is renamed after this namespace, as tests share a cluster.
    #[track_caller]
    pub fn apply_example(&self, name: &str, replacements: &[(&str, &str)]) {
        let text = self.example(name, replacements);
        let mut balancer = Value::Null;
        for mut object in serde_saphyr::from_multiple::<Value>(&text).unwrap() {
            if object["kind"] == "Balancer" {
                balancer = object["metadata"]["name"].clone();
                self.balancer(object["spec"].take());
                continue;
            }
            let named = object.pointer_mut("/metadata/annotations/readygate.io~1balancer");
            if let Some(named) = named.filter(|named| **named == balancer) {
                *named = self.name.clone().into();
            }
            self.kubectl_apply(&object.to_string()).ok();
        }
    }
}
