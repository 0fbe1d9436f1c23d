//! What `probe` asks for, and on which ports.
//!
//! `Annotations` can gain no field without breaking the code that builds one. So its `probe_path` holds
//! both settings, as `PATH#PORT,PORT`, where either part may be absent. A path never has a `#`.

use crate::app::model::key::Name;

pub const PROBE_PORTS: &str = "readygate.io/probe-ports";
const LONGEST_LIST: usize = 1024;

/// Both settings, or the problem with one of them.
type Both = Option<Result<Name, String>>;

/// The ports of a `probe-ports` annotation, joined by commas alone.
pub fn parse_ports(value: &str) -> Option<String> {
    let ports = value.split(',').map(str::trim);
    let ports = Vec::from_iter(ports.filter(|port| !port.is_empty())).join(",");
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-,".contains(&byte);
    ((1..=LONGEST_LIST).contains(&ports.len()) && ports.bytes().all(is_plain))
        .then(|| ports.to_ascii_lowercase())
}

/// `probe-path` alone, or the problem with either setting.
pub fn path(both: &Both) -> Option<Result<Name, String>> {
    match both {
        Some(Ok(text)) if let Some((path, _)) = text.split_once('#') => {
            (!path.is_empty()).then(|| Ok(path.into()))
        }
        other => other.clone(),
    }
}

/// `probe-ports` alone, as [`parse_ports`] gave it.
pub fn ports(both: &Both) -> Option<&str> {
    Some(both.as_ref()?.as_ref().ok()?.split_once('#')?.1)
}

pub fn set_path(both: &mut Both, path: Result<Name, String>) {
    let ports = ports(both).map_or(String::new(), |ports| format!("#{ports}"));
    if !matches!(both, Some(Err(_))) {
        *both = Some(path.map(|path| format!("{path}{ports}").into()));
    }
}

pub fn set_ports(both: &mut Both, ports: Result<String, String>) {
    let path = path(both).unwrap_or(Ok(Name::default()));
    *both = Some(path.and_then(|path| Ok(format!("{path}#{}", ports?).into())));
}
