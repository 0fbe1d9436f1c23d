//! The instances of one Balancer, kept in step with DNS and with its Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;

use super::Instance;
use super::call::{DEADLINE, cause};
use super::endpoint::{Endpoint, Endpoints, Secret, broken};
use crate::app::api::balancer::BalancerSpec;

/// One instance of a Balancer.
#[derive(Clone)]
pub struct Member {
    /// Unique in its fleet, stable, and free of credentials.
    pub label: String,
    pub instance: Arc<dyn Instance>,
}

/// Turns a Balancer's spec into members.
pub struct Fleet {
    entries: Vec<Entry>,
    secret_name: Option<String>,
    /// What the current members were made with. `None` before the first refresh.
    secret: Option<Result<Secret, String>>,
}

/// One address or URL of the spec, and its members.
struct Entry {
    endpoint: Endpoint,
    /// The last answer for its `dns+` name, or why there has never been one.
    addresses: Result<BTreeSet<IpAddr>, String>,
    /// By address. An entry that is one instance has the key `None`.
    members: BTreeMap<Option<IpAddr>, Member>,
}

impl Fleet {
    pub fn new(spec: BalancerSpec) -> Self {
        let Endpoints { list, secret_name } = super::endpoints(&spec);
        Self {
            entries: list.into_iter().map(Entry::new).collect(),
            secret_name,
            secret: None,
        }
    }

    /// The Secret whose data [`refresh`](Self::refresh) wants.
    pub fn secret_name(&self) -> Option<&str> {
        self.secret_name.as_deref()
    }

    /// Looks up the `dns+` names. Returns the members the first time and whenever they have
    /// changed; those that have not keep their `instance`.
    ///
    /// `secret` is the Secret's data, empty without a `secretRef`, or why it cannot be read. The
    /// list is never empty: an entry that cannot be used is a member whose calls fail with the cause.
    pub async fn refresh(&mut self, secret: Result<Secret, String>) -> Option<Vec<Member>> {
        let lookups = self.entries.iter().map(|entry| async {
            let name = entry.endpoint.dns_name.as_deref()?;
            Some(look_up(name).await)
        });
        let answers = join_all(lookups).await;
        self.update(answers, secret)
    }

    /// The labels of the members that a `dns+` name resolves to now.
    pub(super) fn resolved(&self) -> impl Iterator<Item = &str> {
        let members = self.entries.iter().flat_map(|entry| &entry.members);
        members.filter_map(|(address, member)| address.and(Some(&*member.label)))
    }

    /// Whether a member with this label could come from one of the spec's `dns+` names.
    pub(super) fn could_resolve(&self, label: &str) -> bool {
        let name = label.rsplit_once(" (").map(|(name, _address)| name);
        self.entries
            .iter()
            .any(|entry| name == Some(&entry.endpoint.label))
    }

    /// `answers` has each entry's lookup, if it has a `dns+` name.
    pub(super) fn update(
        &mut self,
        answers: Vec<Option<Result<BTreeSet<IpAddr>, String>>>,
        secret: Result<Secret, String>,
    ) -> Option<Vec<Member>> {
        let new_secret = self.secret.as_ref() != Some(&secret);
        let mut changed = new_secret;
        for (entry, answer) in self.entries.iter_mut().zip(answers) {
            let moved = answer.is_some_and(|answer| entry.learn(answer));
            if new_secret || entry.addresses.is_err() && moved {
                entry.members.clear();
            }
            if new_secret || moved {
                entry.fill(&secret);
                changed = true;
            }
        }
        self.secret = Some(secret);
        let members = self.entries.iter().flat_map(|entry| entry.members.values());
        changed.then(|| members.cloned().collect())
    }
}

impl Entry {
    fn new(endpoint: Endpoint) -> Self {
        Self {
            addresses: match &endpoint.dns_name {
                Some(name) => Err(format!("{name} has not been looked up")),
                None => Ok(BTreeSet::new()),
            },
            endpoint,
            members: BTreeMap::new(),
        }
    }

    /// Whether the answer changes anything. An outage of DNS must not look like one of the balancer.
    fn learn(&mut self, answer: Result<BTreeSet<IpAddr>, String>) -> bool {
        let news = answer != self.addresses && (answer.is_ok() || self.addresses.is_err());
        if news {
            self.addresses = answer;
        }
        news
    }

    fn fill(&mut self, secret: &Result<Secret, String>) {
        let keys = match (&self.endpoint.dns_name, &self.addresses) {
            (Some(_), Ok(addresses)) => addresses.iter().copied().map(Some).collect(),
            _ => vec![None],
        };
        let mut old = std::mem::take(&mut self.members);
        for key in keys {
            let member = old.remove(&key).unwrap_or_else(|| Member {
                label: match key {
                    Some(address) => format!("{} ({address})", self.endpoint.label),
                    None => self.endpoint.label.clone(),
                },
                instance: self.connect(key, secret),
            });
            self.members.insert(key, member);
        }
    }

    fn connect(
        &self,
        pinned: Option<IpAddr>,
        secret: &Result<Secret, String>,
    ) -> Arc<dyn Instance> {
        match &self.addresses {
            Ok(_) => (self.endpoint.connect)(pinned, secret).unwrap_or_else(broken),
            Err(why) => broken(why),
        }
    }
}

async fn look_up(name: &str) -> Result<BTreeSet<IpAddr>, String> {
    let why = match tokio::time::timeout(DEADLINE, tokio::net::lookup_host((name, 0))).await {
        Ok(Ok(found)) => {
            let addresses: BTreeSet<_> = found.map(|address| address.ip()).collect();
            if !addresses.is_empty() {
                return Ok(addresses);
            }
            "it has no address".into()
        }
        Ok(Err(error)) => cause(&error),
        Err(_) => format!("no answer within {DEADLINE:?}"),
    };
    Err(format!("cannot resolve {name}: {why}"))
}
