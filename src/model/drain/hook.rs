//! The termination gate, as Services ask for it and pods get it: a hook in place of the fixed sleep.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::app::model::duration;
use crate::app::model::key::Name;

/// How long a hook waits at the least and at the most, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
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

pub(super) fn whole_seconds(length: Duration) -> u64 {
    length.as_secs() + u64::from(length.subsec_nanos() > 0)
}

/// How a pod gets the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Volume {
    /// An init container copies it into an `emptyDir`.
    #[default]
    Copy,
    /// Its image is mounted, which not every Node can do.
    Image,
}

impl Volume {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Copy, Self::Image]
            .into_iter()
            .find(|volume| volume.to_string() == text)
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Copy => "copy",
            Self::Image => "image",
        })
    }
}

/// What `serve` was told about the hook.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    /// The image that holds `readygate-hook`.
    pub image: Option<Name>,
    /// Where hooks reach this replica if readygate's Service has no port for them.
    pub address: Option<SocketAddr>,
    pub volume: Volume,
}

impl Source {
    /// For a command, which takes it that readygate was given both.
    pub fn placeholder() -> Self {
        Self {
            image: Some(concat!("readygate:", env!("CARGO_PKG_VERSION")).into()),
            address: Some((Ipv4Addr::UNSPECIFIED, 0).into()),
            volume: Volume::default(),
        }
    }
}
