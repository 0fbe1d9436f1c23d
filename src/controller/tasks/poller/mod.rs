//! The task behind one poll. Each instance is asked at its own pace, so one that hangs holds up no other.

use std::pin::pin;
use std::sync::Arc;

use futures::future::select_all;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use super::instance_poll::{InstancePoll, News, PollContext};
use crate::app::balancer::fleet::Member;
use crate::app::balancer::roster::Roster;
use crate::app::clock;
use crate::app::controller::protocol::Report;
use crate::app::model::key::Name;
use crate::app::model::pool::verdict::Reading;

#[cfg(test)]
mod tests;

pub(super) struct Poller {
    pub context: Arc<PollContext>,
    /// The serial of the first demand.
    pub started: u64,
    /// It is a pool in Register mode, whose removals wait for the instances that DNS has dropped.
    pub registers: bool,
    pub reports: mpsc::Sender<Report>,
}

/// The instances, and what each last said.
#[derive(Default)]
struct Instances {
    present: Vec<Present>,
    departed: Vec<Name>,
}

struct Present {
    member: Member,
    news: BoxStream<'static, News>,
    latest: Option<News>,
}

impl Poller {
    /// `rosters` gives the instances, first and whenever they change.
    pub async fn run(self, mut rosters: BoxStream<'static, Roster>) {
        let mut instances = Instances::default();
        loop {
            self.next_news(&mut instances, &mut rosters).await;
            // The calls go on while the engine is behind, and it gets only the latest answers.
            let mut room = pin!(self.reports.reserve());
            let room = loop {
                tokio::select! {
                    biased;
                    room = &mut room => break room,
                    () = self.next_news(&mut instances, &mut rosters) => {}
                }
            };
            let Ok(room) = room else { return };
            room.send(self.report(&instances));
        }
    }

    /// Waits until `instances` has changed in a way that the engine should hear of.
    async fn next_news(&self, instances: &mut Instances, rosters: &mut BoxStream<'static, Roster>) {
        loop {
            tokio::select! {
                () = instances.next_answer() => return,
                Some(roster) = rosters.next() => {
                    let is_first = instances.present.is_empty();
                    self.follow(instances, roster);
                    if !is_first {
                        return;
                    }
                }
            }
        }
    }

    /// An instance that stays keeps its call under way, its last answer and its last order.
    fn follow(&self, instances: &mut Instances, roster: Roster) {
        let departed = roster.departed().filter(|_| self.registers);
        instances.departed = departed
            .map(|label| format!("{label} (gone from DNS)").into())
            .collect();
        let mut old = std::mem::take(&mut instances.present);
        let present = roster.members.into_iter().map(|member| {
            let is_same = |old: &Present| Arc::ptr_eq(&old.member.instance, &member.instance);
            if let Some(position) = old.iter().position(is_same) {
                return old.swap_remove(position);
            }
            let poll = Box::new(InstancePoll::new(self.context.clone(), member.clone()));
            let news = stream::unfold(poll, |mut poll| async {
                Some((poll.next_news().await, poll))
            });
            Present {
                member,
                news: news.boxed(),
                latest: None,
            }
        });
        instances.present = present.collect();
    }

    fn report(&self, instances: &Instances) -> Report {
        let present = instances.present.iter().map(|one| {
            let reading = one.latest.as_ref().map(|news| news.reading.clone());
            (one.member.label.as_str().into(), reading)
        });
        let departed = (instances.departed.iter()).map(|label| {
            (
                label.clone(),
                Some(Arc::new(Reading::departed(clock::now()))),
            )
        });
        let serial = |one: &Present| one.latest.as_ref().map_or(0, |news| news.serial);
        Report {
            id: self.context.id.clone(),
            started: self.started,
            carried_out: instances
                .present
                .iter()
                .map(serial)
                .min()
                .unwrap_or_default(),
            readings: present.chain(departed).collect(),
        }
    }
}

impl Instances {
    async fn next_answer(&mut self) {
        if self.present.is_empty() {
            return std::future::pending().await;
        }
        let (news, position, _) =
            select_all(self.present.iter_mut().map(|one| one.news.next())).await;
        self.present[position].latest = news;
    }
}
