//! What one instance of a balancer says about one pool, in terms common to every kind.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use indexmap::IndexMap;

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

/// What is left of a target that has been taken out of service, where the balancer says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remnant {
    Nothing,
    /// It has been removed, and the balancer is still letting go of it.
    Draining,
    Connections,
}

impl Remnant {
    pub fn counted(connections: u64) -> Self {
        match connections {
            0 => Self::Nothing,
            _ => Self::Connections,
        }
    }
}

/// The targets of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    targets: IndexMap<SocketAddr, Health>,
    remnants: BTreeMap<SocketAddr, Remnant>,
}

impl Listing {
    /// Adds a target. When an address is listed twice, the worse state stands.
    pub fn add(&mut self, address: SocketAddr, state: State, words: impl Into<String>) {
        let address = canonical(address);
        if self.get(address).is_none_or(|known| state < known.state) {
            let words = words.into();
            self.targets.insert(address, Health { state, words });
        }
    }

    pub fn get(&self, address: SocketAddr) -> Option<&Health> {
        self.targets.get(&address)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SocketAddr, &Health)> {
        self.targets
            .iter()
            .map(|(address, health)| (*address, health))
    }

    /// Without room for more targets. The leader keeps the latest listing of every pool.
    pub(crate) fn shrunk(mut self) -> Self {
        self.targets.shrink_to_fit();
        self
    }

    /// When an address has two, the greater stands.
    pub(crate) fn add_remnant(&mut self, address: SocketAddr, remnant: Remnant) {
        let known = self.remnants.entry(canonical(address)).or_insert(remnant);
        *known = remnant.max(*known);
    }

    pub(crate) fn remnant(&self, address: SocketAddr) -> Option<Remnant> {
        self.remnants.get(&address).copied()
    }

    /// Whether a target that is out of service still has connections.
    pub(crate) fn awaits_connections(&self) -> bool {
        self.remnants
            .values()
            .any(|one| *one == Remnant::Connections)
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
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
