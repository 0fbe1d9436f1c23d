//! The requests to the API server that wait or are under way: one for each subject, and only its latest.
//!
//! A free slot goes to the namespace that holds the fewest. Within a namespace the most urgent goes first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::queue::Work;
use crate::app::clock::after;
use crate::app::controller::protocol::{Outcome, Request, Subject, Write};
use crate::app::index::Seen;
use crate::app::model::key::Name;

/// Requests under way at once for one namespace.
const SHARE: usize = 16;
/// And for all of them, so that there is room beside one whose requests are slow.
const CONCURRENCY: usize = 32;
/// How long a subject waits for the watch to bring its own write back.
const ECHO: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Outbox {
    slots: HashMap<Subject, Slot>,
    lanes: HashMap<Name, Lane>,
    /// The namespaces that have a request waiting and room for it, the next first.
    next: BTreeSet<(Rank, Name)>,
    /// Counts arrivals and departures, to put them in order.
    counter: u64,
    under_way: usize,
}

/// One namespace's requests.
#[derive(Debug, Default)]
struct Lane {
    waiting: BTreeMap<Ticket, Box<(Subject, Request)>>,
    under_way: usize,
    last_served: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// Removals, and whatever else traffic waits for.
    Traffic,
    /// A gate opens or closes.
    Gate,
    /// Nothing waits for an explanation.
    Explanation,
}

/// With the order of arrival.
type Ticket = (Urgency, u64);
/// Requests under way, the urgency of the next, and when the lane was last served.
type Rank = (usize, Urgency, u64);

#[derive(Debug)]
struct Slot {
    namespace: Name,
    state: State,
    /// In a row. A read that succeeds between two failed writes does not end the row.
    failures: u32,
}

#[derive(Debug)]
enum State {
    Waiting(Ticket),
    UnderWay(Box<Request>),
    /// Until the index has caught up with `version`, a decision would only repeat the last write.
    Written {
        version: u64,
        until: Timestamp,
    },
    Paused {
        until: Timestamp,
    },
}

impl Lane {
    fn rank(&self) -> Option<Rank> {
        let ((urgency, _), _) = self.waiting.first_key_value()?;
        (self.under_way < SHARE).then_some((self.under_way, *urgency, self.last_served))
    }
}

impl Outbox {
    /// Says what a subject needs, if anything. It is ignored while the subject's last request is
    /// unsettled; the time returned, or that request's outcome, is when to say it again.
    pub fn offer(
        &mut self,
        work: &Work,
        request: Option<Request>,
        seen: Seen,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let Work { namespace, subject } = work;
        match self.slots.get(subject).map(|slot| &slot.state) {
            Some(State::UnderWay(_)) => return None,
            Some(&State::Paused { until }) if now < until => return Some(until),
            Some(&State::Written { version, until })
                if now < until && has_yet_to_see(seen, subject, version) =>
            {
                return Some(until);
            }
            _ => {}
        }
        let old = self.slots.remove(subject);
        self.counter += 1;
        let mut place = self.counter;
        if let Some(Slot {
            namespace,
            state: State::Waiting(ticket),
            ..
        }) = &old
        {
            self.edit(namespace, |lane| lane.waiting.remove(ticket));
            place = ticket.1;
        }
        let request = request?;
        let ticket = (urgency(&request), place);
        self.edit(namespace, |lane| {
            lane.waiting
                .insert(ticket, Box::new((subject.clone(), request)))
        });
        let slot = Slot {
            namespace: namespace.clone(),
            state: State::Waiting(ticket),
            failures: old.map_or(0, |old| old.failures),
        };
        self.slots.insert(subject.clone(), slot);
        None
    }

    fn edit<T>(&mut self, namespace: &Name, change: impl FnOnce(&mut Lane) -> T) -> T {
        let lane = self.lanes.entry(namespace.clone()).or_default();
        if let Some(rank) = lane.rank() {
            self.next.remove(&(rank, namespace.clone()));
        }
        let result = change(lane);
        self.next
            .extend(lane.rank().map(|rank| (rank, namespace.clone())));
        if lane.waiting.is_empty() && lane.under_way == 0 {
            self.lanes.remove(namespace);
        }
        result
    }

    /// Whether a request for `subject` is waiting, under way or unsettled.
    pub fn holds(&self, subject: &Subject) -> bool {
        self.slots.contains_key(subject)
    }

    pub fn is_under_way(&self, subject: &Subject) -> bool {
        let slot = self.slots.get(subject);
        slot.is_some_and(|slot| matches!(slot.state, State::UnderWay(_)))
    }

    /// Whose request [`take`](Self::take) would give.
    pub fn peek(&self) -> Option<Work> {
        let (_, namespace) = self.next.first().filter(|_| self.under_way < CONCURRENCY)?;
        let (_, first) = self.lanes.get(namespace)?.waiting.first_key_value()?;
        Some(Work {
            namespace: namespace.clone(),
            subject: first.0.clone(),
        })
    }

    /// The next request, if there is room for one.
    pub fn take(&mut self) -> Option<(Subject, Request)> {
        let namespace = self.peek()?.namespace;
        self.counter += 1;
        let counter = self.counter;
        let (_, first) = self.edit(&namespace, |lane| {
            (lane.under_way, lane.last_served) = (lane.under_way + 1, counter);
            lane.waiting.pop_first()
        })?;
        let (subject, request) = *first;
        self.under_way += 1;
        self.slots.get_mut(&subject)?.state = State::UnderWay(Box::new(request.clone()));
        Some((subject, request))
    }

    /// Returns the request that has ended, and whose it was.
    pub fn finish(
        &mut self,
        subject: Subject,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Option<(Work, Request)> {
        let slot = self.slots.get_mut(&subject)?;
        let State::UnderWay(request) = &slot.state else {
            return None;
        };
        let request = (**request).clone();
        let backoff = Duration::from_millis(50 << slot.failures.min(6));
        slot.state = match *outcome {
            Outcome::Written(Some(version)) => State::Written {
                version,
                until: after(now, ECHO),
            },
            Outcome::Written(None) | Outcome::Failed => State::Paused {
                until: after(now, backoff),
            },
            _ => State::Paused { until: now },
        };
        slot.failures = match (outcome, &request) {
            (Outcome::Failed, _) => slot.failures.saturating_add(1),
            (_, Request::Read(_)) => slot.failures,
            (_, Request::Write(_)) => 0,
        };
        let namespace = slot.namespace.clone();
        self.under_way -= 1;
        self.edit(&namespace, |lane| lane.under_way -= 1);
        Some((Work { namespace, subject }, request))
    }
}

fn urgency(request: &Request) -> Urgency {
    let (pod, decisions) = match request {
        Request::Write(Write::Gates(pod, decisions)) => (pod, decisions),
        Request::Write(Write::Departure(pod, status)) => {
            let was_released = pod.drain.as_ref().is_some_and(|drain| drain.is_released());
            return match (was_released, status.is_deregistered()) {
                (true, false) => Urgency::Traffic,
                (_, true) => Urgency::Gate,
                (false, false) => Urgency::Explanation,
            };
        }
        _ => return Urgency::Traffic,
    };
    let is_open = |name: &Name| {
        pod.gates
            .iter()
            .any(|gate| gate.name == *name && gate.is_open())
    };
    if decisions
        .iter()
        .any(|(gate, decision)| decision.reason.opens() != is_open(gate))
    {
        Urgency::Gate
    } else {
        Urgency::Explanation
    }
}

fn has_yet_to_see(seen: Seen, subject: &Subject, version: u64) -> bool {
    match subject {
        Subject::Pod(_) => seen.pods < version,
        Subject::Slices(_) => seen.slices < version,
        Subject::Group(_) => seen.groups < version,
        Subject::Balancer(_) => seen.balancers < version,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::app::controller::protocol::Read;
    use crate::app::fixtures::{at, key, pod, read};
    use crate::app::model::gate::{Decision, Reason};
    use crate::app::model::key::Key;
    use crate::app::model::pod::Pod;

    fn gate(reason: Reason) -> Request {
        let decision = ("service.readygate.io/web".into(), Decision::new(reason, ""));
        Write::Gates(read::<Pod>(&pod(1)), vec![decision]).into()
    }

    fn offer(outbox: &mut Outbox, pod: Key, request: Request, now: Timestamp) -> Option<Timestamp> {
        outbox.offer(
            &Subject::Pod(pod).into(),
            Some(request),
            Seen::default(),
            now,
        )
    }

    fn take_all(outbox: &mut Outbox) -> Vec<Subject> {
        std::iter::from_fn(|| outbox.take())
            .map(|taken| taken.0)
            .collect()
    }

    #[test]
    fn the_urgent_go_first_and_a_newer_request_keeps_its_subjects_place() {
        let mut outbox = Outbox::default();
        for (name, request) in [
            ("explained", gate(Reason::Waiting)),
            ("first", gate(Reason::Waiting)),
            ("second", gate(Reason::Healthy)),
            ("withdrawn", gate(Reason::Healthy)),
            ("first", gate(Reason::Healthy)),
            ("removal", Read::Verify(Vec::new()).into()),
        ] {
            offer(&mut outbox, key(name), request, at(0));
        }
        outbox.offer(
            &Subject::Pod(key("withdrawn")).into(),
            None,
            Seen::default(),
            at(0),
        );
        let order = ["removal", "first", "second", "explained"].map(|name| Subject::Pod(key(name)));
        assert_eq!(take_all(&mut outbox), order);
    }

    #[test]
    fn a_namespace_with_slow_requests_leaves_room_and_gets_a_free_slot_last() {
        let mut outbox = Outbox::default();
        let flood = |outbox: &mut Outbox, namespace: &str| {
            for number in 0..100 {
                offer(
                    outbox,
                    Key::new(namespace, number.to_string()),
                    Read::Records.into(),
                    at(0),
                );
            }
            take_all(outbox)
        };
        let under_way = flood(&mut outbox, "a");
        assert_eq!(
            (under_way.len(), flood(&mut outbox, "b").len()),
            (SHARE, SHARE)
        );
        assert_eq!(flood(&mut outbox, "c"), []);

        offer(&mut outbox, key("web-1"), gate(Reason::Healthy), at(0));
        for subject in &under_way[..2] {
            outbox.finish(subject.clone(), &Outcome::Failed, at(0));
        }
        assert_eq!(
            take_all(&mut outbox),
            [Subject::Pod(Key::new("c", "0")), Subject::Pod(key("web-1"))]
        );
    }

    #[test]
    fn a_subject_waits_for_its_answer_and_then_for_the_watch() {
        let (mut outbox, work) = (Outbox::default(), Work::from(Subject::Pod(key("a"))));
        offer(&mut outbox, key("a"), gate(Reason::Waiting), at(0));
        outbox.take().unwrap();
        offer(&mut outbox, key("a"), gate(Reason::Healthy), at(0));
        assert!(outbox.take().is_none());

        outbox.finish(work.subject.clone(), &Outcome::Written(Some(7)), at(0));
        let again = |outbox: &mut Outbox, pods| {
            outbox.offer(
                &work,
                Some(gate(Reason::Healthy)),
                Seen {
                    pods,
                    ..Seen::default()
                },
                at(1),
            )
        };
        assert_eq!(again(&mut outbox, 6), Some(at(5)));
        assert_eq!(again(&mut outbox, 7), None);
        assert_eq!(take_all(&mut outbox).len(), 1);
    }

    #[test]
    fn failures_double_the_pause_up_to_a_limit_though_reads_between_them_succeed() {
        let (mut outbox, mut pauses) = (Outbox::default(), Vec::new());
        for now in (0..8).map(|round| at(round * 10)) {
            for (request, outcome) in [
                (Read::Records.into(), Outcome::Verified),
                (gate(Reason::Healthy), Outcome::Failed),
            ] {
                offer(&mut outbox, key("a"), request, now);
                let (subject, _) = outbox.take().unwrap();
                outbox.finish(subject, &outcome, now);
            }
            let until = offer(&mut outbox, key("a"), gate(Reason::Healthy), now).unwrap();
            pauses.push(until.duration_since(now).as_millis());
        }
        assert_eq!(pauses, [50, 100, 200, 400, 800, 1600, 3200, 3200]);
    }
}
