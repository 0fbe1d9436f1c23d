//! What a replica tells `check` and `status` about one Service.
//!
//! The command adds an annotation to the Service in a dry run, and the webhook writes its reply into that.
//! So the command needs no way to readygate or to a balancer, and no rights outside the Service's namespace.

use serde::{Deserialize, Serialize};

use crate::app::model::key::Name;
use crate::app::model::names::one_line;
use crate::app::model::settings::catalog::Catalog;
use crate::app::model::settings::plan::{Judge, Plan};

pub const ANNOTATION: &str = "readygate.io/check";
/// A reply must fit an annotation.
pub const MAX_LACKING: usize = 20;

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Findings(Findings),
    /// Ask again.
    Busy,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    /// Whether any replica leads; `None` if this one cannot read the Lease.
    pub has_leader: Option<bool>,
    /// What is wrong with the Service's settings.
    pub problems: Vec<String>,
    /// Its Balancer is in Register mode.
    pub registers: bool,
    /// Why its Balancer is not reachable.
    pub unreachable: Option<String>,
    pub pools: Vec<Pool>,
}

impl Findings {
    /// What the catalog shows, before anybody is asked.
    pub fn of(plan: &Plan, catalog: &Catalog) -> Self {
        let mut findings = Self {
            problems: plan.problems(catalog),
            ..Self::default()
        };
        if let Judge::Pools { balancer, .. } = &plan.judge {
            findings.registers = balancer.registers();
            findings.unreachable = balancer.failure().map(|why| one_line(why, 500));
        }
        findings
    }
}

/// A pool, as its balancer has just listed it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub name: Name,
    pub state: PoolState,
    /// The Service's Ready pods that belong in it.
    pub ready: usize,
    /// Those of them that it sends traffic to.
    pub healthy: usize,
    /// The balancer's words, unless it is `Serving`.
    pub message: String,
    /// Whether an HAProxy backend has a `backup` server. `None` for the other kinds.
    pub has_backup: Option<bool>,
    /// The Ready pods that it sends no traffic to, or the first [`MAX_LACKING`] of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacking: Vec<Name>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum PoolState {
    /// It sends traffic to every Ready pod.
    Serving,
    /// The Service has no Ready pod.
    NoPods,
    /// It lists every Ready pod, but has no verdict on some.
    Checking,
    /// It does not list a Ready pod, or calls one unhealthy.
    Lacking,
    Unreachable,
    /// The balancer has no such pool.
    Unknown,
}
