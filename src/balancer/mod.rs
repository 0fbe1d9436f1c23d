//! Load balancers: one trait, and one file a kind.

pub mod aws;
mod buffer;
mod call;
mod cloud;
mod endpoint;
pub mod envoy;
mod fair;
pub mod fleet;
pub mod gcp;
pub mod haproxy;
pub mod http;
pub mod probe;
pub(crate) mod roster;
#[cfg(test)]
mod tests;
pub mod traefik;
mod web;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;

use self::endpoint::{Endpoints, broken};
use self::fair::Caller;
use crate::app::api::balancer::{BalancerSpec, Kind};
use crate::app::fence::Fence;
use crate::app::model::key::Name;
use crate::app::model::pool::listing::{Failure, Listing};
pub use crate::app::model::pool::order::{Joining, Order};

const USER_AGENT: &str = concat!("readygate/", env!("CARGO_PKG_VERSION"));

/// Hands a spec to the file of its kind.
fn endpoints(spec: &BalancerSpec) -> Endpoints {
    match spec.kind() {
        Some(Kind::Haproxy(kind)) => haproxy::endpoints(kind, spec.mode),
        Some(Kind::Aws(kind)) => Endpoints::single(&kind.region, aws::connect(kind)),
        Some(Kind::Gcp(kind)) => Endpoints::single(&kind.project, gcp::connect(kind)),
        Some(Kind::Envoy(kind)) => envoy::endpoints(kind),
        Some(Kind::Traefik(kind)) => traefik::endpoints(kind),
        Some(Kind::Http(kind)) => http::endpoints(kind),
        None => Endpoints::single("spec", broken("exactly one kind must be set")),
    }
}

/// A pool, as a balancer is asked for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    /// Already checked for the kind, and allowed.
    pub name: String,
    /// The zones that GKE reports for a discovered group. Empty when they are not known.
    /// The group of a further node subnet has a name of its own, and stands here as `ZONE/NAME`.
    pub zones: BTreeSet<String>,
}

/// One call about one pool, with all that the poller knows of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    pub pool: &'a Pool,
    /// What the pool should hold, and the right to write. Without it the pool is only read.
    pub order: Option<(&'a Order, &'a Fence)>,
    /// The last order that this instance carried out.
    pub previous: Option<&'a Order>,
    /// Whose share of calls and sockets it uses.
    pub namespace: Name,
    /// While somebody waits for the pool: how often it should be looked at.
    pub awaited_every: Option<Duration>,
}

impl<'a> Call<'a> {
    pub fn read(pool: &'a Pool) -> Self {
        Self {
            pool,
            order: None,
            previous: None,
            namespace: Name::default(),
            awaited_every: None,
        }
    }

    pub fn converge(pool: &'a Pool, order: &'a Order, fence: &'a Fence) -> Self {
        Self {
            order: Some((order, fence)),
            ..Self::read(pool)
        }
    }

    fn caller(&self) -> Caller {
        Caller {
            namespace: self.namespace.clone(),
            urgent: removes_more(self.order.map(|(order, _)| order), self.previous),
        }
    }

    /// The addresses that have passed to a new pod since the previous order. A pod's gate never
    /// closes, so no pod goes from `Serving` to `New` itself.
    fn replaced(&self) -> BTreeSet<SocketAddr> {
        let Some(((order, _), previous)) = self.order.zip(self.previous) else {
            return BTreeSet::new();
        };
        let new = order
            .join
            .iter()
            .filter(|(_, joining)| **joining == Joining::New);
        new.map(|(address, _)| *address)
            .filter(|address| previous.join.get(address) == Some(&Joining::Serving))
            .collect()
    }
}

/// Whether `order` removes an address that `before` did not. That races the pod's drain, so it is urgent.
pub(crate) fn removes_more(order: Option<&Order>, before: Option<&Order>) -> bool {
    let mut leaving = order.iter().flat_map(|order| &order.leave);
    leaving.any(|address| before.is_none_or(|before| !before.leave.contains(address)))
}

/// What came of a [`Call`].
#[non_exhaustive]
pub struct Answer {
    pub result: Result<Listing, Failure>,
    /// From a kind that watches its pools: the same call is not worth making until this resolves.
    pub changed: Option<BoxFuture<'static, ()>>,
}

impl From<Result<Listing, Failure>> for Answer {
    fn from(result: Result<Listing, Failure>) -> Self {
        Self {
            result,
            changed: None,
        }
    }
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

    /// Whether the call's pool has a server that stands in while it has no other. `None` from a kind
    /// that needs none.
    async fn has_backup(&self, _: &Call<'_>) -> Result<Option<bool>, Failure> {
        Ok(None)
    }

    /// What the poller calls: [`read`](Self::read) or [`converge`](Self::converge), unless the
    /// kind has a use for the rest of `call`.
    async fn poll(&self, call: &Call<'_>) -> Answer {
        match call.order {
            Some((order, fence)) => self.converge(call.pool, order, fence).await.into(),
            None => self.read(call.pool).await.into(),
        }
    }
}
