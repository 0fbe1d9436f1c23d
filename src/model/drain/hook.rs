//! The termination gate, as Services ask for it and pods get it: a hook in place of the fixed sleep.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::app::model::duration;
use crate::app::model::key::{Key, Name};
use crate::app::model::labels::Labels;

/// The fixed drain that a gated Service gets by default, and that stands in for a hook.
pub(crate) const USUAL_SECONDS: u64 = 15;

/// How long a hook waits at the least and at the most, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub min: u64,
    pub max: u64,
}

impl Range {
    /// Reads `MIN..MAX`, each rounded up to whole seconds.
    pub fn parse(text: &str) -> Option<Self> {
        let (min, max) = text.split_once("..")?;
        // `5...10` would otherwise be read as up to a tenth of a second.
        let seconds = |text: &str| duration::parse(text).filter(|_| !text.starts_with('.'));
        let (min, max) = (seconds(min)?, seconds(max)?);
        (min <= max && !max.is_zero()).then(|| Self {
            min: whole_seconds(min),
            max: whole_seconds(max),
        })
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s..{}s", self.min, self.max)
    }
}

pub(crate) fn whole_seconds(length: Duration) -> u64 {
    length.as_secs() + u64::from(length.subsec_nanos() > 0)
}

/// A value of `readygate.io/drain` that asks for the hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    Auto,
    Range(Range),
}

impl Asked {
    pub fn parse(text: &str) -> Option<Self> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Some(Self::Auto);
        }
        Range::parse(text).map(Self::Range)
    }

    /// Without a Balancer nobody can say that the traffic has moved, so `auto` waits as the sleep would.
    pub fn range(self, has_balancer: bool) -> Range {
        match self {
            Self::Auto => Range {
                min: if has_balancer { 2 } else { USUAL_SECONDS },
                max: 120,
            },
            Self::Range(range) => range,
        }
    }

    /// The fixed drain of a pod that cannot take the hook.
    pub fn stand_in(self) -> Duration {
        let Range { min, max } = self.range(false);
        Duration::from_secs(USUAL_SECONDS.min(max).max(min))
    }
}

/// What the hook needs of a Service or a Namespace, beyond their public types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub asked: Option<Asked>,
    /// The ClusterIP and the port `hook` of a Service that is named as readygate's own is.
    pub hook_address: Option<SocketAddr>,
}

/// What `serve` was told about the hook.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    /// The image that holds `readygate-hook`.
    pub image: Option<Name>,
    /// Where hooks reach this replica if readygate's Service has no port for them.
    pub address: Option<SocketAddr>,
}

impl Source {
    /// For a command, which takes it that readygate was given both.
    pub fn placeholder() -> Self {
        Self {
            image: Some(concat!("readygate:", env!("CARGO_PKG_VERSION")).into()),
            address: Some((Ipv4Addr::UNSPECIFIED, 0).into()),
        }
    }
}

/// What every replica keeps of a pod that has the hook, to answer it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HookedPod {
    pub key: Key,
    pub uid: Name,
    pub labels: Labels,
    pub node: Option<Name>,
    pub range: Range,
    pub stage: Stage,
    /// The seconds that its deletion gave it.
    pub grace: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    /// It is terminating, and the leader has not said that it may stop.
    Held,
    Released,
}
