//! The pieces that every kind's JSON shares. Strings are borrowed from the input where they can be.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use jiff::Timestamp;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::app::model::key::Key;
use crate::app::model::labels::Labels;
use crate::app::model::names;

/// How many of a pod's labels a selector can match. Each is an entry in the index.
pub(super) const MAX_LABELS: usize = 256;

/// A string that is copied only if it has escapes.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Labels, annotations or a selector.
#[derive(Clone, Debug, Default)]
pub struct Pairs<'a>(Vec<(Text<'a>, Text<'a>)>);

impl Pairs<'_> {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Pairs<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Map;
        impl<'de> Visitor<'de> for Map {
            type Value = Pairs<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut pairs = Vec::with_capacity(8);
                while let Some((key, value)) = map.next_entry::<Text, Option<Text>>()? {
                    pairs.push((key, value.unwrap_or_default()));
                }
                Ok(Pairs(pairs))
            }
        }
        deserializer.deserialize_map(Map)
    }
}

/// Reads `null` as the default, as Kubernetes does.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Metadata<'a> {
    #[serde(deserialize_with = "or_default")]
    pub name: Text<'a>,
    #[serde(deserialize_with = "or_default")]
    pub namespace: Text<'a>,
    #[serde(deserialize_with = "or_default")]
    pub uid: Text<'a>,
    pub resource_version: Option<Text<'a>>,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    /// When the grace period ends.
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Option<Pairs<'a>>,
    pub annotations: Option<Pairs<'a>>,
    #[serde(deserialize_with = "or_default")]
    pub owner_references: Vec<Owner<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Owner<'a> {
    pub api_version: Text<'a>,
    pub kind: Text<'a>,
    pub name: Text<'a>,
    pub uid: Text<'a>,
    pub controller: Option<bool>,
}

impl Metadata<'_> {
    pub fn controller(&self) -> Option<&Owner<'_>> {
        let mut owners = self.owner_references.iter();
        owners.find(|owner| owner.controller == Some(true))
    }

    pub fn key(&self) -> Key {
        Key::new(&*self.namespace, &*self.name)
    }

    /// The `resourceVersion`, which Kubernetes promises to be a number that grows; 0 if it is not.
    pub fn version(&self) -> u64 {
        self.resource_version
            .as_deref()
            .and_then(|version| version.parse().ok())
            .unwrap_or_default()
    }

    pub fn label_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().flat_map(Pairs::iter)
    }

    pub fn annotation_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotations.iter().flat_map(Pairs::iter)
    }

    /// The first 256 of them. The API server sends them in key order.
    pub fn labels(&self) -> Labels {
        self.label_pairs().take(MAX_LABELS).collect()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.label_pairs()
            .find(|pair| pair.0 == key)
            .map(|pair| pair.1)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotation_pairs()
            .find(|pair| pair.0 == key)
            .map(|pair| pair.1)
    }

    /// Whether the webhook passes over a pod with this metadata.
    pub fn is_exempt(&self) -> bool {
        self.annotation(names::MIRROR_POD).is_some()
            || self
                .label(names::INJECT)
                .is_some_and(|value| value.eq_ignore_ascii_case("disabled"))
    }
}

/// Any object, by the types of its spec and status.
#[derive(Debug, Default, Deserialize)]
#[serde(bound(
    deserialize = "'de: 'a, Spec: Deserialize<'de> + Default, Status: Deserialize<'de> + Default"
))]
pub struct Object<'a, Spec = IgnoredAny, Status = IgnoredAny> {
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: Metadata<'a>,
    #[serde(default, deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Condition<'a> {
    #[serde(rename = "type")]
    pub name: Text<'a>,
    pub status: Text<'a>,
    pub last_transition_time: Option<Timestamp>,
    pub reason: Option<Text<'a>>,
    pub message: Option<Text<'a>>,
}

impl Condition<'_> {
    pub fn is_true(&self) -> bool {
        &*self.status == "True"
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct ReadinessGate<'a> {
    pub condition_type: Text<'a>,
}

/// An `IntOrString`.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum NumberOrName {
    Number(i64),
    Name(String),
}
