//! The flags that decide what a whole cluster's pods get. `serve` acts on them, `manifests` passes
//! them on to it, and `explain` shows their effect.

use crate::app::model::drain::hook::Volume;
use crate::app::model::drain::setting::DrainSetting;

#[derive(Debug, Default, clap::Args)]
pub struct Policy {
    /// The drain where neither Service nor Namespace names one, such as auto
    #[arg(long, value_name = "VALUE", value_parser = drain)]
    default_drain: Option<String>,
    /// How pods get readygate-hook [default: copy]
    #[arg(long, value_name = "copy|image", value_parser = volume)]
    hook_volume: Option<Volume>,
}

impl Policy {
    pub fn default_drain(&self) -> Option<DrainSetting> {
        DrainSetting::parse(self.default_drain.as_ref()?)
    }

    pub fn hook_volume(&self) -> Volume {
        self.hook_volume.unwrap_or_default()
    }

    /// What `serve` needs to be told, as the chart writes it.
    pub fn flags(&self) -> Vec<String> {
        let drain = (self.default_drain.iter()).map(|drain| format!("--default-drain={drain}"));
        let volume = self.hook_volume.filter(|it| *it != Volume::default());
        let volume = volume.map(|volume| format!("--hook-volume={volume}"));
        drain.chain(volume).collect()
    }
}

fn drain(text: &str) -> Result<String, &'static str> {
    DrainSetting::parse(text)
        .map(|_| text.into())
        .ok_or("expected auto, a duration such as 15s, a rising range such as 5s..10m, or none")
}

fn volume(text: &str) -> Result<Volume, &'static str> {
    Volume::parse(text).ok_or("expected copy or image")
}
