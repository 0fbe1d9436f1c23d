//! Registration records as they are stored: one ConfigMap a pool.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::{Metadata, or_default};
use super::{Resource, Wire};
use crate::app::model::key::{Key, Name};
use crate::app::model::pool::contents::{Contents, Found, Integrity, RegisteredPort};
use crate::app::model::pool::record::{Entry, PoolId, RECORD_PREFIX, Record};
use crate::app::model::service::{Port, PortRef, Protocol};

/// Every record has this label.
pub const LABEL: &str = "readygate.io/record";
const FORMAT: &str = "1";

#[derive(Deserialize)]
struct ConfigMap<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(default, deserialize_with = "or_default")]
    data: BTreeMap<String, String>,
}

/// A port in `registrations`, written as in a Service. A presumed one has the `port` 0.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct StoredPort {
    name: Name,
    port: u16,
    protocol: Protocol,
    target_port: TargetPort,
    #[serde(skip_serializing_if = "Option::is_none")]
    app_protocol: Option<Name>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum TargetPort {
    Number(u16),
    Name(Name),
}

impl ConfigMap<'_> {
    fn field(&self, name: &str) -> Result<&str, String> {
        let value = self.data.get(name).map(String::as_str);
        value.ok_or_else(|| format!("it has no key {name}"))
    }

    fn check_format(&self) -> Result<(), String> {
        match self.field("format")? {
            FORMAT => Ok(()),
            other => Err(format!(
                "its format is {other:?}, and this release reads only {FORMAT}"
            )),
        }
    }

    /// Any number but this release's own. Other text is damage.
    fn has_later_format(&self) -> bool {
        let format = self.field("format").unwrap_or_default().trim();
        format != FORMAT && format.starts_with(|c: char| matches!(c, '1'..='9'))
    }

    fn id(&self) -> Result<PoolId, String> {
        let id = PoolId {
            balancer: self.field("balancer")?.into(),
            pool: self.field("pool")?.into(),
        };
        match id.record_name() {
            name if name == *self.metadata.name => Ok(id),
            name => Err(format!("a record of this pool must be named {name}")),
        }
    }

    /// A key that holds a JSON object by `NAMESPACE/SERVICE`.
    fn by_service<T: DeserializeOwned>(&self, field: &str) -> Result<BTreeMap<Key, T>, String> {
        let values: BTreeMap<String, T> = serde_json::from_str(self.field(field)?)
            .map_err(|error| format!("{field}: {error}"))?;
        let keyed = |(service, value): (String, T)| match service.split_once('/') {
            Some((namespace, name)) => Ok((Key::new(namespace, name), value)),
            None => Err(format!("{field}: {service:?} is not NAMESPACE/SERVICE")),
        };
        values.into_iter().map(keyed).collect()
    }

    fn record(&self) -> Result<Record, String> {
        self.by_service::<BTreeMap<SocketAddr, Entry>>("targets")
            .map(Record::from)
    }

    fn found(&self) -> Found {
        let (format, id, record) = (self.check_format(), self.id(), self.record());
        let problems = [
            format.as_ref().err(),
            id.as_ref().err(),
            record.as_ref().err(),
        ];
        let unreadable = problems.into_iter().flatten().next();
        let unreadable = unreadable.map(|why| format!("ConfigMap {}: {why}", self.metadata.key()));
        let registrations = self.by_service::<Vec<StoredPort>>("registrations");
        let is_labelled = self.metadata.label(LABEL).is_some();
        let integrity = match unreadable {
            _ if self.has_later_format() => Integrity::LaterFormat,
            None if registrations.is_ok() && is_labelled => Integrity::Whole,
            _ => Integrity::Incomplete,
        };
        let record = record.unwrap_or_default();
        let contents = match registrations {
            _ if integrity == Integrity::LaterFormat => Contents::default(),
            Ok(stored) => {
                let ports = |(service, ports): (Key, Vec<_>)| {
                    (
                        service,
                        Vec::from_iter(ports.into_iter().map(RegisteredPort::from)),
                    )
                };
                Contents {
                    record,
                    registrations: stored.into_iter().map(ports).collect(),
                }
            }
            Err(_) => record.into(),
        };
        Found {
            id: id.ok(),
            version: self.metadata.version(),
            contents,
            integrity,
            unreadable,
        }
    }
}

/// The controller goes by a record's name and not its label, so that it can mend the label too.
impl Wire for Found {
    /// `None` for any other ConfigMap.
    type Slim = Option<Arc<Self>>;
    const RESOURCE: Resource = Resource::new("", "v1", "ConfigMap", "configmaps");

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        let map: ConfigMap = serde_json::from_str(json)?;
        Ok(map
            .metadata
            .name
            .starts_with(RECORD_PREFIX)
            .then(|| Arc::new(map.found())))
    }
}

/// The ConfigMap that replaces `version`.
pub(crate) fn encode(
    id: &PoolId,
    contents: &Contents,
    version: Option<u64>,
) -> serde_json::Result<Value> {
    let targets = contents.record.to_maps().into_iter();
    let targets = targets.map(|(service, entries)| (service.to_string(), entries));
    let registrations = contents.registrations.iter().map(|(service, ports)| {
        (
            service.to_string(),
            ports.iter().map(StoredPort::from).collect::<Vec<_>>(),
        )
    });
    Ok(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": id.record_name(), "labels": {LABEL: "pool"}, "resourceVersion": version.map(|version| version.to_string())},
        "data": {
            "format": FORMAT,
            "balancer": id.balancer,
            "pool": id.pool,
            "targets": serde_json::to_string(&targets.collect::<BTreeMap<_, _>>())?,
            "registrations": serde_json::to_string(&registrations.collect::<BTreeMap<_, _>>())?,
        },
    }))
}

impl From<StoredPort> for RegisteredPort {
    fn from(port: StoredPort) -> Self {
        let target = match port.target_port {
            TargetPort::Number(number) if port.port == 0 => return Self::Presumed(number),
            TargetPort::Number(number) => PortRef::Number(number),
            TargetPort::Name(name) => PortRef::Name(name),
        };
        Self::Known(Port {
            name: port.name,
            number: port.port,
            protocol: port.protocol,
            app_protocol: port.app_protocol,
            target,
        })
    }
}

impl From<&RegisteredPort> for StoredPort {
    fn from(port: &RegisteredPort) -> Self {
        let known = match port {
            RegisteredPort::Known(port) => Some(port),
            RegisteredPort::Presumed(_) => None,
        };
        Self {
            name: known.map(|port| port.name.clone()).unwrap_or_default(),
            port: known.map_or(0, |port| port.number),
            protocol: known.map(|port| port.protocol).unwrap_or_default(),
            app_protocol: known.and_then(|port| port.app_protocol.clone()),
            target_port: match port.target() {
                PortRef::Number(number) => TargetPort::Number(number),
                PortRef::Name(name) => TargetPort::Name(name),
            },
        }
    }
}
