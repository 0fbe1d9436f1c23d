//! The labels, annotations and gates of the public contract, and the foreign ones that it reads.

/// What every key of readygate's starts with.
pub const PREFIX: &str = "readygate.io/";
/// On a Namespace, `enabled` or `required`. On a pod, `disabled`.
pub const INJECT: &str = "readygate.io/inject";
/// A Service's gate is this and the Service's name.
pub const SERVICE_GATE: &str = "service.readygate.io/";
/// Both the group gate and the label that names a group.
pub const GROUP: &str = "readygate.io/group";
pub const GROUP_SIZE: &str = "readygate.io/group-size";
pub const GROUP_BY: &str = "readygate.io/group-by";
/// The seconds that the webhook added to a pod's grace period.
pub const DRAIN_ADDED: &str = "readygate.io/drain-added";
/// On a Service or a Namespace.
pub(crate) const DRAIN: &str = "readygate.io/drain";
pub(crate) const PROBE_PORTS: &str = "readygate.io/probe-ports";
/// On a pod that got the hook: its least and longest drain, as `2s..120s`.
pub(crate) const HOOK: &str = "readygate.io/hook";
/// On a pod that got the hook: the seconds of its grace period before that was raised.
pub(crate) const OWN_GRACE: &str = "readygate.io/own-grace";
/// On a pod that got the hook: the seconds of its own sleep that the drain stands in for.
pub(crate) const OWN_SLEEP: &str = "readygate.io/own-sleep";
/// The condition that is true once a terminating pod with the hook may stop.
pub(crate) const DEREGISTERED: &str = "readygate.io/deregistered";
/// The condition that is true if such a pod is released although no other serves.
pub(crate) const LAST_POD: &str = "readygate.io/last-pod";
/// The reason of the Event for a drain that did better than a sleep.
pub(crate) const REQUESTS_SAVED: &str = "RequestsSaved";
/// The reason of the Event for a drain that ran out.
pub(crate) const DRAIN_TOO_SHORT: &str = "DrainTooShort";
/// readygate's own Service.
pub(crate) const OWN_SERVICE: &str = "readygate";
/// On a Service, whose targets it asks for. On its slices, whose targets they hold.
pub(crate) const TARGETS_OF: &str = "readygate.io/targets-of";
pub const NUDGE: &str = "readygate.io/nudge";

pub const TOLERATE_UNREADY: &str = "service.alpha.kubernetes.io/tolerate-unready-endpoints";
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";
pub const ARGO_HASH: &str = "rollouts-pod-template-hash";
pub const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
pub const KUEUE_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const NEG_STATUS: &str = "cloud.google.com/neg-status";
pub const SLICE_SERVICE: &str = "kubernetes.io/service-name";
pub const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";
/// readygate's value for [`SLICE_MANAGER`].
pub const MANAGER: &str = "readygate.io";

/// The condition type of a Service's gate.
pub fn service_gate(service: &str) -> String {
    format!("{SERVICE_GATE}{service}")
}

/// A valid object name that stands for any `text`: a readable stem, and a digest that keeps it unique.
pub fn derived(text: &str) -> String {
    use sha2::{Digest, Sha256};
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut name: String = words
        .filter(|word| !word.is_empty())
        .flat_map(|word| word.chars().chain(['-']))
        .take(40)
        .collect();
    name.make_ascii_lowercase();
    if !name.is_empty() && !name.ends_with('-') {
        name.push('-');
    }
    name.extend(
        Sha256::digest(text)
            .iter()
            .take(8)
            .map(|byte| format!("{byte:02x}")),
    );
    name
}

/// Whether `text` is an RFC 1123 subdomain, as most objects' names must be.
pub fn is_object_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label
                .bytes()
                .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Someone's text on one line of at most `limit` characters, fit for a warning or a condition.
pub fn one_line(text: &str, limit: usize) -> String {
    let plain = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    if text.chars().nth(limit).is_none() {
        return plain.collect();
    }
    plain
        .take(limit.saturating_sub(3))
        .chain("...".chars())
        .collect()
}
