//! The size of the kubelet's request for a probe. By that the hook tells a probe from a client, which
//! may come from the same address.

use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;

use super::json::NumberOrName;
use super::lifecycle::HttpGet;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Probe<'a> {
    http_get: Option<HttpGet<'a>>,
}

/// `None` unless the probe is plain HTTP to the pod. `named` finds a port of its container.
pub(super) fn request_bytes(
    probe: &str,
    ip: IpAddr,
    named: impl FnOnce(&str) -> Option<u16>,
) -> Option<usize> {
    let get = serde_json::from_str::<Probe>(probe).ok()?.http_get?;
    if !get.host.is_empty() || !matches!(&*get.scheme, "" | "HTTP") {
        return None;
    }
    let port = match get.port.as_ref()? {
        NumberOrName::Number(number) => u16::try_from(*number).ok()?,
        NumberOrName::Name(name) => named(name)?,
    };
    let host = SocketAddr::new(ip, port).to_string();
    let usual = [
        ("Host", &*host),
        ("User-Agent", "kube-probe/1.xx"),
        ("Accept", "*/*"),
        ("Connection", "close"),
    ];
    let own = get.http_headers.iter().map(|it| (&*it.name, &*it.value));
    let is_kept = |usual: &(&str, _)| !own.clone().any(|own| own.0.eq_ignore_ascii_case(usual.0));
    let headers = usual.into_iter().filter(is_kept).chain(own.clone());
    let headers = headers.filter(|(_, value)| !value.is_empty());
    let path = get.path.strip_prefix('/').unwrap_or(&get.path);
    let lines = headers.map(|(name, value)| format!("{name}: {value}\r\n").len());
    Some(format!("GET /{path} HTTP/1.1\r\n\r\n").len() + lines.sum::<usize>())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn it_is_that_of_the_kubelets_request() {
        let size = |get: Value| {
            let probe = json!({"httpGet": get}).to_string();
            request_bytes(&probe, [10, 0, 0, 7].into(), |_| Some(8080))
        };
        let plain = "GET /ready HTTP/1.1\r\nHost: 10.0.0.7:8080\r\nUser-Agent: kube-probe/1.34\r\nAccept: */*\r\nConnection: close\r\n\r\n";
        assert_eq!(
            size(json!({"path": "ready", "port": "http"})),
            Some(plain.len())
        );

        let own = "GET / HTTP/1.1\r\nHost: shop\r\nUser-Agent: kube-probe/1.34\r\nX-A: b\r\nConnection: close\r\n\r\n";
        let headers = [("host", "shop"), ("Accept", ""), ("X-A", "b")];
        let headers = headers.map(|(name, value)| json!({"name": name, "value": value}));
        assert_eq!(
            size(json!({"port": 80, "httpHeaders": headers})),
            Some(own.len())
        );
        assert_eq!(size(json!({"port": 443, "scheme": "HTTPS"})), None);
    }
}
