//! The Kubernetes objects in a file, and the way from them to the JSON that the webhook reads.

use anyhow::anyhow;
use serde_json::Value;

use super::source::{self, Data, Flaw, Node};
use crate::app::model::key::Key;

/// Where Kubernetes wants every value to be a string.
const STRING_MAPS: [&str; 4] = ["labels", "annotations", "selector", "matchLabels"];

#[derive(Debug)]
pub struct Manifest {
    file: String,
    /// The API group, which is empty for the core one.
    pub group: String,
    pub kind: String,
    pub key: Key,
    pub root: Node,
}

/// The objects of some files, and remarks about what was passed over.
#[derive(Debug, Default)]
pub struct Manifests {
    pub objects: Vec<Manifest>,
    pub skipped: Vec<String>,
}

impl Manifests {
    /// Adds a file's objects. `namespace` is for those that name none.
    pub fn read(&mut self, file: &str, bytes: &[u8], namespace: &str) -> anyhow::Result<()> {
        let added = source::documents(bytes).and_then(|documents| {
            (documents.into_iter()).try_for_each(|root| self.add(file, root, None, namespace))
        });
        added.map_err(|Flaw { line, what }| anyhow!("{file}:{line}: {what}"))
    }

    /// `implied` is the apiVersion and kind that a typed list, such as ServiceList, gives its items.
    fn add(
        &mut self,
        file: &str,
        root: Node,
        implied: Option<(&str, &str)>,
        namespace: &str,
    ) -> Result<(), Flaw> {
        let line = root.line;
        let flaw = |what: &str| {
            Err(Flaw {
                line,
                what: what.into(),
            })
        };
        match root.data {
            Data::Text(None) => return Ok(()),
            Data::List(items) => {
                let mut items = items.into_iter();
                return items.try_for_each(|item| self.add(file, item, implied, namespace));
            }
            _ => {}
        }
        let version = root.text("apiVersion").or(implied.map(|implied| implied.0));
        let (version, kind) = match (
            version,
            root.text("kind").or(implied.map(|implied| implied.1)),
        ) {
            (Some(version), Some(kind)) => (version, kind),
            (None, None) if root.at("metadata").is_none() => {
                let remark = format!("{file}:{line}: skipped, as it is not a Kubernetes object");
                self.skipped.push(remark);
                return Ok(());
            }
            (_, None) => return flaw("this object has no kind"),
            (None, _) => return flaw("this object has no apiVersion"),
        };
        if is_misspelt(kind) {
            return flaw(&format!(
                "there is no kind {kind:?}; a kind is written as in Service or StatefulSet"
            ));
        }
        if let Some((item_kind, items)) = kind.strip_suffix("List").zip(root.at("items")) {
            let implied = Some((version, item_kind)).filter(|_| !item_kind.is_empty());
            return self.add(file, items.clone(), implied, namespace);
        }
        let name = root
            .text("metadata.name")
            .or(root.text("metadata.generateName"));
        let namespace = match kind {
            "Namespace" | "Balancer" => "",
            _ => root.text("metadata.namespace").unwrap_or(namespace),
        };
        self.objects.push(Manifest {
            file: file.into(),
            group: version.split_once('/').map_or("", |parts| parts.0).into(),
            kind: kind.into(),
            key: Key::new(namespace, name.unwrap_or_default()),
            root,
        });
        Ok(())
    }
}

const READ_KINDS: [&str; 12] = [
    "Service",
    "Namespace",
    "Balancer",
    "Pod",
    "ReplicationController",
    "Deployment",
    "DaemonSet",
    "ReplicaSet",
    "StatefulSet",
    "Job",
    "CronJob",
    "Rollout",
];

/// A kind that is passed over for a slip would change the answer for every pod.
fn is_misspelt(kind: &str) -> bool {
    let resembles = |known: &&str| *known != kind && known.eq_ignore_ascii_case(kind);
    !kind.starts_with(|c: char| c.is_ascii_uppercase())
        || !kind.chars().all(|c| c.is_ascii_alphanumeric())
        || READ_KINDS.iter().any(resembles)
}

/// A part of a manifest as JSON with one value a line, so that an error's line leads back to the file's.
#[derive(Default)]
pub struct Json {
    pub text: String,
    /// For each line of `text`: the file's line, and the field.
    origins: Vec<(usize, String)>,
    /// One for each value that was read as a string although it is not quoted.
    pub warnings: Vec<String>,
}

impl Manifest {
    /// `FILE:LINE`.
    pub fn place(&self) -> String {
        format!("{}:{}", self.file, self.root.line)
    }

    pub fn error(&self, line: usize, what: &str) -> anyhow::Error {
        let (file, kind, name) = (&self.file, &self.kind, &self.key.name);
        anyhow!(
            "{file}:{line}: {}: {what}",
            format!("{kind} {name}").trim_end()
        )
    }

    /// Reads the part at `path`, which is empty for the whole object.
    pub fn decode<T>(
        &self,
        path: &str,
        decode: impl FnOnce(&str) -> serde_json::Result<T>,
    ) -> anyhow::Result<(T, Json)> {
        if self.key.name.is_empty() {
            return Err(self.error(self.root.line, "metadata.name is missing"));
        }
        let missing = || self.error(self.root.line, &format!("{path} is missing"));
        let mut json = Json::default();
        json.write(
            &self.file,
            self.root.at(path).ok_or_else(missing)?,
            path,
            "",
            false,
        );
        match decode(&json.text) {
            Ok(decoded) => Ok((decoded, json)),
            Err(error) => {
                let origin = json.origins.get(error.line().saturating_sub(1));
                let (line, field) = origin.map_or((self.root.line, path), |at| (at.0, &at.1));
                let what = format!("{field}: {}", source::without_position(&error));
                let what = what.replace("expected u16", "expected a port number, without quotes");
                Err(self.error(line, what.trim_start_matches(": ")))
            }
        }
    }
}

impl Json {
    /// `before` is the comma and the key. serde_json may look one character past a value before it
    /// complains, so each line ends in a space.
    fn write(&mut self, file: &str, node: &Node, path: &str, before: &str, is_string: bool) {
        let line = |json: &mut Self, text: &str| {
            json.text.extend([text, " \n"]);
            json.origins.push((node.line, path.into()));
        };
        let comma = |position| if position == 0 { "" } else { "," };
        match &node.data {
            Data::Text(text) => line(self, &format!("{before}{}", Value::from(text.as_deref()))),
            Data::Bare(_, written) if is_string => {
                self.warnings.push(format!(
                    "{file}:{}: {path} is not a string, so kubectl will refuse it; read as \"{written}\", which is how to write it",
                    node.line
                ));
                line(self, &format!("{before}{}", Value::from(&**written)));
            }
            Data::Bare(value, _) => line(self, &format!("{before}{value}")),
            Data::List(items) => {
                line(self, &format!("{before}["));
                for (position, item) in items.iter().enumerate() {
                    let path = format!("{path}[{position}]");
                    self.write(file, item, &path, comma(position), false);
                }
                line(self, "]");
            }
            Data::Map(fields) => {
                line(self, &format!("{before}{{"));
                let parent = path.rsplit('.').next().unwrap_or_default();
                for (position, (key, value)) in fields.iter().enumerate() {
                    let is_string = STRING_MAPS.contains(&parent)
                        || (parent == "metadata" && matches!(&**key, "name" | "namespace"));
                    let before = format!("{}{}:", comma(position), Value::from(&**key));
                    let path = format!("{path}.{key}");
                    self.write(
                        file,
                        value,
                        path.trim_start_matches('.'),
                        &before,
                        is_string,
                    );
                }
                line(self, "}");
            }
        }
    }
}

impl Node {
    /// The value at a path of keys with dots between them, unless it is absent or null.
    pub fn at(&self, path: &str) -> Option<&Self> {
        let found = path
            .split_terminator('.')
            .try_fold(self, |node, wanted| match &node.data {
                Data::Map(fields) => fields
                    .iter()
                    .find(|field| field.0 == wanted)
                    .map(|field| &field.1),
                _ => None,
            });
        found.filter(|node| !matches!(node.data, Data::Text(None)))
    }

    /// The scalar at a path as it was written, unless it is empty.
    pub fn text(&self, path: &str) -> Option<&str> {
        match &self.at(path)?.data {
            Data::Text(Some(text)) | Data::Bare(_, text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }
}
