//! Register mode: from the servers that a backend has, the steps that can be taken now.
//!
//! Nothing is remembered between calls. Each step ends with the one command that marks it as
//! done, so a step that was cut short is planned again.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;

use super::ids::Ids;
use super::parse::{Admin, Check, Server, Settings};
use crate::app::balancer::{Joining, Order};

/// Commands for one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// Creates it, in maintenance and with this id.
    Add(SocketAddr, u32),
    /// Puts it in service.
    Enable(&'a Settings, Joining),
    /// Marks it down, because its health is that of an earlier pod at its address.
    Recheck(&'a Settings),
    Drain(&'a Settings),
    /// Puts it in maintenance, because a drain still lets sticky clients in.
    Shut(&'a Settings),
    /// Deletes it, or only puts it in maintenance if somebody else created it.
    Retire(&'a Settings),
}

/// The name of the server that readygate adds for an address.
fn name_for(address: SocketAddr) -> String {
    format!("readygate-{}-{}", address.ip(), address.port())
}

fn is_ours(server: &Settings) -> bool {
    server.name == name_for(server.address)
}

/// An agent can set a server's state. readygate switches off that of its own before it drains one.
fn obeys_agent(server: &Settings) -> bool {
    server.agent == Check::Enabled && is_ours(server)
}

/// Whether this is a slot that somebody else created, and that takes no traffic any more.
pub fn is_parked(server: &Server) -> bool {
    server.settings.admin == Admin::Maint && !is_ours(&server.settings)
}

/// Whether a leaving server may still be given new clients.
fn needs_drain(server: &Settings) -> bool {
    server.admin == Admin::Ready || obeys_agent(server)
}

/// The steps that need no statistics, drains first. A `replaced` address has a new pod.
pub fn changes<'a>(
    servers: &'a [Settings],
    mut ids: Ids,
    order: &Order,
    replaced: &BTreeSet<SocketAddr>,
) -> Vec<Step<'a>> {
    let (mut steps, mut joins) = (Vec::new(), Vec::new());
    let mut present = HashSet::new();
    for server in servers {
        if let Some(&joining) = order.join.get(&server.address) {
            if is_ours(server) {
                present.insert(server.address);
                if needs_enabling(server) {
                    joins.push(Step::Enable(server, joining));
                } else if replaced.contains(&server.address) && server.check == Check::Enabled {
                    steps.push(Step::Recheck(server));
                }
            } else if server.admin == Admin::Ready {
                present.insert(server.address);
            }
        } else if order.leave.contains(&server.address) && needs_drain(server) {
            steps.push(Step::Drain(server));
        }
    }
    let absent = order.join.keys().filter(|&key| !present.contains(key));
    steps.extend(joins);
    steps.extend(absent.map(|&address| Step::Add(address, ids.take(address))));
    steps
}

fn needs_enabling(server: &Settings) -> bool {
    match server.admin {
        Admin::Ready => server.check == Check::Disabled || server.agent == Check::Disabled,
        // Where the agent is obeyed, the pod itself has asked to be out.
        Admin::Drain | Admin::Maint => !obeys_agent(server),
    }
}

/// The steps for leaving servers that have been drained.
pub fn retirements<'a>(servers: &'a [Server], order: &Order) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    for server in servers {
        let (settings, address) = (&server.settings, &server.settings.address);
        if !order.leave.contains(address)
            || order.join.contains_key(address)
            || needs_drain(settings)
        {
            continue;
        }
        if server.connections == 0 && !is_parked(server) {
            steps.push(Step::Retire(settings));
        } else if settings.admin == Admin::Drain && server.used_since_change {
            steps.push(Step::Shut(settings));
        }
    }
    steps
}

impl Step<'_> {
    pub fn address(self) -> SocketAddr {
        match self {
            Self::Add(address, _) => address,
            Self::Enable(server, _)
            | Self::Recheck(server)
            | Self::Drain(server)
            | Self::Shut(server)
            | Self::Retire(server) => server.address,
        }
    }

    pub fn commands(self, backend: &str, options: &str) -> Vec<String> {
        let name = match self {
            Self::Add(address, _) => name_for(address),
            Self::Enable(server, _)
            | Self::Recheck(server)
            | Self::Drain(server)
            | Self::Shut(server)
            | Self::Retire(server) => server.name.clone(),
        };
        let path = format!("{backend}/{name}");
        let set = |what: &str| format!("set server {path} {what}");
        match self {
            Self::Add(address, id) => {
                vec![format!("add server {path} {address} id {id} {options}")]
            }
            Self::Enable(server, joining) => {
                let mut commands = Vec::new();
                // A server leaves maintenance as up. Under a drain it can be marked down before
                // it gets a request. Without a check, nothing would ever mark it up again.
                if joining == Joining::New && server.check != Check::Absent {
                    commands.extend([set("state drain"), set("health down")]);
                }
                // Checks go on under a drain, and may have marked it down while its pod was unready.
                if joining == Joining::Serving && server.admin == Admin::Drain {
                    commands.push(set("health up"));
                }
                if server.check == Check::Disabled {
                    commands.push(format!("enable health {path}"));
                }
                commands.push(set("state ready"));
                if server.agent == Check::Disabled {
                    commands.push(format!("enable agent {path}"));
                }
                commands
            }
            Self::Recheck(_) => vec![set("health down")],
            Self::Drain(server) => {
                let agent = obeys_agent(server).then(|| format!("disable agent {path}"));
                agent.into_iter().chain([set("state drain")]).collect()
            }
            Self::Retire(server) if is_ours(server) => {
                vec![set("state maint"), format!("del server {path}")]
            }
            Self::Shut(_) | Self::Retire(_) => vec![set("state maint")],
        }
    }
}
