//! What a balancer is told to do with a pool.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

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
