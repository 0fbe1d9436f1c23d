//! The poller on a paused clock, against an instance that notes its calls.

use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::*;
use crate::app::balancer::{Answer, Call, Instance, Joining, Order, Pool};
use crate::app::controller::protocol::{Demand, PollId, PollSpec};
use crate::app::fixtures::address;
use crate::app::model::pool::listing::{Failure, Listing, State};
use crate::app::model::pool::record::PoolId;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Noting {
    /// Each call's order, and the one that it named as previous.
    calls: Mutex<Vec<(Option<Order>, Option<Order>)>>,
    failure: Mutex<Option<Failure>>,
    words: Mutex<String>,
    /// It answers only an order that removes something.
    hangs: bool,
    /// It watches its pool, and this is the change.
    change: Option<Arc<Notify>>,
}

#[async_trait::async_trait]
impl Instance for Noting {
    async fn ping(&self) -> Result<(), Failure> {
        Ok(())
    }

    async fn read(&self, _: &Pool) -> Result<Listing, Failure> {
        let mut listing = Listing::default();
        listing.add(address(1), State::Unhealthy, self.words.lock().clone());
        self.failure.lock().clone().map_or(Ok(listing), Err)
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        let order = call.order.map(|(order, _)| order);
        self.calls
            .lock()
            .push((order.cloned(), call.previous.cloned()));
        if self.hangs && order.is_none_or(|order| order.leave.is_empty()) {
            return std::future::pending().await;
        }
        Answer {
            result: self.read(call.pool).await,
            changed: self
                .change
                .clone()
                .map(|change| change.notified_owned().boxed()),
        }
    }
}

struct Running {
    instance: Arc<Noting>,
    spec: watch::Sender<PollSpec>,
    rosters: futures::channel::mpsc::UnboundedSender<Roster>,
    reports: mpsc::Receiver<Report>,
}

fn pool() -> PollId {
    PollId::Pool(PoolId {
        balancer: "b".into(),
        pool: "p".into(),
    })
}

fn member(label: &str, instance: &Arc<Noting>) -> Member {
    Member {
        label: label.into(),
        instance: instance.clone(),
    }
}

/// A poll that somebody waits for, every 100 ms, with room for one report.
fn start(id: PollId, instance: Noting) -> Running {
    let demand = Demand {
        serial: 1,
        order: None,
        zones: [].into(),
        interval: Duration::from_millis(100),
        eager: true,
    };
    let (spec, receiver) = watch::channel(PollSpec {
        demand,
        namespace: "shop".into(),
        every_answer: false,
    });
    let (sender, reports) = mpsc::channel(1);
    let (rosters, versions) = futures::channel::mpsc::unbounded();
    let instance = Arc::new(instance);
    rosters
        .unbounded_send(Roster::of(vec![member("a", &instance)]))
        .unwrap();
    let context = Arc::new(PollContext {
        id,
        kind: "test",
        longest_retry: Duration::from_secs(1),
        spec: receiver,
        fence: Default::default(),
        metrics: Arc::default(),
    });
    let poller = Poller {
        context,
        started: 1,
        registers: true,
        reports: sender,
    };
    tokio::spawn(poller.run(versions.boxed()));
    Running {
        instance,
        spec,
        rosters,
        reports,
    }
}

impl Running {
    fn order(&self, order: &Order) {
        self.spec.send_modify(|spec| {
            spec.demand.serial += 1;
            spec.demand.order = Some(Arc::new(order.clone()));
        });
    }

    /// How many calls and reports there are in this time.
    async fn during(&mut self, span: Duration) -> (usize, usize) {
        let (before, mut reports) = (self.instance.calls.lock().len(), 0);
        let count = async {
            while self.reports.recv().await.is_some() {
                reports += 1;
            }
        };
        tokio::time::timeout(span, count).await.unwrap_err();
        (self.instance.calls.lock().len() - before, reports)
    }

    /// The last report of the next second.
    async fn latest(&mut self) -> Report {
        let mut latest = None;
        while let Ok(report) =
            tokio::time::timeout(Duration::from_secs(1), self.reports.recv()).await
        {
            latest = report;
        }
        latest.unwrap()
    }
}

fn joining(joining: Joining) -> Order {
    Order {
        join: [(address(1), joining)].into(),
        ..Order::default()
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_its_turn_makes_way_for_a_removal() {
    let mut poll = start(
        pool(),
        Noting {
            hangs: true,
            ..Noting::default()
        },
    );
    assert_eq!(poll.during(MINUTE).await, (1, 0));
    poll.order(&joining(Joining::New));
    assert_eq!(poll.during(MINUTE).await, (0, 0));
    poll.order(&Order {
        leave: [address(1)].into(),
        ..Order::default()
    });
    assert_eq!(poll.latest().await.carried_out, 3);
}

#[tokio::test(start_paused = true)]
async fn only_news_is_reported_unless_every_answer_is_wanted() {
    let mut poll = start(pool(), Noting::default());
    assert_eq!(poll.during(Duration::from_millis(950)).await, (10, 1));
    poll.spec.send_modify(|spec| spec.every_answer = true);
    assert_eq!(poll.during(Duration::from_secs(1)).await, (10, 10));
}

#[tokio::test(start_paused = true)]
async fn a_watched_pool_is_called_only_for_a_reason() {
    let change = Arc::new(Notify::new());
    let mut poll = start(
        pool(),
        Noting {
            change: Some(change.clone()),
            ..Noting::default()
        },
    );
    assert_eq!(poll.during(MINUTE).await, (1, 1));
    change.notify_one();
    assert_eq!(poll.during(MINUTE).await, (1, 0));
    poll.order(&joining(Joining::New));
    assert_eq!(poll.during(MINUTE).await, (1, 1));
    poll.spec.send_modify(|spec| spec.demand.eager = false);
    assert_eq!(poll.during(MINUTE).await, (1, 0));
    poll.spec.send_modify(|spec| spec.every_answer = true);
    assert_eq!(poll.during(Duration::from_millis(50)).await, (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_failing_port_and_an_unknown_pool_are_asked_less_and_less() {
    let probe = PollId::Probe {
        pod: "uid".into(),
        address: address(1),
        path: None,
    };
    for (id, failure) in [
        (probe, None),
        (pool(), Some(Failure::UnknownPool("no".into()))),
    ] {
        let mut poll = start(
            id,
            Noting {
                failure: failure.into(),
                ..Noting::default()
            },
        );
        assert_eq!(poll.during(Duration::from_millis(450)).await, (5, 1));
        poll.during(MINUTE).await;
        assert_eq!(poll.during(MINUTE).await, (30, 0));

        *poll.instance.failure.lock() = None;
        *poll.instance.words.lock() = "something else".into();
        poll.reports.recv().await;
        assert_eq!(poll.during(Duration::from_millis(450)).await, (4, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn reports_do_not_pile_up_and_calls_go_on_while_the_engine_is_behind() {
    let mut poll = start(pool(), Noting::default());
    for _ in 0..100 {
        poll.order(&joining(Joining::New));
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(poll.instance.calls.lock().len(), 100);
    assert_eq!(poll.reports.recv().await.unwrap().carried_out, 2);
    assert_eq!(poll.reports.recv().await.unwrap().carried_out, 101);
    assert_eq!(poll.during(MINUTE).await.1, 0);
}

#[tokio::test(start_paused = true)]
async fn an_order_is_previous_once_answered_and_outlasts_a_change_of_other_instances() {
    let mut poll = start(pool(), Noting::default());
    let (serving, new) = (joining(Joining::Serving), joining(Joining::New));
    poll.order(&serving);
    poll.latest().await;
    *poll.instance.failure.lock() = Some(Failure::Unreachable("down".into()));
    poll.order(&new);
    let members = vec![member("b", &Arc::default()), member("a", &poll.instance)];
    poll.rosters.unbounded_send(Roster::of(members)).unwrap();
    poll.during(MINUTE).await;

    *poll.instance.failure.lock() = None;
    poll.instance.calls.lock().clear();
    poll.during(MINUTE).await;
    let expected = [
        (Some(new.clone()), Some(serving)),
        (Some(new.clone()), Some(new)),
    ];
    assert_eq!(poll.instance.calls.lock()[..2], expected);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_left_dns_is_reported_as_silent_and_not_called() {
    let mut poll = start(pool(), Noting::default());
    let other = Arc::default();
    let both = Roster::of(vec![member("a", &poll.instance), member("b", &other)]);
    poll.rosters.unbounded_send(both.clone()).unwrap();
    poll.latest().await;

    let without = Roster::of(vec![member("b", &other)]).with_departed("a");
    poll.rosters.unbounded_send(without).unwrap();
    poll.order(&Order {
        leave: [address(1)].into(),
        ..Order::default()
    });
    let report = poll.latest().await;
    let (label, reading) = &report.readings[1];
    assert_eq!((report.carried_out, &**label), (2, "a (gone from DNS)"));
    assert!(!reading.as_ref().unwrap().lacks(address(1)));
    assert_eq!(poll.during(MINUTE).await, (0, 0));

    poll.rosters.unbounded_send(both).unwrap();
    let report = poll.latest().await;
    assert_eq!((report.carried_out, report.readings.len()), (2, 2));
    assert!(report.readings[0].1.as_ref().unwrap().result.is_ok());
}
