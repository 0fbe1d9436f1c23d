//! Which of a Service's pods should get traffic.

use crate::app::model::pod::{Gate, Pod};
use crate::app::model::service::Service;

/// Whether a pod that `service` selects is a target, its Node aside.
///
/// It goes by `ContainersReady` and not by `Ready`, which waits for the gate that waits for this.
pub fn is_fit(service: &Service, pod: &Pod) -> bool {
    let serving = pod.containers_ready.is_some() && !pod.waits_for_group() && !pod.terminating;
    service.ip_of(pod).is_some() && !pod.finished() && (serving || service.tolerates_unready())
}

/// Drops the targets on a NotReady Node, unless they are all there is.
pub fn spare_the_last<T>(targets: &mut Vec<T>, is_stranded: impl Fn(&T) -> bool) {
    let all_stranded = targets.iter().all(&is_stranded);
    targets.retain(|target| survives_its_node(is_stranded(target), || all_stranded));
}

/// Whether a fit pod is a target, given its Node. One on a NotReady Node is, only if all are: a control
/// plane that has lost touch with its nodes must not empty a pool whose pods may well be serving.
pub(crate) fn survives_its_node(is_stranded: bool, all_stranded: impl FnOnce() -> bool) -> bool {
    !is_stranded || all_stranded()
}

/// Whether a pod takes the Service's traffic and will go on doing so: no terminating one is needed beside it.
pub(crate) fn serves(service: &Service, pod: &Pod, is_stranded: bool) -> bool {
    pod.ready && !pod.terminating && !is_stranded && is_fit(service, pod)
}

/// Whether the pod was let in: its gate for the Service is open or, if it has none, it is Ready.
fn was_let_in(service: &str, pod: &Pod) -> bool {
    pod.service_gate(service).map_or(pod.ready, Gate::is_open)
}

/// Whether a terminating pod still serves, so that it can be a pool's last target during its drain.
pub(crate) fn can_be_last(service: &Service, pod: &Pod) -> bool {
    let serving = pod.containers_ready.is_some() && !pod.waits_for_group() && !pod.finished();
    serving && pod.terminating && !service.tolerates_unready() && was_let_in(&service.key.name, pod)
}

/// Orders the pods that share an address. The greatest stands for it, and is the same one each time.
pub(crate) fn rank<'a>(service: &Service, pod: &'a Pod, is_stranded: bool) -> impl Ord + use<'a> {
    let serves = pod.containers_ready.is_some() && was_let_in(&service.key.name, pod);
    (
        !is_stranded,
        serves,
        !pod.terminating,
        pod.created,
        &pod.key.name,
    )
}
