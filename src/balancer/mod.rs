//! Load balancers: one trait, and one file a kind.

pub mod aws;
mod call;
mod cloud;
pub mod envoy;
pub mod fleet;
pub mod gcp;
pub mod haproxy;
pub mod http;
pub mod probe;
#[cfg(test)]
mod tests;
pub mod traefik;
mod web;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use async_trait::async_trait;

use crate::fence::Fence;
use crate::model::listing::{Failure, Listing};

const USER_AGENT: &str = concat!("readygate/", env!("CARGO_PKG_VERSION"));

/// A pool, as a balancer is asked for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// Already checked for the kind, and allowed.
    pub name: String,
    /// The zones that GKE reports for a discovered group. Empty when they are not known.
    /// The group of a further node subnet has a name of its own, and stands here as `ZONE/NAME`.
    pub zones: BTreeSet<String>,
}

/// What a pool in Register mode should hold. An address in neither set is a stranger's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// To be in the pool.
    pub join: BTreeMap<SocketAddr, Joining>,
    /// To be drained, then removed.
    pub leave: BTreeSet<SocketAddr>,
}

/// How a target that the pool lacks goes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joining {
    /// It gets no traffic before it passes the balancer's checks.
    New,
    /// It was serving until the balancer forgot it, so it goes back in as up.
    Serving,
}

/// One address or URL of a balancer. Every call has a deadline, and may be dropped at any await.
#[async_trait]
pub trait Instance: Send + Sync {
    /// Whether the instance answers at all, for the Balancer's status.
    async fn ping(&self) -> Result<(), Failure>;

    /// Lists a pool.
    async fn read(&self, pool: &Pool) -> Result<Listing, Failure>;

    /// Takes whichever steps towards `order` can be taken now, and lists the pool as it then stands.
    /// It never waits for a drain: it is called again. `fence` is checked before every write.
    async fn converge(&self, _: &Pool, _: &Order, _: &Fence) -> Result<Listing, Failure> {
        Err(Failure::Unreachable(
            "this kind of balancer has no Register mode".into(),
        ))
    }
}
