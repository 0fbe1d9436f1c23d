//! The instances of one Balancer, kept in step with DNS and with its Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use url::Url;

use super::call::{DEADLINE, cause};
use super::envoy::Envoy;
use super::haproxy::Haproxy;
use super::http::{self, Adapter};
use super::traefik::Traefik;
use super::web::{self, Secret, Web};
use super::{Instance, Order, Pool};
use crate::api::balancer::{BalancerSpec, Kind};
use crate::fence::Fence;
use crate::model::listing::{Failure, Listing};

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

/// One address or URL of the spec.
struct Entry {
    label: String,
    target: Target,
    /// The name after `dns+`.
    name: Option<String>,
    /// The last answer for `name`, or why there has never been one.
    addresses: Result<BTreeSet<IpAddr>, String>,
    /// By address. An entry that is one instance has the key `None`.
    members: BTreeMap<Option<IpAddr>, Member>,
}

enum Target {
    /// The same instance, whatever DNS and the Secret say.
    Fixed(Arc<dyn Instance>),
    Haproxy(Haproxy),
    Envoy(Url),
    Traefik(Url),
    Http(Url, String),
}

impl Fleet {
    pub fn new(spec: BalancerSpec) -> Self {
        let mut entries = match spec.kind() {
            Some(Kind::Haproxy(haproxy)) => listed(&haproxy.addresses, |text| {
                Haproxy::new(text, haproxy, spec.mode).map(Target::Haproxy)
            }),
            Some(Kind::Envoy(envoy)) => {
                listed(&envoy.urls, |text| web::parse_url(text).map(Target::Envoy))
            }
            Some(Kind::Traefik(traefik)) => listed(&traefik.urls, |text| {
                web::parse_url(text).map(Target::Traefik)
            }),
            Some(Kind::Http(adapter)) => listed(&adapter.urls, |text| {
                http::check_template(text).map(|url| Target::Http(url, text.into()))
            }),
            Some(Kind::Aws(aws)) => vec![fixed(&aws.region, super::aws::connect(aws))],
            Some(Kind::Gcp(gcp)) => vec![fixed(&gcp.project, super::gcp::connect(gcp))],
            None => vec![fixed("spec", broken("exactly one kind must be set"))],
        };
        if entries.is_empty() {
            entries.push(fixed("spec", broken("no instance is listed")));
        }
        let urls = [&spec.envoy, &spec.traefik, &spec.http];
        let secret = urls
            .into_iter()
            .flatten()
            .find_map(|urls| urls.secret_ref.as_ref());
        Self {
            entries,
            secret_name: secret.map(|secret| secret.name.clone()),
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
            let name = entry.name.as_deref()?;
            Some(look_up(name).await)
        });
        let answers = join_all(lookups).await;
        self.update(answers, secret)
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
    /// Whether the answer changes anything. An outage of DNS must not look like one of the balancer.
    fn learn(&mut self, answer: Result<BTreeSet<IpAddr>, String>) -> bool {
        let news = answer != self.addresses && (answer.is_ok() || self.addresses.is_err());
        if news {
            self.addresses = answer;
        }
        news
    }

    fn fill(&mut self, secret: &Result<Secret, String>) {
        let keys = match (&self.name, &self.addresses) {
            (Some(_), Ok(addresses)) => addresses.iter().copied().map(Some).collect(),
            _ => vec![None],
        };
        let mut old = std::mem::take(&mut self.members);
        for key in keys {
            let member = old.remove(&key).unwrap_or_else(|| Member {
                label: match key {
                    Some(address) => format!("{} ({address})", self.label),
                    None => self.label.clone(),
                },
                instance: self.connect(key, secret).unwrap_or_else(broken),
            });
            self.members.insert(key, member);
        }
    }

    fn connect(
        &self,
        pinned: Option<IpAddr>,
        secret: &Result<Secret, String>,
    ) -> Result<Arc<dyn Instance>, String> {
        self.addresses.as_ref()?;
        let web = |url| Web::new(url, pinned, secret.as_ref()?);
        Ok(match &self.target {
            Target::Fixed(instance) => instance.clone(),
            Target::Haproxy(haproxy) => {
                let mut haproxy = haproxy.clone();
                if let Some(address) = pinned {
                    haproxy.host = address.to_string();
                }
                Arc::new(haproxy)
            }
            Target::Envoy(url) => Arc::new(Envoy {
                web: web(url)?,
                base: url.clone(),
            }),
            Target::Traefik(url) => Arc::new(Traefik {
                web: web(url)?,
                base: url.clone(),
            }),
            Target::Http(url, template) => Arc::new(Adapter {
                web: web(url)?,
                template: template.clone(),
            }),
        })
    }
}

impl Target {
    /// The name that `dns+` looks up. An IP address in a URL needs no lookup.
    fn host(&self) -> Option<&str> {
        match self {
            Self::Fixed(_) => None,
            Self::Haproxy(haproxy) => Some(&haproxy.host),
            Self::Envoy(url) | Self::Traefik(url) | Self::Http(url, _) => url.domain(),
        }
    }
}

/// An entry that is one ready-made instance.
fn fixed(label: impl Into<String>, instance: Arc<dyn Instance>) -> Entry {
    entry(label.into(), Target::Fixed(instance), false)
}

fn entry(label: String, target: Target, look_up: bool) -> Entry {
    let name = target.host().filter(|_| look_up).map(String::from);
    Entry {
        addresses: match &name {
            Some(name) => Err(format!("{name} has not been looked up")),
            None => Ok(BTreeSet::new()),
        },
        label,
        target,
        name,
        members: BTreeMap::new(),
    }
}

/// The entries of `addresses` or `urls`. A repeated one must not count twice for `minInstances`.
fn listed(texts: &[String], parse: impl Fn(&str) -> Result<Target, String>) -> Vec<Entry> {
    let (mut seen, mut labels) = (BTreeSet::new(), BTreeSet::new());
    let mut entries = Vec::new();
    for (text, position) in texts.iter().map(|text| text.trim()).zip(1..) {
        if !seen.insert(text) {
            continue;
        }
        let name = text.strip_prefix("dns+");
        let (label, target) = match parse(name.unwrap_or(text)) {
            // A query may hold a token.
            Ok(target) => (text.split('?').next().unwrap_or_default().into(), target),
            // In text that does not parse, a password could be anywhere.
            Err(why) => (format!("entry {position}"), Target::Fixed(broken(why))),
        };
        let label = match labels.insert(label.clone()) {
            true => label,
            false => format!("{label} (entry {position})"),
        };
        entries.push(entry(label, target, name.is_some()));
    }
    entries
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

/// An instance whose every call fails with `cause`.
fn broken(cause: impl Into<String>) -> Arc<dyn Instance> {
    Arc::new(Broken(Failure::Unreachable(cause.into())))
}

struct Broken(Failure);

#[async_trait]
impl Instance for Broken {
    async fn ping(&self) -> Result<(), Failure> {
        Err(self.0.clone())
    }

    async fn read(&self, _: &Pool) -> Result<Listing, Failure> {
        Err(self.0.clone())
    }

    async fn converge(&self, _: &Pool, _: &Order, _: &Fence) -> Result<Listing, Failure> {
        Err(self.0.clone())
    }
}
