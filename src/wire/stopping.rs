//! The parts of a stored pod that say how it stops, and who would replace it.

use serde::Deserialize;

use super::json::or_default;
use crate::app::model::key::Name;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(deserialize_with = "or_default")]
    pub containers: Vec<Container>,
    pub termination_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    lifecycle: Lifecycle,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<Handler>,
}

#[derive(Deserialize)]
struct Handler {
    sleep: Option<Sleep>,
}

#[derive(Deserialize)]
struct Sleep {
    seconds: i64,
}

impl Container {
    /// `None` if it has no `preStop` hook. Otherwise the seconds of that, if it is a sleep.
    pub fn hook(&self) -> Option<Option<u64>> {
        let sleep = self.lifecycle.pre_stop.as_ref()?.sleep.as_ref();
        Some(sleep.map(|sleep| sleep.seconds.try_into().unwrap_or(0)))
    }
}

#[derive(Deserialize)]
pub struct Owner {
    pub kind: String,
    #[serde(default)]
    pub name: Name,
    pub controller: Option<bool>,
}
