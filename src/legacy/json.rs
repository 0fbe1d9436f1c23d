//! An object's metadata.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::app::model::key::Key;
use crate::app::model::labels::Labels;
use crate::app::wire::json::{self as own, Pairs, Text, or_default};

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
    pub deletion_timestamp: Option<IgnoredAny>,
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
}

impl Metadata<'_> {
    /// As much as the functions below read.
    fn own(&self) -> own::Metadata<'_> {
        own::Metadata {
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            resource_version: self.resource_version.clone(),
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            ..own::Metadata::default()
        }
    }

    pub fn key(&self) -> Key {
        self.own().key()
    }

    pub fn version(&self) -> u64 {
        self.own().version()
    }

    pub fn label_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().flat_map(Pairs::iter)
    }

    pub fn annotation_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotations.iter().flat_map(Pairs::iter)
    }

    pub fn labels(&self) -> Labels {
        self.own().labels()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        Some(self.label_pairs().find(|pair| pair.0 == key)?.1)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.annotation_pairs().find(|pair| pair.0 == key)?.1)
    }

    pub fn is_exempt(&self) -> bool {
        self.own().is_exempt()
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
