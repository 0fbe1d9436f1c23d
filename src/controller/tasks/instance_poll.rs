//! One instance's part in one poll: when it is called, and which of its answers are news.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::app::balancer::fleet::Member;
use crate::app::balancer::{Answer, Call, Instance, Order, Pool, removes_more};
use crate::app::clock;
use crate::app::controller::protocol::{Demand, PollId, PollSpec};
use crate::app::fence::Fence;
use crate::app::metrics::Metrics;
use crate::app::model::pool::listing::{Failure, Listing};
use crate::app::model::pool::verdict::Reading;

/// A call that has taken this long is given up for a new removal, unless it carries one itself.
const MAKE_WAY_AFTER: Duration = Duration::from_millis(500);
/// The longest pause for a probe or an unknown pool whose answer stays the same.
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// An unknown pool is asked for at least this often, whatever the poll's interval.
const UNKNOWN_POOL_INTERVAL: Duration = Duration::from_secs(4);

/// What all the instances of a poll share.
pub(super) struct PollContext {
    pub id: PollId,
    /// The balancer's kind.
    pub kind: &'static str,
    /// The longest wait before a failed call is tried again.
    pub longest_retry: Duration,
    pub spec: watch::Receiver<PollSpec>,
    pub fence: Fence,
    pub metrics: Arc<Metrics>,
}

/// An answer, and the serial of the demand that it was given under.
pub(super) struct News {
    pub serial: u64,
    pub reading: Arc<Reading>,
}

pub(super) struct InstancePoll {
    context: Arc<PollContext>,
    member: Member,
    spec: watch::Receiver<PollSpec>,
    last: Option<LastCall>,
    /// The last order that the instance answered.
    carried_out: Option<Arc<Order>>,
}

struct LastCall {
    demand: Demand,
    reading: Arc<Reading>,
    ended: Instant,
    /// When the answer last differed from the one before.
    same_since: Instant,
    /// Failed calls in a row.
    failures: u32,
    /// See [`Answer::changed`].
    changed: Option<BoxFuture<'static, ()>>,
}

/// When the next call is due.
enum Due {
    Now,
    At(Instant),
    OnChange,
}

impl InstancePoll {
    pub fn new(context: Arc<PollContext>, member: Member) -> Self {
        Self {
            spec: context.spec.clone(),
            context,
            member,
            last: None,
            carried_out: None,
        }
    }

    /// The next answer that the engine needs to hear of.
    pub async fn next_news(&mut self) -> News {
        loop {
            self.wait_until_due().await;
            let (asked, began) = (clock::now(), Instant::now());
            let Some((demand, answer)) = self.call_unless_overtaken(began).await else {
                continue;
            };
            let (
                serial,
                PollContext {
                    id, kind, metrics, ..
                },
            ) = (demand.serial, &*self.context);
            metrics.balancer_call(kind, outcome(&answer.result), began.elapsed());

            let last = self.last.take();
            let failures = match &answer.result {
                Err(error @ (Failure::Unreachable(_) | Failure::Throttled(_))) => {
                    let before = last.as_ref().map_or(0, |last| last.failures);
                    if before == 0 {
                        tracing::warn!(poll = ?id, instance = self.member.label, %error, "a balancer call failed");
                    }
                    before.saturating_add(1)
                }
                Ok(_) | Err(Failure::UnknownPool(_)) => {
                    self.carried_out.clone_from(&demand.order);
                    0
                }
            };
            let previous = last.as_ref().map(|last| &*last.reading);
            let reading = Arc::new(Reading::new(previous, asked, answer.result));
            let same = last.filter(|last| last.reading.says_the_same_as(&reading));
            let is_news = same
                .as_ref()
                .is_none_or(|same| same.demand.serial != serial);
            let ended = Instant::now();
            self.last = Some(LastCall {
                demand,
                reading: reading.clone(),
                ended,
                same_since: same.map_or(ended, |same| same.same_since),
                failures,
                changed: answer.changed,
            });
            if is_news || self.spec.borrow().every_answer {
                return News { serial, reading };
            }
        }
    }

    async fn wait_until_due(&mut self) {
        let Some(last) = &mut self.last else { return };
        loop {
            let due = last.due(&self.spec.borrow_and_update(), &self.context);
            let has_come = async {
                match (due, &mut last.changed) {
                    (Due::At(time), _) => sleep_until(time).await,
                    (Due::OnChange, Some(changed)) => changed.await,
                    (Due::Now | Due::OnChange, _) => {}
                }
            };
            tokio::select! {
                () = has_come => break,
                Ok(()) = self.spec.changed() => {}
            }
        }
        last.changed = None;
    }

    async fn call_unless_overtaken(&mut self, began: Instant) -> Option<(Demand, Answer)> {
        let spec = self.spec.borrow_and_update().clone();
        let order = spec.demand.order.as_deref();
        let before = self
            .last
            .as_ref()
            .and_then(|last| last.demand.order.as_deref());
        let overtaken = async {
            let is_newer = |new: &PollSpec| removes_more(new.demand.order.as_deref(), order);
            let is_overtaken = self.spec.wait_for(is_newer).await.is_ok();
            Box::pin(sleep_until(began + MAKE_WAY_AFTER)).await;
            is_overtaken
        };
        let answer = tokio::select! {
            answer = self.context.call(&*self.member.instance, &spec, self.carried_out.as_deref()) => answer,
            true = overtaken, if !removes_more(order, before) => return None,
        };
        Some((spec.demand, answer))
    }
}

impl PollContext {
    async fn call(
        &self,
        instance: &dyn Instance,
        spec: &PollSpec,
        previous: Option<&Order>,
    ) -> Answer {
        let name = match &self.id {
            PollId::Ping(_) => return instance.ping().await.map(|()| Listing::default()).into(),
            PollId::Pool(id) => id.pool.to_string(),
            PollId::Probe { .. } => String::new(),
        };
        let demand = &spec.demand;
        let call = Call {
            pool: &Pool {
                name,
                zones: demand.zones.clone(),
            },
            order: demand.order.as_deref().map(|order| (order, &self.fence)),
            previous,
            namespace: spec.namespace.clone(),
            awaited_every: demand.eager.then_some(demand.interval),
        };
        instance.poll(&call).await
    }
}

impl LastCall {
    fn due(&self, spec: &PollSpec, context: &PollContext) -> Due {
        let demand = &spec.demand;
        let doubling = |first: u64| Duration::from_millis(first << self.failures.min(8));
        // An answer that has stood for long is unlikely to change within the next moment.
        let backoff = match spec.every_answer {
            true => demand.interval,
            false => ((self.ended - self.same_since) / 4)
                .min(LONGEST_BACKOFF)
                .max(demand.interval),
        };
        let pace = |demand: &Demand| (demand.eager, demand.interval);
        let is_watched = self.changed.is_some() && pace(demand) == pace(&self.demand);
        let pause = match self.reading.result {
            _ if removes_more(demand.order.as_deref(), self.demand.order.as_deref()) => {
                return Due::Now;
            }
            Err(Failure::Throttled(_)) => jitter(doubling(500).min(Duration::from_secs(20))),
            Err(Failure::Unreachable(_)) => jitter(
                doubling(50)
                    .max(demand.interval / 10)
                    .min(context.longest_retry),
            ),
            _ if self.demand.serial != demand.serial => return Due::Now,
            _ if is_watched && !spec.every_answer => return Due::OnChange,
            // The watch has the old pace, and nobody would notice a reload during a pause.
            _ if self.changed.is_some() && !is_watched => return Due::Now,
            Err(Failure::UnknownPool(_)) => backoff.min(UNKNOWN_POOL_INTERVAL),
            Ok(_) if matches!(context.id, PollId::Probe { .. }) => backoff,
            Ok(_) => demand.interval,
        };
        Due::At(self.ended + pause)
    }
}

/// Between half of `pause` and all of it, so that pools that failed together do not retry together.
fn jitter(pause: Duration) -> Duration {
    pause / 2 + pause / 512 * u32::from(RandomState::new().hash_one(()) as u8)
}

fn outcome(result: &Result<Listing, Failure>) -> &'static str {
    match result {
        Ok(_) => "ok",
        Err(Failure::UnknownPool(_)) => "unknown_pool",
        Err(Failure::Throttled(_)) => "throttled",
        Err(Failure::Unreachable(_)) => "error",
    }
}
