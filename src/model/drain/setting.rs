//! The value of `readygate.io/drain`.

use std::time::Duration;

use super::hook::{Range, whole_seconds};
use crate::app::model::duration;

/// The sleep that a gated Service gets by default, and that stands in for a hook.
pub const USUAL_SECONDS: u64 = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainSetting {
    #[default]
    Off,
    Sleep(Duration),
    /// The hook, with a range that readygate chooses.
    Auto,
    Hook(Range),
}

impl DrainSetting {
    pub const USUAL: Self = Self::Sleep(Duration::from_secs(USUAL_SECONDS));

    pub fn parse(text: &str) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Some(Self::Off),
            "auto" => Some(Self::Auto),
            text if let Some(range) = Range::parse(text) => Some(Self::Hook(range)),
            text => duration::parse(text).map(Self::sleep_for),
        }
    }

    pub fn sleep_for(length: Duration) -> Self {
        match length.is_zero() {
            true => Self::Off,
            false => Self::Sleep(length),
        }
    }

    /// `None` unless it asks for the hook. Without a Balancer nobody can say that the traffic has
    /// moved, so `auto` then waits at least as long as the sleep would.
    pub fn range(self, has_balancer: bool) -> Option<Range> {
        match self {
            Self::Off | Self::Sleep(_) => None,
            Self::Auto => Some(Range {
                min: if has_balancer { 2 } else { USUAL_SECONDS },
                max: 120,
            }),
            Self::Hook(range) => Some(range),
        }
    }

    /// The seconds of its sleep. For the hook, that is the sleep of a pod that cannot take it.
    pub fn seconds(self) -> u64 {
        match self {
            Self::Off => 0,
            Self::Sleep(length) => whole_seconds(length),
            Self::Auto => USUAL_SECONDS,
            Self::Hook(Range { min, max }) => USUAL_SECONDS.min(max).max(min),
        }
    }
}
