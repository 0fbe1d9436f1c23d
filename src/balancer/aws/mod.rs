//! AWS target groups, by ARN or by name.

mod api;
mod fault;
mod guard;
mod health;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::api::Api;
use self::fault::Fault;
use self::health::Target;
use self::plan::{Batch, Notes};
use super::cloud::pace::Lane;
use super::{Instance, Order, Pool};
use crate::api::balancer::AwsSpec;
use crate::fence::Fence;
use crate::model::listing::{Failure, Listing};

/// Enough to find one bad target in a full batch. What remains is done at the next poll.
const WRITES_A_POLL: usize = 20;

/// The one instance of an `aws` Balancer. Nothing is loaded or called before its first use.
pub fn connect(spec: &AwsSpec) -> Arc<dyn Instance> {
    Arc::new(Aws {
        api: Api::new(spec),
        arns: Mutex::default(),
        notes: Mutex::default(),
        removed: Mutex::default(),
    })
}

struct Aws {
    api: Api,
    /// By name.
    arns: Mutex<HashMap<String, String>>,
    /// By ARN.
    notes: Mutex<HashMap<String, Notes>>,
    /// The removals in each pool's last order that was carried out.
    removed: Mutex<HashMap<String, BTreeSet<SocketAddr>>>,
}

#[async_trait]
impl Instance for Aws {
    async fn ping(&self) -> Result<(), Failure> {
        Ok(self.api.ping().await?)
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        let found = self.find(&pool.name, Lane::Read).await;
        let (_, listed) = found.map_err(|fault| fault.about(&pool.name))?;
        Ok(Notes::default().listing(&Order::default(), &listed))
    }

    async fn converge(
        &self,
        pool: &Pool,
        order: &Order,
        fence: &Fence,
    ) -> Result<Listing, Failure> {
        let about = |fault: Fault| fault.about(&pool.name);
        // The read that a new removal rests on races the pod's drain, as the removal itself does.
        let is_routine = order.leave.is_subset(
            self.removed
                .lock()
                .get(&pool.name)
                .unwrap_or(&BTreeSet::new()),
        );
        let lane = if is_routine { Lane::Read } else { Lane::Write };
        let (arn, mut listed) = self.find(&pool.name, lane).await.map_err(about)?;
        let now = Instant::now();
        self.notes.lock().retain(|_, notes| notes.prune(now));
        let plan = self.note(&arn, |notes| notes.plan(order, &listed, now));
        let written = self.write(&arn, plan, &mut listed, fence).await;
        written.map_err(about)?;
        self.removed
            .lock()
            .insert(pool.name.clone(), order.leave.clone());
        Ok(self.note(&arn, |notes| notes.listing(order, &listed)))
    }
}

impl Aws {
    /// A pool's ARN and its targets.
    async fn find(&self, pool: &str, lane: Lane) -> Result<(String, Vec<Target>), Fault> {
        if pool.starts_with("arn:") {
            return Ok((pool.to_owned(), self.api.targets(pool, lane).await?));
        }
        let known = self.arns.lock().get(pool).cloned();
        if let Some(arn) = known {
            match self.api.targets(&arn, lane).await {
                // A group that was replaced keeps its name and gets a new ARN.
                Err(Fault::NoGroup) => drop(self.arns.lock().remove(pool)),
                listed => return Ok((arn, listed?)),
            }
        }
        let arn = self.api.arn_of(pool, lane).await?;
        self.arns.lock().insert(pool.to_owned(), arn.clone());
        let listed = self.api.targets(&arn, lane).await?;
        Ok((arn, listed))
    }

    /// Sends the batches in order, and narrows a rejected one down to the targets at fault.
    async fn write(
        &self,
        arn: &str,
        mut stack: Vec<Batch>,
        listed: &mut Vec<Target>,
        fence: &Fence,
    ) -> Result<(), Fault> {
        stack.reverse();
        let mut outcome = Ok(());
        for _ in 0..WRITES_A_POLL {
            let Some(batch) = stack.pop() else { break };
            self.note(arn, |notes| notes.sending(&batch, Instant::now()));
            match self.api.write(arn, &batch, fence).await {
                Ok(()) => self.note(arn, |notes| notes.accepted(&batch, listed)),
                Err(Fault::Rejected(words)) => {
                    let instead = batch.instead(&words);
                    if instead.is_empty() {
                        tracing::warn!(group = arn, ?batch, words, "AWS refused a target");
                        self.note(arn, |notes| notes.refused(&batch, &words, Instant::now()));
                    }
                    stack.extend(instead.into_iter().rev());
                }
                Err(fault) => {
                    // A policy may allow one of the two actions, and that one is still worth doing.
                    stack.retain(|other| other.change != batch.change);
                    outcome = outcome.and(Err(fault));
                }
            }
        }
        outcome
    }

    fn note<T>(&self, arn: &str, with: impl FnOnce(&mut Notes) -> T) -> T {
        with(self.notes.lock().entry(arn.to_owned()).or_default())
    }
}
