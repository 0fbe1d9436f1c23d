//! The pods that a gate is holding back. Some may be a bad release, which an uninstall would let in.

use crate::app::cli::output::{count, plain};
use crate::app::model::pod::Pod;

/// Empty if there are none.
pub fn text(mut pods: Vec<Pod>) -> String {
    pods.retain(|pod| !pod.is_leaving() && pod.gates.iter().any(|gate| !gate.is_open()));
    if pods.is_empty() {
        return String::new();
    }
    pods.sort_by(|a, b| a.key.cmp(&b.key));
    let mut text = format!(
        "Gates are holding back {}. An uninstall lets them in, whatever their balancer says:\n",
        count(pods.len(), "pod")
    );
    for pod in &pods {
        for gate in pod.gates.iter().filter(|gate| !gate.is_open()) {
            let why = match &gate.condition {
                Some(condition) => format!("{}: {}", condition.reason, condition.message),
                None => "not judged yet".into(),
            };
            text += &format!(
                "  Pod {} waits at {} ({})\n",
                pod.key,
                gate.name,
                plain(&why)
            );
        }
    }
    text
}
