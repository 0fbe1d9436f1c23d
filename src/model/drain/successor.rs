//! Whether a pod is on its way to take a terminating pod's traffic.

use crate::app::model::pod::{Obstacle, Pod};
use crate::app::model::service::Node;

/// From the least hope to the most, so that the greatest speaks for a Service's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Successor {
    #[default]
    None,
    Stuck(Obstacle),
    Coming,
}

impl Successor {
    pub fn of(pod: &Pod) -> Self {
        match pod.obstacle {
            _ if pod.is_leaving() => Self::None,
            Some(obstacle) => Self::Stuck(obstacle),
            None => Self::Coming,
        }
    }

    pub fn among<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        pods.into_iter().map(Self::of).max().unwrap_or_default()
    }

    /// Whether it can arrive while an old pod on this Node still runs. That pod may be what blocks it.
    pub fn is_coming(self, old_node: Option<&Node>) -> bool {
        match self {
            Self::None | Self::Stuck(Obstacle::Volume) => false,
            Self::Stuck(Obstacle::Unschedulable) => old_node.is_none_or(|node| node.is_cordoned),
            Self::Coming => true,
        }
    }
}
