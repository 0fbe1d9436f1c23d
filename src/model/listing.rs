//! What one instance of a balancer says about one pool, in terms common to every kind.

use std::collections::HashMap;
use std::net::SocketAddr;

/// A target's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// Not in the pool, because the balancer refused to register it.
    Refused,
    /// It fails its checks, or can get no traffic for another reason.
    Unhealthy,
    /// On its way out.
    Draining,
    /// Its first checks are still running.
    Initial,
    /// Listed with no health field, which may only be late.
    Unreported,
    /// The balancer says that it checks nothing here.
    Unchecked,
    /// It passes its checks and gets traffic.
    Healthy,
}

/// A target's state, and the balancer's own words for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub state: State,
    /// They end up on the pod's condition, so they carry nothing that changes from poll to poll.
    pub words: String,
}

/// The targets of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing(HashMap<SocketAddr, Health>);

impl Listing {
    /// Adds a target. When an address is listed twice, the worse state stands.
    pub fn add(&mut self, address: SocketAddr, state: State, words: impl Into<String>) {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        if self.get(address).is_none_or(|known| state < known.state) {
            let words = words.into();
            self.0.insert(address, Health { state, words });
        }
    }

    pub fn get(&self, address: SocketAddr) -> Option<&Health> {
        self.0.get(&address)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SocketAddr, &Health)> {
        self.0.iter().map(|(address, health)| (*address, health))
    }
}

/// Why a call gave no listing. The text names the cause, and carries nothing that changes from
/// call to call, such as a request id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The balancer answered that it has no such pool.
    #[error("{0}")]
    UnknownPool(String),
    /// The balancer asked for fewer calls.
    #[error("{0}")]
    Throttled(String),
    /// No usable answer: refused, denied, slow, oversized or malformed.
    #[error("{0}")]
    Unreachable(String),
}
