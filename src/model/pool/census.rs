//! Waiting pods and pools' targets, counted for each Service.

use std::collections::HashMap;
use std::time::Duration;

use super::listing::{Failure, State};
use super::record::PoolId;
use super::verdict::{Readings, present};
use crate::app::model::key::{Key, Name};

/// The pods of a namespace that one gate holds.
#[derive(Debug, PartialEq)]
pub struct Waiting {
    pub namespace: Name,
    /// `None` for the group gate.
    pub service: Option<Name>,
    pub pods: usize,
    /// Among those whose containers are ready.
    pub oldest: Duration,
}

/// What one of a Service's pools lists, whoever's targets they are.
#[derive(Debug, PartialEq)]
pub struct Targets {
    pub service: Key,
    pub pool: PoolId,
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub healthy: usize,
    pub unchecked: usize,
    pub initial: usize,
    pub unhealthy: usize,
    pub draining: usize,
}

impl Counts {
    /// Each target counts once, in the worst state that an instance gives it. `None` while no instance answers.
    pub fn of(readings: &Readings) -> Option<Self> {
        let (mut worst, mut is_known) = (HashMap::new(), false);
        for reading in present(readings).filter_map(|(_, reading)| reading.as_ref()) {
            is_known |= matches!(reading.result, Ok(_) | Err(Failure::UnknownPool(_)));
            for (address, health) in reading.result.iter().flat_map(|listing| listing.iter()) {
                let state = worst.entry(address).or_insert(health.state);
                *state = health.state.min(*state);
            }
        }
        let mut counts = Self::default();
        for state in worst.into_values() {
            match state {
                State::Healthy => counts.healthy += 1,
                State::Unchecked => counts.unchecked += 1,
                State::Unreported | State::Initial => counts.initial += 1,
                State::Unhealthy => counts.unhealthy += 1,
                State::Draining => counts.draining += 1,
                State::Refused => {}
            }
        }
        is_known.then_some(counts)
    }
}

impl Targets {
    pub fn by_state(&self) -> [(&'static str, usize); 5] {
        [
            ("healthy", self.counts.healthy),
            ("unchecked", self.counts.unchecked),
            ("initial", self.counts.initial),
            ("unhealthy", self.counts.unhealthy),
            ("draining", self.counts.draining),
        ]
    }

    /// Pools that serve nothing sort first, and then those with an unhealthy target.
    pub fn rank(&self) -> (bool, bool) {
        let counts = self.counts;
        (counts.healthy + counts.unchecked > 0, counts.unhealthy == 0)
    }
}
