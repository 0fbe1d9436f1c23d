//! What a replica tells the commands about how it was started.
//!
//! The command creates a pod in a dry run, with the annotation of [`findings`](super::findings), and the
//! webhook answers in a warning. That arrives even if the pod is then refused.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::app::model::drain::hook::{Source, Volume};
use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::settings::catalog::Catalog;

const PREFIX: &str = "readygate.io/serving=";

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Serving {
    default_drain: Option<String>,
    hook_volume: String,
    hook_address: Option<SocketAddr>,
    /// An image's name can be longer than a warning.
    has_hook_image: bool,
}

impl Serving {
    pub fn of(catalog: &Catalog) -> Self {
        Self {
            default_drain: catalog.default_drain().map(|drain| match drain {
                DrainSetting::Auto => "auto".into(),
                DrainSetting::Hook(range) => range.to_string(),
                DrainSetting::Off | DrainSetting::Sleep(_) => format!("{}s", drain.seconds()),
            }),
            hook_volume: catalog.hook_volume().to_string(),
            hook_address: catalog.hook_address(),
            has_hook_image: catalog.hook_image().is_some(),
        }
    }

    pub fn as_warning(&self) -> String {
        format!("{PREFIX}{}", serde_json::json!(self))
    }

    pub fn from_warning(warning: &str) -> Option<Self> {
        serde_json::from_str(warning.strip_prefix(PREFIX)?).ok()
    }

    /// Makes a command's catalog ask for what the replica's does.
    pub fn teach(&self, catalog: &mut Catalog) {
        catalog.set_default_drain(self.default_drain.as_deref().and_then(DrainSetting::parse));
        catalog.set_hook_source(Source {
            image: Source::placeholder().image.filter(|_| self.has_hook_image),
            address: self.hook_address,
            volume: Volume::parse(&self.hook_volume).unwrap_or_default(),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_learns_what_the_replica_was_started_with() {
        let image = Source {
            volume: Volume::Image,
            address: "[fd00::1]:8081".parse().ok(),
            ..Source::placeholder()
        };
        let seen = |it: &Catalog| {
            let hook = (it.hook_volume(), it.hook_address());
            (it.default_drain(), hook, it.hook_image().is_some())
        };
        for drain in ["", "auto", "none", "7s", "5s..1m"] {
            for source in [image.clone(), Source::default()] {
                let (mut replica, mut command) = (Catalog::default(), Catalog::default());
                replica.set_default_drain(DrainSetting::parse(drain));
                replica.set_hook_source(source);
                let warning = Serving::of(&replica).as_warning();
                Serving::from_warning(&warning).unwrap().teach(&mut command);
                assert_eq!(seen(&command), seen(&replica));
            }
        }
    }
}
