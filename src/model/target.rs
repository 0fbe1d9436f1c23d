//! Which of a Service's pods should get traffic.

use super::pod::Pod;
use super::service::Service;

/// Whether a pod that `service` selects is a target, its Node aside.
///
/// It goes by `ContainersReady` and not by `Ready`, which waits for the gate that waits for this.
pub fn is_fit(service: &Service, pod: &Pod) -> bool {
    let serving = pod.containers_ready.is_some() && !pod.waits_for_group() && !pod.terminating;
    service.ip_of(pod).is_some() && !pod.finished() && (serving || service.tolerates_unready())
}

/// Drops the targets on a NotReady Node, unless they are all there is: a control plane that has
/// lost touch with its nodes must not empty a pool whose pods may well be serving.
pub fn spare_the_last<T>(targets: &mut Vec<T>, is_stranded: impl Fn(&T) -> bool) {
    if !targets.iter().all(&is_stranded) {
        targets.retain(|target| !is_stranded(target));
    }
}
