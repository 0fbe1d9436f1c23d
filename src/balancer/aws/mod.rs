//! AWS target groups, by ARN or by name.

mod elb;
mod error;
mod guard;
mod health;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::elb::Elb;
use self::error::AwsError;
use self::health::Target;
use self::writes::{Batch, RecentWrites};
use super::fair::Caller;
use super::{Answer, Call, Instance, Order, Pool};
use crate::app::api::balancer::AwsSpec;
use crate::app::fence::Fence;
use crate::app::model::key::Name;
use crate::app::model::pool::listing::{Failure, Listing};

/// Enough to find one bad target in a full batch. What remains is done at the next poll.
const WRITES_A_POLL: usize = 20;
/// How long the ARN of a group that nobody reads is remembered.
const ARN_MEMORY: Duration = Duration::from_secs(600);

/// The one instance of an `aws` Balancer. Nothing is loaded or called before its first use.
pub fn connect(spec: &AwsSpec) -> Arc<dyn Instance> {
    Arc::new(Aws {
        elb: Elb::new(spec),
        arns: Mutex::default(),
        recent: Mutex::default(),
    })
}

struct Aws {
    elb: Elb,
    /// By name, with when each was last used.
    arns: Mutex<HashMap<String, (String, Instant)>>,
    /// By ARN.
    recent: Mutex<HashMap<String, RecentWrites>>,
}

#[async_trait]
impl Instance for Aws {
    async fn ping(&self) -> Result<(), Failure> {
        Ok(self.elb.ping().await?)
    }

    async fn read(&self, pool: &Pool) -> Result<Listing, Failure> {
        self.poll(&Call::read(pool)).await.result
    }

    async fn converge(
        &self,
        pool: &Pool,
        order: &Order,
        fence: &Fence,
    ) -> Result<Listing, Failure> {
        self.poll(&Call::converge(pool, order, fence)).await.result
    }

    async fn poll(&self, call: &Call<'_>) -> Answer {
        let result = self.visit(call).await;
        result.map_err(|error| error.about(&call.pool.name)).into()
    }
}

impl Aws {
    async fn visit(&self, call: &Call<'_>) -> Result<Listing, AwsError> {
        let (arn, mut listed) = self.find(&call.pool.name, &call.caller()).await?;
        let now = Instant::now();
        self.recent.lock().retain(|_, recent| recent.prune(now));
        self.arns
            .lock()
            .retain(|_, (_, used)| now < *used + ARN_MEMORY);
        let Some((order, fence)) = call.order else {
            return Ok(RecentWrites::default().listing(&Order::default(), &listed));
        };
        let plan = self.with_recent(&arn, |recent| recent.plan(order, &listed, now));
        self.write(&arn, plan, &mut listed, fence, &call.namespace)
            .await?;
        Ok(self.with_recent(&arn, |recent| recent.listing(order, &listed)))
    }

    /// A pool's ARN and its targets.
    async fn find(&self, pool: &str, caller: &Caller) -> Result<(String, Vec<Target>), AwsError> {
        if pool.starts_with("arn:") {
            return Ok((pool.to_owned(), self.elb.targets(pool, caller).await?));
        }
        let known = self.arns.lock().get_mut(pool).map(|(arn, used)| {
            *used = Instant::now();
            arn.clone()
        });
        if let Some(arn) = known {
            match self.elb.targets(&arn, caller).await {
                // A group that was replaced keeps its name and gets a new ARN.
                Err(AwsError::NoGroup) => drop(self.arns.lock().remove(pool)),
                listed => return Ok((arn, listed?)),
            }
        }
        let arn = self.elb.arn_of(pool, caller).await?;
        self.arns
            .lock()
            .insert(pool.to_owned(), (arn.clone(), Instant::now()));
        let listed = self.elb.targets(&arn, caller).await?;
        Ok((arn, listed))
    }

    /// Sends the batches in order, and narrows a rejected one down to the targets at fault.
    async fn write(
        &self,
        arn: &str,
        mut stack: Vec<Batch>,
        listed: &mut Vec<Target>,
        fence: &Fence,
        namespace: &Name,
    ) -> Result<(), AwsError> {
        stack.reverse();
        let mut outcome = Ok(());
        for _ in 0..WRITES_A_POLL {
            let Some(batch) = stack.pop() else { break };
            self.with_recent(arn, |recent| recent.sending(&batch, Instant::now()));
            match self.elb.write(arn, &batch, fence, namespace).await {
                Ok(()) => self.with_recent(arn, |recent| recent.accepted(&batch, listed)),
                Err(AwsError::Rejected(words)) => {
                    let instead = batch.instead(&words);
                    if instead.is_empty() {
                        tracing::warn!(group = arn, ?batch, words, "AWS refused a target");
                        self.with_recent(arn, |recent| {
                            recent.refused(&batch, &words, Instant::now())
                        });
                    }
                    stack.extend(instead.into_iter().rev());
                }
                Err(error) => {
                    // A policy may allow one of the two actions, and that one is still worth doing.
                    stack.retain(|other| other.change != batch.change);
                    outcome = outcome.and(Err(error));
                }
            }
        }
        outcome
    }

    fn with_recent<T>(&self, arn: &str, with: impl FnOnce(&mut RecentWrites) -> T) -> T {
        with(self.recent.lock().entry(arn.to_owned()).or_default())
    }
}
