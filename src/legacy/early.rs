//! Early endpoints.

use std::sync::Arc;

use serde_json::Value;

use super::catalog::Catalog;
use super::convert::Convert;
use super::pod::Pod;
use super::service::{Node, Service};
use crate::app::model::early::{self as own, Endpoint, Shape, Wanted};
use crate::app::model::key::{Key, Name};
use crate::app::wire::{self, Wire};

/// An EndpointSlice that readygate manages.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub key: Key,
    /// The `resourceVersion`.
    pub version: u64,
    pub service: Name,
    /// The UID of the Service that owns it.
    pub owner: Option<Name>,
    pub shape: Shape,
    pub endpoints: Vec<Endpoint>,
}

mirror!(Slice, own::Slice: key, version, service, owner, shape, endpoints;; source: None, stands_in_for: None);
decode_as!(Slice, own::Slice);

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Create(Shape, Vec<Endpoint>),
    Replace(Arc<Slice>, Vec<Endpoint>),
    Delete(Arc<Slice>),
}

macro_rules! convert_edit {
    ($from:ty, $to:ty) => {
        impl Convert<$to> for $from {
            fn convert(&self) -> $to {
                match self.clone() {
                    Self::Create(shape, endpoints) => <$to>::Create(shape, endpoints),
                    Self::Replace(slice, endpoints) => <$to>::Replace(slice.convert(), endpoints),
                    Self::Delete(slice) => <$to>::Delete(slice.convert()),
                }
            }
        }
    };
}
convert_edit!(Edit, own::Edit);
convert_edit!(own::Edit, Edit);

pub fn source<'a>(
    catalog: &'a Catalog,
    mirror: &Service,
) -> Result<Option<&'a Arc<Service>>, String> {
    let source = own::source(&catalog.own, &mirror.convert())?;
    Ok(source.and_then(|source| catalog.service(&source.key)))
}

pub fn wanted<'a>(
    mirror: &Service,
    source: &Service,
    pods: impl Iterator<Item = (&'a Pod, Option<&'a Node>, bool)>,
) -> Wanted {
    let pods = pods.map(|(pod, node, down)| (pod.convert(), node.map(Node::convert), down));
    let pods = Vec::from_iter(pods);
    let pods = (pods.iter()).map(|(pod, node, down)| (pod, node.as_ref(), *down));
    own::wanted(&mirror.convert(), &source.convert(), pods, |_| false)
}

pub fn edits<'a>(
    owner: &str,
    slices: impl Iterator<Item = &'a Arc<Slice>>,
    wanted: Wanted,
) -> Vec<Edit> {
    let slices = Vec::from_iter(slices.map(Convert::convert));
    own::edits(owner, slices.iter(), wanted).convert()
}

pub fn encode(service: &Service, shape: &Shape, endpoints: &[Endpoint]) -> Value {
    wire::slice::encode(&service.convert(), shape, endpoints)
}
