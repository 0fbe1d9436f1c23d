//! Which pools are polled and why, and what they last said. There is one poll a pool, for all its pods.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::app::controller::engine::context::Context;
use crate::app::controller::engine::queue::{Queue, Work};
use crate::app::controller::protocol::{Command, Demand, PollId, PollSpec, Report, Subject};
use crate::app::model::key::{Key, Name};
use crate::app::model::pool::balancer::Balancer;
use crate::app::model::pool::order::Order;
use crate::app::model::pool::record::PoolId;
use crate::app::model::pool::verdict::{Reading, Readings};

/// How many removals are kept for an instance that does not answer. One that is gone for good would
/// otherwise fill the record, until no new pod could be registered at the others.
const BACKLOG: usize = 2000;
/// How often `probe` tries a port.
const PROBE_INTERVAL: Duration = Duration::from_millis(150);

/// A pod, and one of its gates.
pub(crate) type Waiter = (Key, Name);

/// How closely a pool is read for its Services' sake, apart from any pod that waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Attention {
    #[default]
    None,
    /// To learn whether it exists, or has forgotten its targets.
    Idle,
    /// Targets are held until others are healthy.
    Eager,
}

#[derive(Debug, Default)]
struct Poll {
    /// Whose work it is: the namespace that first asked for it.
    namespace: Name,
    waiters: HashSet<Waiter>,
    /// Those of them that need the next answer even if it says the same.
    expectant: HashSet<Waiter>,
    zones: BTreeSet<String>,
    order: Option<Arc<Order>>,
    attention: Attention,
    serial: u64,
    running: Option<Running>,
    carried_out: u64,
    readings: Readings,
}

#[derive(Debug)]
struct Running {
    first_serial: u64,
    /// What it was last told.
    spec: PollSpec,
}

#[derive(Debug, Default)]
pub(crate) struct Polls {
    polls: BTreeMap<PollId, Box<Poll>>,
    serial: u64,
}

impl Poll {
    fn enqueue(&self, id: &PollId, queue: &mut Queue) {
        queue.add(Work {
            namespace: self.namespace.clone(),
            subject: Subject::Poll(id.clone()),
        });
    }

    /// Whether the zones are news. A Service that knows none leaves those of another as they are.
    fn set_zones(&mut self, zones: &BTreeSet<String>) -> bool {
        let is_unused = self.waiters.is_empty() && self.attention == Attention::None;
        let is_news = self.zones != *zones && (is_unused || !zones.is_empty());
        if is_news {
            self.zones.clone_from(zones);
        }
        is_news
    }

    fn is_eager(&self) -> bool {
        !self.waiters.is_empty() || self.attention == Attention::Eager
    }

    /// `None` if nobody needs the poll, or its Balancer is gone.
    fn interval(&self, id: &PollId, balancer: Option<&Balancer>) -> Option<Duration> {
        let seconds = |cloud, other| {
            Some(Duration::from_secs(if balancer?.is_cloud() {
                cloud
            } else {
                other
            }))
        };
        match id {
            PollId::Probe { .. } => self.is_eager().then_some(PROBE_INTERVAL),
            PollId::Ping(_) => seconds(60, 5),
            PollId::Pool(_) if self.is_eager() => balancer.map(Balancer::poll_interval),
            PollId::Pool(_) if self.attention == Attention::Idle => seconds(30, 1),
            PollId::Pool(_) => None,
        }
    }
}

impl Polls {
    pub fn readings(&self, id: &PollId) -> &Readings {
        static NONE: Readings = Vec::new();
        self.polls.get(id).map_or(&NONE, |poll| &poll.readings)
    }

    /// The pools of a Balancer that are being polled, by name.
    pub fn pools_of<'a>(
        &'a self,
        balancer: &'a Name,
    ) -> impl Iterator<Item = (&'a Name, &'a Readings)> {
        let first = PollId::Pool(PoolId {
            balancer: balancer.clone(),
            pool: "".into(),
        });
        self.polls
            .range(first..)
            .map_while(move |(id, poll)| match id {
                PollId::Pool(id) if id.balancer == *balancer => Some((&id.pool, &poll.readings)),
                _ => None,
            })
    }

    fn entry(&mut self, id: &PollId, namespace: &Name) -> &mut Poll {
        let new = || {
            Box::new(Poll {
                namespace: namespace.clone(),
                ..Poll::default()
            })
        };
        self.polls.entry(id.clone()).or_insert_with(new)
    }

    pub fn wait(
        &mut self,
        id: &PollId,
        waiter: &Waiter,
        zones: &BTreeSet<String>,
        wants_next: bool,
        queue: &mut Queue,
    ) {
        let poll = self.entry(id, &waiter.0.namespace);
        let before = (poll.waiters.is_empty(), poll.expectant.is_empty());
        let moved = poll.set_zones(zones);
        poll.waiters.insert(waiter.clone());
        if wants_next {
            poll.expectant.insert(waiter.clone());
        } else {
            poll.expectant.remove(waiter);
        }
        if moved || before != (false, poll.expectant.is_empty()) {
            poll.enqueue(id, queue);
        }
    }

    pub fn stop_waiting(&mut self, id: &PollId, waiter: &Waiter, queue: &mut Queue) {
        if let Some(poll) = self.polls.get_mut(id) {
            poll.waiters.remove(waiter);
            poll.expectant.remove(waiter);
            poll.enqueue(id, queue);
        }
    }

    /// Says what a pool's Services need of it. A pool with an order is always read.
    pub fn set_order(
        &mut self,
        id: &PollId,
        order: Option<Order>,
        attention: Attention,
        zones: &BTreeSet<String>,
        cx: &mut Context<'_>,
    ) {
        self.serial += 1;
        let serial = self.serial;
        let poll = self.entry(id, &cx.work.namespace);
        if poll.order.as_deref() != order.as_ref() {
            (poll.order, poll.serial) = (order.map(Arc::new), serial);
        }
        poll.set_zones(zones);
        poll.attention = match poll.order {
            Some(_) => attention.max(Attention::Idle),
            None => attention,
        };
        // At once: a removal must not wait behind the pods of its namespace.
        self.reconcile(id, cx);
    }

    /// Whether the instances have acted on the present order, which removes `address`, and lack it now.
    pub fn has_removed(&self, id: &PollId, address: SocketAddr) -> bool {
        let Some(Poll {
            order: Some(order),
            readings,
            serial,
            carried_out,
            ..
        }) = self.polls.get(id).map(|poll| &**poll)
        else {
            return false;
        };
        let mut answers = readings.iter().map(|(_, reading)| reading.as_deref());
        let lacks =
            |reading: Option<&Reading>| reading.is_some_and(|reading| reading.lacks(address));
        let is_excused = |reading: Option<&Reading>| {
            order.leave.len() > BACKLOG && reading.is_some_and(|reading| reading.result.is_err())
        };
        order.leave.contains(&address)
            && carried_out == serial
            && answers.clone().any(lacks)
            && answers.all(|reading| lacks(reading) || is_excused(reading))
    }

    /// Forgets what a Balancer's old spec said, and has its polls start again.
    pub fn restart(&mut self, balancer: &Name, queue: &mut Queue, commands: &mut Vec<Command>) {
        for (id, poll) in self
            .polls
            .iter_mut()
            .filter(|(id, _)| id.balancer() == Some(balancer))
        {
            if poll.running.take().is_some() {
                commands.push(Command::Poll(id.clone(), None));
            }
            (poll.readings, poll.carried_out) = (Vec::new(), 0);
            poll.enqueue(id, queue);
        }
        queue.add(Subject::Poll(PollId::Ping(balancer.clone())));
    }

    /// Returns whether the report says anything that the last did not, or answers a newer order.
    pub fn receive(&mut self, report: Report, queue: &mut Queue) -> bool {
        let Some(poll) = self.polls.get_mut(&report.id) else {
            return false;
        };
        if poll
            .running
            .as_ref()
            .is_none_or(|running| running.first_serial != report.started)
        {
            return false;
        }
        let is_news = differ(&poll.readings, &report.readings, Reading::says_the_same_as);
        let fails_alike =
            |a: &Reading, b: &Reading| a.result.as_ref().err() == b.result.as_ref().err();
        if let Some(balancer) = report.id.balancer()
            && differ(&poll.readings, &report.readings, fails_alike)
        {
            queue.add(Subject::Balancer(balancer.clone()));
        }
        for (pod, _) in if is_news {
            &poll.waiters
        } else {
            &poll.expectant
        } {
            queue.add(Subject::Pod(pod.clone()));
        }
        let is_newer = poll.carried_out != report.carried_out;
        (poll.readings, poll.carried_out) = (report.readings, report.carried_out);
        is_news || is_newer
    }

    pub fn reconcile(&mut self, id: &PollId, cx: &mut Context<'_>) {
        self.serial += 1;
        let serial = self.serial;
        let poll = self.entry(id, &cx.work.namespace);
        let balancer = id
            .balancer()
            .and_then(|name| cx.index.catalog.balancer(name));
        let Some(interval) = poll.interval(id, balancer.map(|balancer| &**balancer)) else {
            if poll.running.take().is_some() {
                cx.commands.push(Command::Poll(id.clone(), None));
            }
            if let Some(balancer) = id.balancer().filter(|_| !poll.readings.is_empty()) {
                cx.queue.add(Subject::Balancer(balancer.clone()));
            }
            if poll.waiters.is_empty() {
                self.polls.remove(id);
            }
            return;
        };
        if poll.running.is_none() {
            poll.serial = serial;
        }
        let spec = PollSpec {
            demand: Demand {
                serial: poll.serial,
                order: poll.order.clone(),
                zones: poll.zones.clone(),
                interval,
                eager: poll.is_eager(),
            },
            namespace: poll.namespace.clone(),
            every_answer: !poll.expectant.is_empty(),
        };
        if poll
            .running
            .as_ref()
            .is_none_or(|running| running.spec != spec)
        {
            let first_serial = poll
                .running
                .as_ref()
                .map_or(serial, |running| running.first_serial);
            poll.running = Some(Running {
                first_serial,
                spec: spec.clone(),
            });
            cx.commands.push(Command::Poll(id.clone(), Some(spec)));
        }
    }
}

/// Whether the instances differ, or any one's answer does by the measure `same`.
fn differ(old: &Readings, new: &Readings, same: impl Fn(&Reading, &Reading) -> bool) -> bool {
    let is_alike = |old: &Option<Arc<Reading>>, new: &Option<Arc<Reading>>| match (old, new) {
        (Some(old), Some(new)) => Arc::ptr_eq(old, new) || same(old, new),
        _ => old.is_none() && new.is_none(),
    };
    old.len() != new.len()
        || old
            .iter()
            .zip(new)
            .any(|(old, new)| old.0 != new.0 || !is_alike(&old.1, &new.1))
}
