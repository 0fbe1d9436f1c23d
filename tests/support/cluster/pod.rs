//! Reading a pod.

use std::fmt;
use std::net::SocketAddr;

use serde_json::Value;

use crate::support::workload::PORT;

#[derive(Clone, PartialEq)]
pub struct Pod(pub Value);

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// Whether the status is `True`.
    pub open: bool,
    pub reason: String,
    pub message: String,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Whether there are exactly `count` pods, all Ready and none terminating.
pub fn are_ready(pods: &[Pod], count: usize) -> bool {
    pods.len() == count
        && pods
            .iter()
            .all(|pod| pod.is_ready() && !pod.is_terminating())
}

impl Pod {
    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub fn is_among(&self, pods: &[Pod]) -> bool {
        pods.iter().any(|pod| pod.uid() == self.uid())
    }

    pub fn phase(&self) -> &str {
        text(&self.0["status"]["phase"])
    }

    pub fn ip(&self) -> Option<&str> {
        self.0["status"]["podIP"].as_str()
    }

    /// Where the standard workload listens.
    #[track_caller]
    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(
            self.ip().expect("the pod has no address").parse().unwrap(),
            PORT,
        )
    }

    pub fn is_terminating(&self) -> bool {
        !self.0["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.open)
    }

    pub fn containers_are_ready(&self) -> bool {
        self.condition("ContainersReady")
            .is_some_and(|ready| ready.open)
    }

    /// The condition types in `spec.readinessGates`.
    pub fn gates(&self) -> Vec<&str> {
        items(&self.0["spec"]["readinessGates"])
            .map(|gate| text(&gate["conditionType"]))
            .collect()
    }

    /// The condition of a Service's gate, once it has been written.
    pub fn gate(&self, service: &str) -> Option<Condition> {
        self.condition(&format!("service.readygate.io/{service}"))
    }

    pub fn condition(&self, kind: &str) -> Option<Condition> {
        let found = items(&self.0["status"]["conditions"]).find(|found| found["type"] == kind)?;
        Some(Condition {
            open: found["status"] == "True",
            reason: text(&found["reason"]).into(),
            message: text(&found["message"]).into(),
        })
    }
}

/// What a timeout needs to show, without the whole object.
impl fmt::Debug for Pod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_terminating() {
            "Terminating"
        } else {
            self.phase()
        };
        write!(
            out,
            "{} {state} {} gates={:?}",
            self.name(),
            self.ip().unwrap_or("-"),
            self.gates()
        )?;
        for condition in items(&self.0["status"]["conditions"]) {
            let [kind, status, reason, message] =
                ["type", "status", "reason", "message"].map(|key| text(&condition[key]));
            if status != "True" || kind.contains('/') {
                write!(out, "\n  {kind}={status} {reason}: {message}")?;
            }
        }
        for container in items(&self.0["status"]["containerStatuses"]) {
            if container["state"]["running"].is_null() {
                write!(out, "\n  {} {}", container["state"], container["lastState"])?;
            }
        }
        Ok(())
    }
}
