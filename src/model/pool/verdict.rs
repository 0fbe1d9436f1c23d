//! From what each instance of a balancer said, to one verdict on one address.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::listing::{Failure, Listing, State};
use crate::app::clock;
use crate::app::model::key::Name;
use crate::app::model::names::one_line;

/// How long a pool must show no health at all before it counts as checking nothing.
const SILENCE: Duration = Duration::from_secs(60);

/// One instance's latest answer about one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// When the call began: the answer is at least this fresh.
    pub asked: Timestamp,
    pub result: Result<Listing, Failure>,
    /// Since when every poll has listed targets, none of them with a health field.
    silent_since: Option<Timestamp>,
    /// The instance has dropped out of DNS. It has no say in a verdict, but removals wait for it, as
    /// it may come back with the servers that it had.
    pub(crate) is_departed: bool,
}

/// Each instance by its label, with `None` until it has been asked.
pub type Readings = Vec<(Name, Option<Arc<Reading>>)>;

/// The instances that are in DNS.
pub(crate) fn present(
    readings: &Readings,
) -> impl Iterator<Item = &(Name, Option<Arc<Reading>>)> + Clone {
    (readings.iter()).filter(|(_, reading)| reading.as_ref().is_none_or(|it| !it.is_departed))
}

/// From best to worst, so that the worst of several is the first row of the gate's table to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Healthy,
    Unchecked,
    /// No answer is recent enough yet.
    Pending,
    Initial,
    Unhealthy,
    NotListed,
    Unreachable,
    /// Every instance says that it has no such pool.
    UnknownPool,
    /// Some do.
    PartlyUnknownPool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub finding: Finding,
    /// The pool, and the balancer's own words.
    pub message: String,
    /// When the oldest answer that it rests on was asked for.
    pub as_of: Timestamp,
}

impl Reading {
    pub fn new(
        previous: Option<&Reading>,
        asked: Timestamp,
        result: Result<Listing, Failure>,
    ) -> Self {
        let silent = result.as_ref().is_ok_and(|listing| {
            listing.iter().next().is_some()
                && listing
                    .iter()
                    .all(|(_, health)| health.state == State::Unreported)
        });
        let silent_since = silent.then(|| {
            previous
                .and_then(|reading| reading.silent_since)
                .unwrap_or(asked)
        });
        Self {
            asked,
            result: result.map(Listing::shrunk),
            silent_since,
            is_departed: false,
        }
    }

    /// What stands for the answer of an instance that has dropped out of DNS.
    pub(crate) fn departed(now: Timestamp) -> Self {
        let failure = Failure::Unreachable("it is no longer in DNS".into());
        Self {
            is_departed: true,
            ..Self::new(None, now, Err(failure))
        }
    }

    fn checks_nothing(&self) -> bool {
        self.silent_since
            .is_some_and(|since| clock::between(since, self.asked) >= SILENCE)
    }

    /// Whether the two differ in nothing but their age.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        self.result == other.result && self.checks_nothing() == other.checks_nothing()
    }

    /// Whether the instance answered, and does not have the address.
    pub fn lacks(&self, address: SocketAddr) -> bool {
        match &self.result {
            Ok(listing) => listing
                .get(address)
                .is_none_or(|health| health.state == State::Refused),
            Err(failure) => matches!(failure, Failure::UnknownPool(_)),
        }
    }

    /// The address's state, if the instance answered and lists it.
    pub(crate) fn state_of(&self, address: SocketAddr) -> Option<State> {
        Some(self.result.as_ref().ok()?.get(address)?.state)
    }

    fn finding(&self, address: Option<SocketAddr>, since: Timestamp) -> (Finding, &str) {
        let listing = match &self.result {
            Err(Failure::Unreachable(words) | Failure::Throttled(words)) => {
                return (Finding::Unreachable, words);
            }
            _ if self.asked < since => return (Finding::Pending, ""),
            Err(Failure::UnknownPool(words)) => return (Finding::UnknownPool, words),
            Ok(listing) => listing,
        };
        let Some(health) = address.and_then(|address| listing.get(address)) else {
            return (Finding::NotListed, "");
        };
        let finding = match health.state {
            State::Healthy => Finding::Healthy,
            State::Unchecked => Finding::Unchecked,
            State::Unreported if self.checks_nothing() => Finding::Unchecked,
            State::Unreported | State::Initial => Finding::Initial,
            State::Unhealthy | State::Draining => Finding::Unhealthy,
            State::Refused => Finding::NotListed,
        };
        (finding, &health.words)
    }
}

/// What a pool's instances are asked about one pod.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// What the message calls the pool.
    pub pool: &'a str,
    pub address: SocketAddr,
    /// When the pod became a target. An older answer may be about whoever had the address before.
    pub since: Timestamp,
    pub min_instances: Option<u32>,
}

impl Verdict {
    pub fn of(readings: &Readings, question: Question<'_>) -> Self {
        let Question {
            pool,
            address,
            since,
            min_instances,
        } = question;
        Self::about(Some(address), readings, pool, since, min_instances)
    }

    /// With no `target` it is about the pool itself, and `NotListed` means that the pool exists.
    pub(crate) fn about(
        target: Option<SocketAddr>,
        readings: &Readings,
        pool: &str,
        since: Timestamp,
        min_instances: Option<u32>,
    ) -> Self {
        let address: &dyn Display = target.as_ref().map_or(&"any pod", |address| address);
        let present = present(readings);
        let instances = present.clone().count();
        let mut as_of = None::<Timestamp>;
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        for (label, reading) in present {
            let (finding, words) = reading.as_ref().map_or((Finding::Pending, ""), |reading| {
                reading.finding(target, since)
            });
            if finding == Finding::Unreachable {
                failures.push(format!("{label}: {}", one_line(words, 300)));
                continue;
            }
            let asked = reading.as_ref().map_or(since, |reading| reading.asked);
            as_of = Some(as_of.map_or(asked, |oldest| oldest.min(asked)));
            answers.push((finding, label, words));
        }
        let as_of = as_of.unwrap_or(since);
        let needed = min_instances.map_or(instances, |min| min.max(1) as usize);
        let worst = answers.iter().rev().max_by_key(|answer| answer.0).copied();

        let unknown_pool = worst.is_some_and(|answer| answer.0 == Finding::UnknownPool);
        if instances > 0 && answers.len() < needed && !unknown_pool {
            let failures = failures
                .iter()
                .map(|failure| format!("; {failure}"))
                .collect::<String>();
            let message = format!(
                "{pool}: {} of the {needed} instances needed answer{failures}",
                answers.len()
            );
            return Self {
                finding: Finding::Unreachable,
                message,
                as_of,
            };
        }
        let Some((mut finding, label, words)) = worst.filter(|answer| answer.0 != Finding::Pending)
        else {
            let message = format!("{pool}: no answer about {address} yet");
            return Self {
                finding: Finding::Pending,
                message,
                as_of,
            };
        };
        if unknown_pool
            && (answers.len() < needed || answers.iter().any(|answer| answer.0 != finding))
        {
            finding = Finding::PartlyUnknownPool;
        }
        let mut message = match finding {
            Finding::Healthy => format!("{pool}: {address} is healthy"),
            Finding::Unchecked => format!("{pool} lists {address} and checks nothing"),
            Finding::Pending | Finding::Initial => {
                format!("{pool}: the first checks of {address} are running")
            }
            Finding::Unhealthy => format!("{pool}: {address} is not healthy"),
            Finding::NotListed | Finding::Unreachable => format!("{pool} does not list {address}"),
            Finding::UnknownPool | Finding::PartlyUnknownPool => format!("{pool} does not exist"),
        };
        if instances > 1 && finding != Finding::Healthy {
            message += &format!(" at {label}");
        }
        if !words.is_empty() {
            message += &format!(": {}", one_line(words, 300));
        }
        Self {
            finding,
            message,
            as_of,
        }
    }

    /// The verdict on a pod's two addresses in one pool, which may hold either family or both.
    pub(crate) fn or(self, other: Self) -> Self {
        match (self.finding, other.finding) {
            (Finding::NotListed, Finding::NotListed) => Self {
                message: format!("{}; {}", self.message, other.message),
                ..self
            },
            (Finding::NotListed, _) => other,
            _ => self,
        }
    }

    /// The verdict of two pools together: the worse finding, as old as the older.
    pub fn and(self, other: Self) -> Self {
        let as_of = self.as_of.min(other.as_of);
        if self.finding == Finding::Healthy && other.finding == Finding::Healthy {
            return Self {
                message: format!("{}; {}", self.message, other.message),
                as_of,
                ..self
            };
        }
        Self {
            as_of,
            ..if other.finding > self.finding {
                other
            } else {
                self
            }
        }
    }

    /// Whether it opens a gate, once it has lasted for `settle`.
    pub fn is_good(&self) -> bool {
        self.finding <= Finding::Unchecked
    }
}
