//! Whether the balancers have let go of a terminating pod.

use std::net::SocketAddr;

use jiff::Timestamp;

use crate::app::model::names::one_line;
use crate::app::model::pool::listing::{Failure, Remnant, State};
use crate::app::model::pool::verdict::{Reading, Readings};

/// What the pod condition `readygate.io/deregistered` says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub reason: Reason,
    pub message: String,
    /// It is released although no other pod serves, so its traffic has nowhere to move to. The
    /// condition `readygate.io/last-pod` says this.
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Deregistered,
    InPool,
    LastTarget,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deregistered => "Deregistered",
            Self::InPool => "InPool",
            Self::LastTarget => "LastTarget",
        }
    }
}

impl Status {
    pub fn new(reason: Reason, message: &str) -> Self {
        Self {
            reason,
            message: one_line(message, 600),
            is_last: false,
        }
    }

    pub fn is_deregistered(&self) -> bool {
        self.reason == Reason::Deregistered
    }
}

/// How firmly a pool holds an address, from not at all upwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grip {
    LetGo,
    /// The traffic may come from somewhere that cannot be asked.
    Unknowable,
    /// No answer is recent enough yet.
    Pending,
    /// An instance gives errors, which never count as letting go.
    Silent,
    /// It is listed, but gets no new traffic.
    Listed,
    /// It gets no new traffic, but has connections.
    Connected,
    Sending,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub grip: Grip,
    pub message: String,
}

/// What a pool's instances are asked about a terminating pod.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// What the message calls the pool.
    pub pool: &'a str,
    pub address: SocketAddr,
    /// No earlier than the pod's deletion. An older answer does not count.
    pub since: Timestamp,
    /// The pool has been listed during this drain. Some balancers drop a pool with its last target,
    /// whereas one that never existed is a typo, behind which the real pool may still send.
    pub existed: bool,
}

impl Hold {
    /// The firmest among the instances. Every one of them counts, whatever `minInstances` is.
    pub fn of(readings: &Readings, question: Question<'_>) -> Self {
        let grips = readings.iter().map(|(label, reading)| {
            let (grip, words) = match reading {
                Some(reading) if reading.is_departed => (Grip::Unknowable, "it cannot be asked"),
                Some(reading) => grip(reading, question),
                None => (Grip::Pending, ""),
            };
            (grip, &**label, words)
        });
        let firmest = grips.rev().max_by_key(|answer| answer.0);
        let (grip, label, words) = firmest.unwrap_or((Grip::Pending, "", ""));

        let Question { pool, address, .. } = question;
        let mut message = match grip {
            Grip::LetGo => format!("{pool} has let go of {address}"),
            Grip::Unknowable => format!("{pool} cannot say whether it has let go of {address}"),
            Grip::Pending => format!("{pool}: no answer about {address} yet"),
            Grip::Silent => format!("{pool} gives no answer about {address}"),
            Grip::Listed => format!("{pool} still lists {address}"),
            Grip::Connected => format!("{pool} still has connections to {address}"),
            Grip::Sending => format!("{pool} still sends to {address}"),
        };
        if readings.len() > 1 && grip != Grip::LetGo {
            message += &format!(" at {label}");
        }
        if !words.is_empty() {
            message += &format!(": {}", one_line(words, 300));
        }
        Self { grip, message }
    }
}

fn grip<'a>(reading: &'a Reading, question: Question<'_>) -> (Grip, &'a str) {
    let listing = match &reading.result {
        Err(Failure::Unreachable(words) | Failure::Throttled(words)) => {
            return (Grip::Silent, words);
        }
        _ if reading.asked < question.since => return (Grip::Pending, ""),
        Err(Failure::UnknownPool(_)) if question.existed => return (Grip::LetGo, ""),
        Err(Failure::UnknownPool(words)) => return (Grip::Unknowable, words),
        Ok(listing) => listing,
    };
    let health = listing.get(question.address);
    let words = health.map_or("", |health| &health.words);
    match (
        health.map(|health| health.state),
        listing.remnant(question.address),
    ) {
        (Some(State::Healthy | State::Unchecked), _) => (Grip::Sending, words),
        (_, Some(Remnant::Connections)) => (Grip::Connected, words),
        (_, Some(Remnant::Draining)) => (Grip::Listed, "draining"),
        (None | Some(State::Refused), _) | (_, Some(Remnant::Nothing)) => (Grip::LetGo, ""),
        (Some(_), None) => (Grip::Listed, words),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::app::fixtures::{address, at};
    use crate::app::model::pool::listing::Listing;

    type Answer = Result<Listing, Failure>;

    fn listing(state: Option<State>, remnant: Option<Remnant>) -> Answer {
        let mut listing = Listing::default();
        if let Some(state) = state {
            listing.add(address(1), state, "words");
        }
        if let Some(remnant) = remnant {
            listing.add_remnant(address(1), remnant);
        }
        Ok(listing)
    }

    fn hold(answers: &[(&str, i64, Answer)], existed: bool) -> Hold {
        let readings = answers.iter().map(|(label, asked, answer)| {
            let reading = Reading::new(None, at(*asked), answer.clone());
            ((*label).into(), Some(Arc::new(reading)))
        });
        Hold::of(&readings.collect(), question(existed))
    }

    fn question(existed: bool) -> Question<'static> {
        Question {
            pool: "web",
            address: address(1),
            since: at(5),
            existed,
        }
    }

    #[test]
    fn only_a_fresh_answer_without_the_pod_or_without_its_connections_lets_go() {
        use {Remnant as R, State as S};
        let unknown = || Err(Failure::UnknownPool("no such pool".into()));
        #[rustfmt::skip]
        let table = [
            (5, listing(None, None), Grip::LetGo),
            (4, listing(None, None), Grip::Pending),
            (5, listing(Some(S::Healthy), None), Grip::Sending),
            (5, listing(Some(S::Healthy), Some(R::Nothing)), Grip::Sending),
            (5, listing(Some(S::Unhealthy), None), Grip::Listed),
            (5, listing(Some(S::Draining), None), Grip::Listed),
            (5, listing(Some(S::Draining), Some(R::Nothing)), Grip::LetGo),
            (5, listing(Some(S::Draining), Some(R::Connections)), Grip::Connected),
            (5, listing(None, Some(R::Draining)), Grip::Listed),
            (5, Err(Failure::Throttled("slow down".into())), Grip::Silent),
            (5, unknown(), Grip::Unknowable),
        ];
        for (asked, answer, grip) in table {
            let found = hold(&[("a", asked, answer.clone())], false).grip;
            assert_eq!(found, grip, "{answer:?}");
        }
        assert_eq!(hold(&[("a", 5, unknown())], true).grip, Grip::LetGo);
        assert_eq!(hold(&[], true).grip, Grip::Pending);
    }

    #[test]
    fn every_instance_has_to_let_go() {
        let gone = ("a", 5, listing(None, None));
        let sending = ("b", 5, listing(Some(State::Healthy), None));
        let found = hold(&[gone.clone(), sending], true);
        let message = format!("web still sends to {} at b: words", address(1));
        assert_eq!((found.grip, found.message), (Grip::Sending, message));

        let silent = Err(Failure::Unreachable("refused".into()));
        assert_eq!(hold(&[gone, ("b", 5, silent)], true).grip, Grip::Silent);
        let departed = vec![("b".into(), Some(Arc::new(Reading::departed(at(5)))))];
        assert_eq!(Hold::of(&departed, question(true)).grip, Grip::Unknowable);
    }
}
