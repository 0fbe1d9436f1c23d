//! When a drain ends. Nothing here waits or reads a clock: times count from the hook's start.
//!
//! One question decides each step: can waiting still save a request? `docs/drain.md` has the steps.

mod arrivals;
mod connections;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::time::Duration;

use self::arrivals::Arrivals;
use self::connections::Connections;
pub use self::connections::{Connection, State};

/// The usual fixed drain. The hook must never be worse, and waits this long for what it cannot find out.
const SLEEP: Duration = Duration::from_secs(15);
/// For how long readygate must say that the pod is running. A Node that shuts down says so only
/// just as it begins to stop its pods.
const CONFIRMATION: Duration = Duration::from_millis(400);
/// The longest wait for a moment with no request unanswered.
const CALM: Duration = Duration::from_secs(2);
const BEFORE_THE_KILL: Duration = Duration::from_millis(700);

/// What readygate says of the pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Word {
    /// Every balancer has let go, and no Service needs it as its last pod.
    Released,
    Held,
    /// It is not being stopped, so this is a restart of one container.
    Running,
    /// No answer, or nobody leads.
    #[default]
    Unsure,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub word: Word,
    /// The grace period that the pod's deletion gave it.
    pub grace: Option<Duration>,
    /// The size of each request with which the kubelet probes the pod.
    pub probes: Vec<u64>,
    /// No other pod will take its traffic, so to wait for that to move would only put off the next pod.
    pub is_last: bool,
}

/// How much of the pod's traffic a look has shown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sight {
    Whole,
    /// Connections ended faster than they could be read.
    Overrun,
    /// The kernel does not tell.
    Blind,
    /// The Services have no TCP port. The pod may well be busy on another protocol.
    NoPorts,
}

/// Why a drain ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Drained,
    /// Connections were still open, and nothing else held the pod.
    KeptAlive,
    /// The sleep stood in for readygate's word, or for a look at the connections.
    Fallback,
    /// It ran out before the pod was released.
    Held,
    /// It ran out while requests arrived or were in flight.
    Busy,
}

#[derive(Debug, PartialEq)]
pub struct Report {
    pub took: Duration,
    pub end: End,
    /// How many requests were left unfinished, and the client of one.
    pub unfinished: Option<(u32, IpAddr)>,
    /// A client whose requests were still arriving.
    pub sender: Option<IpAddr>,
    pub saved: Saved,
    pub is_blind: bool,
}

/// Requests that the sleep would have cut or refused.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Saved {
    pub count: u32,
    /// The port of one of them.
    pub port: Option<u16>,
}

impl Saved {
    fn add(&mut self, count: u32, port: u16) {
        if count > 0 {
            self.count = self.count.saturating_add(count);
            self.port = Some(port);
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Wait,
    /// The pod goes on, so there is nothing to drain.
    Restart,
    End(Report),
}

/// readygate's latest word that was not `Unsure`.
#[derive(Clone, Copy)]
enum Heard {
    /// There was none since the hook began to ask.
    Nothing(Duration),
    /// When it last said so.
    Held(Duration),
    /// When it first said so.
    Released(Duration),
}

#[derive(Clone, Copy)]
enum Stage {
    /// Steps 1 to 3.
    Serving,
    /// Step 4.
    Finishing,
    /// Step 5, since then.
    Calming(Duration),
}

pub struct Drain {
    min: Duration,
    max: Duration,
    heard: Heard,
    is_last: bool,
    /// When readygate first and last said that the pod is running.
    running: Option<(Duration, Duration)>,
    stage: Stage,
    arrivals: Arrivals,
    connections: Connections,
}

impl Drain {
    /// `now` is later than the start for a hook that takes over from another container's.
    pub fn new(min: Duration, max: Duration, now: Duration) -> Self {
        Self {
            min,
            max,
            heard: Heard::Nothing(now),
            is_last: false,
            running: None,
            stage: Stage::Serving,
            arrivals: Arrivals::since(now),
            connections: Connections::default(),
        }
    }

    /// When it ends at the latest.
    pub fn deadline(&self) -> Duration {
        self.max
    }

    pub fn hear(&mut self, answer: Answer, now: Duration) {
        match (answer.word, self.heard) {
            (Word::Unsure, _) | (Word::Released, Heard::Released(_)) => {}
            (Word::Released, _) => self.heard = Heard::Released(now),
            (Word::Held, _) => self.heard = Heard::Held(now),
            (Word::Running, _) => self.running = Some((self.running.map_or(now, |it| it.0), now)),
        }
        if answer.word != Word::Unsure {
            self.is_last = answer.is_last;
        }
        // The kubelet kills a hook when the grace period ends, so it has to end before that to be heard of.
        if let Some(grace) = answer.grace {
            self.max = self.max.min(grace.saturating_sub(BEFORE_THE_KILL));
        }
        if !answer.probes.is_empty() {
            self.arrivals.probes = answer.probes;
        }
    }

    /// `look` shows each connection that is open, and each that has ended since the last look.
    pub fn step(
        &mut self,
        now: Duration,
        look: impl FnOnce(&mut dyn FnMut(&Connection)) -> Sight,
    ) -> Step {
        if (self.running).is_some_and(|(first, last)| last - first >= CONFIRMATION) {
            return Step::Restart;
        }
        let sight = self.connections.update(now, &mut self.arrivals, look);
        match self.has_passed_every_step(now, sight) || now >= self.max {
            true => Step::End(self.report(now, sight)),
            false => Step::Wait,
        }
    }

    fn has_passed_every_step(&mut self, now: Duration, sight: Sight) -> bool {
        let (Heard::Nothing(let_go) | Heard::Held(let_go) | Heard::Released(let_go)) = self.heard;
        let is_given_up = self.is_last && now >= SLEEP;
        let has_slept = is_given_up || now >= let_go + SLEEP;
        let is_released = has_slept || matches!(self.heard, Heard::Released(_));
        let may_be_in_use = sight != Sight::Whole || self.connections.any_in_use();
        if now < self.min
            || !is_released
            || !(is_given_up || self.arrivals.have_stopped(now))
            || may_be_in_use && !has_slept
        {
            self.stage = Stage::Serving;
            return false;
        }
        if let Stage::Serving = self.stage {
            self.connections.await_those_in_flight();
            self.stage = Stage::Finishing;
        }
        if matches!(self.stage, Stage::Finishing) && !self.connections.any_awaited() {
            self.stage = Stage::Calming(now);
        }
        matches!(self.stage, Stage::Calming(since) if now >= since + CALM || self.connections.are_calm())
    }

    fn report(&self, now: Duration, sight: Sight) -> Report {
        let ran_out = !matches!(self.stage, Stage::Calming(_));
        let unfinished = self.connections.unfinished().filter(|_| ran_out);
        let sender = self.arrivals.sender(now, ran_out);
        let mut saved = self.connections.saved(&self.arrivals);
        saved.port = saved.port.filter(|_| saved.count > 0);
        let end = match self.heard {
            Heard::Held(last) if now < last + SLEEP => End::Held,
            _ if unfinished.is_some() || sender.is_some() => End::Busy,
            Heard::Nothing(_) | Heard::Held(_) => End::Fallback,
            _ if matches!(sight, Sight::Blind | Sight::NoPorts) => End::Fallback,
            _ if self.connections.any_in_use() && saved.count == 0 => End::KeptAlive,
            _ => End::Drained,
        };
        Report {
            took: now,
            end,
            unfinished,
            sender,
            saved,
            is_blind: sight == Sight::Blind,
        }
    }
}
