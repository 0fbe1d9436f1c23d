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
use crate::app::model::pool::contents::{Contents, Found, Integrity};
use crate::app::model::pool::record::{Entry, PoolId, RECORD_PREFIX, Record, StoredRecord};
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

/// A port in `registrations`, written as in a Service.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct RegisteredPort {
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
            .map(Record)
    }

    fn stored_record(&self) -> Result<StoredRecord, String> {
        self.check_format()?;
        Ok(StoredRecord {
            id: self.id()?,
            record: self.record()?,
            version: self.metadata.version(),
        })
    }

    fn found(&self) -> Found {
        let (id, version) = (self.id().ok(), self.metadata.version());
        if self.has_later_format() {
            return Found {
                id,
                version,
                contents: Contents::default(),
                integrity: Integrity::LaterFormat,
            };
        }
        let (record, registrations) = (
            self.record(),
            self.by_service::<Vec<RegisteredPort>>("registrations"),
        );
        let is_whole = id.is_some()
            && record.is_ok()
            && registrations.is_ok()
            && self.check_format().is_ok()
            && self.metadata.label(LABEL).is_some();
        let record = record.unwrap_or_default();
        let contents = match registrations {
            Ok(stored) => {
                let ports = |(service, ports): (Key, Vec<_>)| {
                    (service, Vec::from_iter(ports.into_iter().map(Port::from)))
                };
                Contents {
                    record,
                    registrations: stored.into_iter().map(ports).collect(),
                }
            }
            Err(_) => record.into(),
        };
        let integrity = if is_whole {
            Integrity::Whole
        } else {
            Integrity::Incomplete
        };
        Found {
            id,
            version,
            contents,
            integrity,
        }
    }
}

/// The labelled records, each whole or not at all, for the commands.
impl Wire for StoredRecord {
    /// A record that this release cannot read is an error of its own, so that it stops no other pool.
    type Slim = Result<Self, String>;
    const RESOURCE: Resource = Resource {
        labels: Some(LABEL),
        ..Found::RESOURCE
    };

    fn decode(json: &str) -> serde_json::Result<Self::Slim> {
        let map: ConfigMap = serde_json::from_str(json)?;
        Ok(map
            .stored_record()
            .map_err(|why| format!("ConfigMap {}: {why}", map.metadata.key())))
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
    let targets = contents
        .record
        .0
        .iter()
        .map(|(service, entries)| (service.to_string(), entries));
    let registrations = contents.registrations.iter().map(|(service, ports)| {
        (
            service.to_string(),
            ports.iter().map(RegisteredPort::from).collect::<Vec<_>>(),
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

impl From<RegisteredPort> for Port {
    fn from(port: RegisteredPort) -> Self {
        Self {
            name: port.name,
            number: port.port,
            protocol: port.protocol,
            app_protocol: port.app_protocol,
            target: match port.target_port {
                TargetPort::Number(number) => PortRef::Number(number),
                TargetPort::Name(name) => PortRef::Name(name),
            },
        }
    }
}

impl From<&Port> for RegisteredPort {
    fn from(port: &Port) -> Self {
        Self {
            name: port.name.clone(),
            port: port.number,
            protocol: port.protocol,
            app_protocol: port.app_protocol.clone(),
            target_port: match port.target.clone() {
                PortRef::Number(number) => TargetPort::Number(number),
                PortRef::Name(name) => TargetPort::Name(name),
            },
        }
    }
}
