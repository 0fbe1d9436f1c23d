//! Checks the index against the API server.
//!
//! A new leader's watches may be behind its predecessor's. Pods that it has not heard of yet would
//! look to it like pods that are gone, so it checks before it takes out any target that it inherited.

use super::api::{Api, Error};
use super::index::{Change, Index};
use crate::model::key::Key;
use crate::model::pod::Pod;
use crate::model::service::{Namespace, Service};

/// What the index holds of these pods and Services, and of the Services' Namespaces.
pub fn beliefs(
    index: &Index,
    pods: impl IntoIterator<Item = Key>,
    services: impl IntoIterator<Item = Key>,
) -> Vec<Change> {
    let catalog = &index.catalog;
    let mut beliefs = Vec::new();
    for key in services {
        let namespace = catalog.namespace(&key.namespace).cloned();
        beliefs.push(Change::Namespace(
            Key::new("", key.namespace.clone()),
            namespace,
        ));
        beliefs.push(Change::Service(key.clone(), catalog.service(&key).cloned()));
    }
    beliefs.extend(
        pods.into_iter()
            .map(|key| Change::Pod(key.clone(), index.pod(&key).cloned())),
    );
    beliefs
}

/// Fails unless a live read bears out each of them.
pub async fn verify(api: &Api, beliefs: &[Change]) -> Result<(), Error> {
    for belief in beliefs {
        let holds = match belief {
            Change::Namespace(key, cached) => {
                api.get::<Namespace>(key).await?.as_ref() == cached.as_deref()
            }
            Change::Service(key, cached) => {
                api.get::<Service>(key).await?.as_ref() == cached.as_deref()
            }
            Change::Pod(key, cached) => match (api.get::<Pod>(key).await?, cached) {
                (Some(live), Some(cached)) => live.looks_like(cached),
                (live, cached) => live.is_none() && cached.is_none(),
            },
            _ => true,
        };
        if !holds {
            return Err(Error::Unconfirmed);
        }
    }
    Ok(())
}
