//! What a kind makes of its spec: where its instances are, and how to get a client for each.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Instance, Order, Pool};
use crate::app::fence::Fence;
use crate::app::model::pool::listing::{Failure, Listing};

/// The data of the Secret that `secretRef` names.
pub type Secret = BTreeMap<String, Vec<u8>>;

/// Makes a client. It is given the address that `dns+` found, and the Secret or why there is none.
pub type Connect = Box<
    dyn Fn(Option<IpAddr>, &Result<Secret, String>) -> Result<Arc<dyn Instance>, String>
        + Send
        + Sync,
>;

/// One address or URL of a spec. With `dns+` it stands for several instances.
pub struct Endpoint {
    /// Unique in its spec, and free of credentials.
    pub label: String,
    /// The name after `dns+`.
    pub dns_name: Option<String>,
    pub connect: Connect,
}

/// All the endpoints of a spec.
pub struct Endpoints {
    /// Never empty.
    pub list: Vec<Endpoint>,
    pub secret_name: Option<String>,
}

impl Endpoints {
    /// One instance, whatever DNS says.
    pub fn single(label: impl Into<String>, instance: Arc<dyn Instance>) -> Self {
        let endpoint = Endpoint {
            label: label.into(),
            dns_name: None,
            connect: always(instance),
        };
        Self {
            list: vec![endpoint],
            secret_name: None,
        }
    }

    /// One for each entry of `addresses` or `urls`. `parse` gives the entry's host name, if it has one.
    pub fn listed(
        texts: &[String],
        parse: impl Fn(&str) -> Result<(Option<String>, Connect), String>,
    ) -> Self {
        let (mut seen, mut labels) = (BTreeSet::new(), BTreeSet::new());
        let mut list = Vec::new();
        for (text, position) in texts.iter().map(|text| text.trim()).zip(1..) {
            // A repeated entry must not count twice for `minInstances`.
            if !seen.insert(text) {
                continue;
            }
            let after_dns = text.strip_prefix("dns+");
            let (label, (host, connect)) = match parse(after_dns.unwrap_or(text)) {
                // A query may hold a token.
                Ok(parsed) => (text.split('?').next().unwrap_or_default().into(), parsed),
                // In text that does not parse, a password could be anywhere.
                Err(why) => (format!("entry {position}"), (None, always(broken(why)))),
            };
            let label = match labels.insert(label.clone()) {
                true => label,
                false => format!("{label} (entry {position})"),
            };
            list.push(Endpoint {
                label,
                dns_name: after_dns.and(host),
                connect,
            });
        }
        if list.is_empty() {
            return Self::single("spec", broken("no instance is listed"));
        }
        Self {
            list,
            secret_name: None,
        }
    }
}

fn always(instance: Arc<dyn Instance>) -> Connect {
    Box::new(move |_, _| Ok(instance.clone()))
}

/// An instance whose every call fails with `cause`.
pub fn broken(cause: impl Into<String>) -> Arc<dyn Instance> {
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
