//! What a terminating pod needs to know of its Service's other pods, without a scan for each that asks.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use crate::app::index::Index;
use crate::app::model::pool::target;
use crate::app::model::service::Service;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Siblings {
    /// A pod that is not leaving is Ready.
    pub one_serves: bool,
    /// A pod is not leaving, Ready or not.
    pub one_stays: bool,
    /// The addresses that a terminating pod has in common with a target, which no pool will let go of.
    pub shared: BTreeSet<IpAddr>,
}

impl Siblings {
    pub fn of(service: &Service, index: &Index) -> Self {
        let (leaving, staying): (Vec<_>, Vec<_>) =
            index.selected(service).partition(|pod| pod.is_leaving());
        let targets = staying.iter().filter(|pod| target::is_fit(service, pod));
        let taken: HashSet<_> = targets.filter_map(|pod| service.ip_of(pod)).collect();
        let vacated = leaving.iter().filter_map(|pod| service.ip_of(pod));
        Self {
            one_serves: staying.iter().any(|pod| index.serves(service, pod)),
            one_stays: !staying.is_empty(),
            shared: vacated.filter(|ip| taken.contains(ip)).collect(),
        }
    }
}
