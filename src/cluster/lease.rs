//! Leader election on a Lease, which opens and shuts the [`Fence`].
//!
//! Every write carries the resourceVersion that was read. No clock is compared with another
//! machine's: a Lease has lapsed when this process has seen it unchanged for its whole duration.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::api::{Api, Error, resource_of};
use crate::app::fence::Fence;
use crate::app::install::NAME;
use crate::app::model::key::Key;
use crate::app::wire::Resource;

const LEASES: Resource = resource_of::<Lease>();
/// How long the others wait for a silent leader. Well inside the default drain, so that a pod which
/// begins to terminate as the leader dies still leaves its pool before it stops.
const DURATION_SECONDS: u16 = 10;
/// How long a renewal allows writes. The rest of the duration is for those still on their way.
const WRITES_FOR: Duration = Duration::from_secs(7);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// Lets writes that passed the fence land before the next leader makes its own.
const HANDOVER_PAUSE: Duration = Duration::from_millis(200);

/// One replica's part in the election.
pub struct Candidate {
    /// Not behind the fence, which these writes open.
    api: Api,
    key: Key,
    identity: String,
    fence: Fence,
    seen: Option<Sighting>,
    /// When the last write is to be renewed.
    due: Instant,
    leadership: Leadership,
    /// The host of the last holder that let the Lease lapse to this replica.
    silent: watch::Sender<String>,
}

/// Until when the Lease is held by any replica, as far as this one has seen.
#[derive(Clone, Default)]
pub(crate) struct Leadership(Arc<Mutex<Option<Instant>>>);

impl Leadership {
    pub fn is_held(&self) -> bool {
        self.0.lock().is_some_and(|until| Instant::now() < until)
    }

    pub fn set(&self, until: Option<Instant>) {
        *self.0.lock() = until;
    }
}

/// The Lease as it was last read, and since when it has been so.
#[derive(Clone, Debug)]
struct Sighting {
    version: Option<String>,
    spec: LeaseSpec,
    since: Instant,
}

impl Sighting {
    /// What is known after a read. A Lease that vanished still belongs to its last holder, who
    /// may not have noticed.
    fn after(before: Option<Self>, lease: Option<&Lease>, now: Instant) -> Self {
        let version = lease.and_then(ResourceExt::resource_version);
        let spec = match lease {
            Some(lease) => lease.spec.clone(),
            None => before.as_ref().map(|before| before.spec.clone()),
        }
        .unwrap_or_default();
        let since = before
            .filter(|before| before.spec == spec && before.version.is_some() == version.is_some())
            .map_or(now, |before| before.since);
        Self {
            version,
            spec,
            since,
        }
    }

    fn holder(&self) -> Option<&str> {
        self.spec
            .holder_identity
            .as_deref()
            .filter(|holder| !holder.is_empty())
    }

    /// When `identity` may write the Lease, if that is still to come.
    fn taken_until(&self, identity: &str, now: Instant) -> Option<Instant> {
        self.holder().filter(|holder| *holder != identity)?;
        let seconds = self
            .spec
            .lease_duration_seconds
            .and_then(|s| u16::try_from(s).ok());
        let duration = Duration::from_secs(seconds.unwrap_or(DURATION_SECONDS).into());
        Some(self.since + duration).filter(|until| now < *until)
    }

    /// The spec that renews or takes the Lease.
    fn claim(&self, identity: &str, now: Timestamp) -> LeaseSpec {
        let mut spec = self.spec.clone();
        if self.holder() != Some(identity) {
            spec.holder_identity = Some(identity.to_owned());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.lease_duration_seconds = Some(DURATION_SECONDS.into());
        spec.renew_time = Some(MicroTime(now));
        spec
    }
}

impl Candidate {
    /// A candidate named after this host, and unlike any other process on it.
    pub fn new(client: Client, namespace: &str, fence: Fence) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        let unique = RandomState::new().hash_one(std::process::id());
        Self {
            api: Api::new(client, None),
            key: Key::new(namespace, NAME),
            identity: format!("{host}_{unique:016x}"),
            fence,
            seen: None,
            due: Instant::now(),
            leadership: Leadership::default(),
            silent: watch::Sender::default(),
        }
    }

    pub(crate) fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Changes when this replica takes the Lease from a holder that did not free it, and names that one's host.
    pub(crate) fn silent_holders(&self) -> watch::Receiver<String> {
        self.silent.subscribe()
    }

    /// Takes the Lease when it is free and renews it, until dropped.
    pub async fn campaign(&mut self, heartbeat: impl Fn()) {
        let mut changes = self.api.changes(LEASES, &self.key);
        let (mut leading, mut complaint) = (false, None);
        loop {
            heartbeat();
            let retry = || Instant::now() + RETRY_AFTER;
            let (next, trouble) = match timeout(CALL_TIMEOUT, self.round()).await {
                Ok(Ok(next)) => (next, None),
                Ok(Err(error)) => (retry(), (!error.is_conflict()).then(|| error.to_string())),
                Err(_) => (retry(), Some("the API server did not answer".to_owned())),
            };
            if let Some(error) = &trouble
                && trouble != complaint
            {
                warn!(error, "cannot read or write the Lease");
            }
            complaint = trouble;
            let lapses = |seen: &Sighting| seen.taken_until("", Instant::now());
            self.leadership.set(self.seen.as_ref().and_then(lapses));
            if leading != self.fence.check().is_ok() {
                leading = !leading;
                let message = if leading {
                    "took the Lease"
                } else {
                    "lost the Lease"
                };
                info!(identity = self.identity, "{message}");
            }
            let known = self.seen.as_ref().and_then(|seen| seen.version.clone());
            let news =
                async { while changes.next().await.is_some_and(|version| version == known) {} };
            tokio::select! {
                () = sleep_until(next.into()) => {}
                () = news => {}
            }
        }
    }

    /// Reads the Lease and writes it if that is allowed. Returns when to do so again.
    async fn round(&mut self) -> Result<Instant, Error> {
        let lease = self.api.get_whole::<Lease>(&self.key).await?;
        // Taken before the write, so the fence shuts no later than the others think it does.
        let now = Instant::now();
        let seen = Sighting::after(self.seen.take(), lease.as_ref(), now);
        let seen = self.seen.insert(seen);
        if seen.holder() != Some(&self.identity) {
            self.fence.give_up();
        } else if lease.is_some() && now < self.due {
            // A late watch event woke it. Each write would make the event that wakes it again.
            return Ok(self.due);
        }
        if let Some(until) = seen.taken_until(&self.identity, now) {
            // The watch wakes a follower sooner, unless it is broken.
            return Ok(until.min(now + RENEW_EVERY + RETRY_AFTER));
        }

        let silent = seen.holder().filter(|holder| *holder != self.identity);
        let silent = silent.and_then(|holder| Some(holder.rsplit_once('_')?.0.to_owned()));
        let exists = lease.is_some();
        let mut lease = lease.unwrap_or_default();
        lease.metadata.name = Some(NAME.to_owned());
        lease
            .labels_mut()
            .insert("app.kubernetes.io/name".into(), NAME.into());
        lease.spec = Some(seen.claim(&self.identity, Timestamp::now()));
        let written = if exists {
            self.api.replace(LEASES, &self.key, &lease).await?
        } else {
            self.api.create(LEASES, &self.key.namespace, &lease).await?
        };
        lease.metadata.resource_version = Some(written.version.to_string());
        self.seen = Some(Sighting::after(None, Some(&lease), now));
        self.fence.hold_until(now + WRITES_FOR);
        if let Some(host) = silent {
            self.silent.send_replace(host);
        }
        self.due = now + RENEW_EVERY;
        Ok(self.due)
    }

    /// Stops writing, then frees the Lease so that another replica need not wait it out.
    pub async fn resign(mut self) {
        self.step_down().await;
    }

    /// As [`resign`](Self::resign), for a replica that may campaign again.
    pub(crate) async fn step_down(&mut self) {
        self.due = Instant::now();
        let was_leading = self.fence.check().is_ok();
        self.fence.give_up();
        if was_leading {
            sleep(HANDOVER_PAUSE).await;
        }
        match timeout(CALL_TIMEOUT, self.release()).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(%error, "cannot release the Lease; it will lapse"),
            Err(_) => warn!("the API server did not answer; the Lease will lapse"),
        }
    }

    async fn release(&self) -> Result<(), Error> {
        while let Some(mut lease) = self.api.get_whole::<Lease>(&self.key).await? {
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() != Some(&self.identity) {
                break;
            }
            match self.api.replace(LEASES, &self.key, &lease).await {
                // The last renewal was still on its way.
                Err(error) if error.is_conflict() => {}
                result => return result.map(|_| info!("released the Lease")),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(n: u64) -> Duration {
        Duration::from_secs(n)
    }

    fn lease(holder: &str, renewed: i64) -> Lease {
        let mut lease = Lease::default();
        lease.metadata.resource_version = Some(renewed.to_string());
        let nothing = Sighting::after(None, None, Instant::now());
        lease.spec = Some(nothing.claim(holder, Timestamp::from_second(renewed).unwrap()));
        lease
    }

    #[test]
    fn a_lease_lapses_by_our_clock_whatever_time_it_carries() {
        let start = Instant::now();
        let first = Sighting::after(None, Some(&lease("other", 0)), start);
        let same = Sighting::after(Some(first), Some(&lease("other", 0)), start + seconds(9));
        assert_eq!(
            same.taken_until("me", start + seconds(9)),
            Some(start + seconds(10))
        );
        assert_eq!(same.taken_until("me", start + seconds(10)), None);

        let renewed = Sighting::after(Some(same), Some(&lease("other", 1)), start + seconds(10));
        assert_eq!(
            renewed.taken_until("me", start + seconds(10)),
            Some(start + seconds(20))
        );
    }

    #[test]
    fn a_lease_that_is_absent_released_or_ours_is_free_at_once() {
        let now = Instant::now();
        for lease in [None, Some(lease("", 0)), Some(lease("me", 0))] {
            assert_eq!(
                Sighting::after(None, lease.as_ref(), now).taken_until("me", now),
                None
            );
        }
    }

    #[test]
    fn a_deleted_lease_still_belongs_to_its_holder() {
        let start = Instant::now();
        let held = Sighting::after(None, Some(&lease("leader", 0)), start);
        let later = start + seconds(2);
        let gone = Sighting::after(Some(held), None, later);
        assert_eq!(
            gone.taken_until("follower", later),
            Some(later + seconds(10))
        );
        assert_eq!(gone.taken_until("leader", later), None);
    }

    #[test]
    fn only_a_change_of_holder_is_a_transition() {
        let held = Sighting::after(None, Some(&lease("a", 0)), Instant::now());
        let now = Timestamp::from_second(9).unwrap();
        assert_eq!(held.claim("a", now).lease_transitions, Some(0));
        assert_eq!(held.claim("b", now).lease_transitions, Some(1));
    }
}
