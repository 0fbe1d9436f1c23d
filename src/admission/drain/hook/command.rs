//! The hook's command line, which `hook/src/arguments.rs` reads: the drain, then the container's own hook.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};

use super::spec::Container;
use crate::app::model::drain::hook::Range;
use crate::app::wire::json::NumberOrName;
use crate::app::wire::lifecycle::HttpGet;

/// Of the init container and the volume.
pub const NAME: &str = "readygate-hook";
pub const FOLDER: &str = "/.readygate";
const PROGRAM: &str = "/.readygate/readygate-hook";
const PORTS: &str = "--ports=";
/// How many words come before the container's own hook.
const HEAD: usize = 6;

pub fn head(range: Range, address: SocketAddr, ports: &BTreeMap<u16, bool>) -> [String; HEAD] {
    let ports = Vec::from_iter(ports.iter().map(|(port, opaque)| show(*port, *opaque)));
    [
        PROGRAM.into(),
        "drain".into(),
        format!("--min={}", range.min),
        format!("--max={}", range.max),
        format!("--ask={address}"),
        format!("{PORTS}{}", ports.join(",")),
    ]
}

fn show(port: u16, is_opaque: bool) -> String {
    format!("{port}{}", if is_opaque { "+" } else { "" })
}

/// Whether a container's hook looks at this port, with at least the care that it needs.
pub fn watches(container: &Container<'_>, port: u16, is_opaque: bool) -> bool {
    let word = container.exec().and_then(|words| words.get(HEAD - 1));
    let ports = word.and_then(|word| word.strip_prefix(PORTS));
    let enough = [show(port, is_opaque), show(port, true)];
    (ports.unwrap_or_default().split(',')).any(|one| enough.iter().any(|it| it == one))
}

pub fn is_ours(container: &Container<'_>) -> bool {
    (container.exec()).is_some_and(|words| words.len() >= HEAD && &*words[0] == PROGRAM)
}

/// The words that run the container's own hook, or what kind of hook cannot be run.
pub fn own_hook(container: &Container<'_>) -> Result<Vec<String>, &'static str> {
    let Some(hook) = container.hook() else {
        return Ok(Vec::new());
    };
    match (container.exec(), container.sleep(), &hook.http_get) {
        // The API server would refuse it, and must still be able to.
        _ if !hook.has_one_action() => Err("an invalid one"),
        (Some(words), ..) if !words.is_empty() => {
            let words = words.iter().map(|word| word.to_string());
            Ok(match is_ours(container) {
                true => words.skip(HEAD).collect(),
                false => ["exec".into()].into_iter().chain(words).collect(),
            })
        }
        (_, Some(seconds), _) if u32::try_from(seconds).is_ok() => {
            Ok(vec!["sleep".into(), seconds.to_string()])
        }
        (.., Some(get)) => http_get(get, container)
            .ok_or("an httpGet with HTTPS, a host, or an invalid port, path or header"),
        _ => Err("one of its kind"),
    }
}

/// The words of an own hook that sleeps.
pub fn sleep(seconds: u64) -> Vec<String> {
    match seconds {
        0 => Vec::new(),
        _ => vec!["sleep".into(), seconds.to_string()],
    }
}

/// The seconds of an own hook that does nothing but sleep.
pub fn only_sleep(own: &[String]) -> Option<u64> {
    let is = |path: &str, names: &[&str]| names.contains(&path.rsplit('/').next().unwrap_or(path));
    let mut words = Vec::from_iter(own.iter().map(String::as_str));
    if let ["exec", shell, "-c", script] = words[..]
        && is(shell, &["sh", "bash", "ash", "dash"])
    {
        // A new line would begin another command.
        words = Vec::from_iter(script.trim().split(' ').filter(|word| !word.is_empty()));
    }
    match words[..] {
        ["exec", program, count] | [program, count]
            if is(program, &["sleep"]) && is_path(program) =>
        {
            count.strip_suffix('s').unwrap_or(count).parse().ok()
        }
        _ => None,
    }
}

/// And not a script that merely ends in one, as `./flush;/bin/sleep` does.
fn is_path(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || c == '/')
}

fn http_get(get: &HttpGet<'_>, container: &Container<'_>) -> Option<Vec<String>> {
    let path = format!("/{}", get.path.strip_prefix('/').unwrap_or(&get.path));
    let is_plain = get.host.is_empty()
        && matches!(&*get.scheme, "" | "HTTP")
        && path.is_ascii()
        && path.parse::<PathAndQuery>().is_ok()
        && get.http_headers.iter().all(|header| {
            header.name.parse::<HeaderName>().is_ok()
                && header.value.is_ascii()
                && header.value.parse::<HeaderValue>().is_ok()
        });
    let port = match get.port.as_ref().filter(|_| is_plain)? {
        NumberOrName::Number(number) => u16::try_from(*number).ok().filter(|port| *port > 0)?,
        NumberOrName::Name(name) => container.tcp_ports().find(|port| port.0 == name)?.1,
    };
    let headers = get.http_headers.iter();
    let headers = headers.map(|header| format!("{}:{}", &*header.name, &*header.value));
    let words = ["get".into(), port.to_string(), path];
    Some(words.into_iter().chain(headers).collect())
}
