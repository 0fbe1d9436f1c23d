//! The `readygate.io/` annotations of a Service or Namespace, as they were written.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::app::model::drain::setting::DrainSetting;
use crate::app::model::duration;
use crate::app::model::key::Name;
use crate::app::model::names::{self, PREFIX};

/// How many problems of one object are kept and reported.
pub(crate) const MAX_PROBLEMS: usize = 10;
/// How many distinct pools a Service may have.
const MAX_POOLS: usize = 100;
/// How many pairs of a port and a pool.
pub(crate) const MAX_ROUTES: usize = 256;
/// Longer than any kind's name for a pool, and any object's name. Longer text is cut, and stays wrong.
const LONGEST_NAME: usize = 600;
/// The longest `probe-path` or `probe-ports`.
const LONGEST_PROBE: usize = 1024;

/// Who judges a Service's pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    None,
    Probe,
    Balancer(Name),
}

/// The `pool` annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pools {
    Bare(Name),
    /// Pairs of a Service port's name or number, and a pool.
    ByPort(Vec<(String, Name)>),
}

/// What carries the annotations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Service,
    Namespace,
}

/// `None` is a key that is absent, or a bad value that falls back to its default. A bad pool,
/// path or port is kept as its problem instead: judging pods by a guess could open a gate too early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub balancer: Option<Choice>,
    pub pool: Option<Result<Pools, String>>,
    pub settle: Option<Duration>,
    /// The inner `None` is `never`.
    pub timeout: Option<Option<Duration>>,
    pub drain: Option<DrainSetting>,
    pub node_settle: Option<Duration>,
    pub probe_path: Option<Result<Name, String>>,
    /// Names or numbers of Service ports.
    pub probe_ports: Option<Result<Vec<Name>, String>>,
    pub targets_of: Option<Name>,
    pub kueue_groups: bool,
    /// A sentence for each bad value or unknown key, up to ten.
    pub problems: Vec<String>,
}

/// Names the key, the value and what is accepted.
pub fn problem(key: &str, value: &str, what: &str) -> String {
    format!(
        "{}={:?}: {what}",
        names::one_line(key, 100),
        names::one_line(value, 120)
    )
}

impl Annotations {
    pub fn parse<'a>(scope: Scope, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut parsed = Self::default();
        for (key, value) in pairs {
            if let Some(setting) = key.strip_prefix(PREFIX) {
                if let Err(problem) = parsed.set(scope, setting, value) {
                    parsed.complain(|| problem);
                }
            } else if let Some(meant) = misspelt(key) {
                parsed.complain(|| problem(key, value, &format!("unknown key; expected {meant}")));
            }
        }
        parsed
    }

    pub(crate) fn complain(&mut self, problem: impl FnOnce() -> String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem());
        }
    }

    fn set(&mut self, scope: Scope, setting: &str, written: &str) -> Result<(), String> {
        let value = written.trim();
        let word = value.to_ascii_lowercase();
        let complain = |what: &str| problem(&format!("{PREFIX}{setting}"), written, what);
        let expected = |what: &str| complain(&format!("expected {what}"));
        let no_span =
            |or: &str| expected(&format!("{}{or}; the default applies", duration::ACCEPTED));
        let span = |or: &str| duration::parse(value).ok_or_else(|| no_span(or));
        match (setting, scope) {
            ("balancer", _) => {
                self.balancer = Some(match word.as_str() {
                    "" => return Err(expected("a Balancer's name, probe or none")),
                    "none" => Choice::None,
                    "probe" => Choice::Probe,
                    name => Choice::Balancer(cut(name)),
                });
            }
            ("settle", _) => self.settle = Some(span("")?),
            ("node-settle", _) => self.node_settle = Some(span("")?),
            ("timeout", _) if word == "never" => self.timeout = Some(None),
            ("timeout", _) => self.timeout = Some(Some(span(", or never")?)),
            ("drain", _) => {
                let or = ", auto, a rising range such as 5s..10m, or none";
                self.drain = Some(DrainSetting::parse(value).ok_or_else(|| no_span(or))?);
            }
            ("probe-path", _) => {
                let path =
                    parse_path(value).ok_or_else(|| expected("an HTTP path, such as /healthz"));
                self.probe_path.insert(path).clone()?;
            }
            ("probe-ports", Scope::Service) => {
                let ports = parse_ports(value).ok_or_else(|| {
                    expected("names or numbers of Service ports, such as http,9090")
                });
                self.probe_ports.insert(ports).clone()?;
            }
            ("pool", Scope::Service) => {
                let pools = match parse_pools(value) {
                    None => Err(expected("POOL, or PORT=POOL,PORT=POOL")),
                    Some(Pools::ByPort(pairs)) => {
                        match check_size(pairs.iter().map(|pair| &*pair.1)) {
                            Ok(()) => Ok(Pools::ByPort(pairs)),
                            Err(why) => Err(complain(&why)),
                        }
                    }
                    Some(bare) => Ok(bare),
                };
                self.pool.insert(pools).clone()?;
            }
            ("targets-of", Scope::Service) if names::is_object_name(&word) => {
                self.targets_of = Some(word.into());
            }
            ("targets-of", Scope::Service) => {
                return Err(expected("the name of a Service in this namespace"));
            }
            ("kueue-groups", Scope::Namespace) => match word.as_str() {
                "enabled" => self.kueue_groups = true,
                "disabled" => {}
                _ => return Err(expected("enabled or disabled")),
            },
            ("inject", _) => {
                return Err(complain(
                    "this is a label for a Namespace or pod, not an annotation",
                ));
            }
            (_, Scope::Service) => {
                return Err(complain(
                    "unknown key; a Service takes balancer, pool, settle, timeout, drain, node-settle, probe-path, probe-ports and targets-of",
                ));
            }
            (_, Scope::Namespace) => {
                return Err(complain(
                    "unknown key; a Namespace takes balancer, settle, timeout, drain, node-settle, probe-path and kueue-groups",
                ));
            }
        }
        Ok(())
    }
}

/// Takes the pool of each of a Service's routes. The error says which limit they pass.
pub(crate) fn check_size<'a>(pools: impl ExactSizeIterator<Item = &'a str>) -> Result<(), String> {
    let (routes, distinct) = (pools.len(), pools.collect::<BTreeSet<_>>().len());
    if distinct > MAX_POOLS {
        Err(format!(
            "{distinct} distinct pools; expected at most {MAX_POOLS}"
        ))
    } else if routes > MAX_ROUTES {
        Err(format!(
            "{routes} pairs of a port and a pool; expected at most {MAX_ROUTES}"
        ))
    } else {
        Ok(())
    }
}

/// The key that traffic depends on which `key` is a slip of the keyboard away from. With its prefix
/// misspelt it would look like somebody else's, and its Service like one that has opted out.
fn misspelt(key: &str) -> Option<&'static str> {
    const SLIPS: usize = 3;
    let vital = [
        "readygate.io/balancer",
        "readygate.io/pool",
        "readygate.io/targets-of",
    ];
    let near = |meant: &&str| {
        key.len().abs_diff(meant.len()) <= SLIPS
            && strsim::osa_distance(&key.to_ascii_lowercase(), meant) <= SLIPS
    };
    vital.into_iter().find(near)
}

fn cut(text: &str) -> Name {
    text[..text.floor_char_boundary(LONGEST_NAME)].into()
}

fn parse_path(value: &str) -> Option<Name> {
    let is_url = !value.starts_with('/') && value.contains("://");
    let is_text = value
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'#');
    ((1..=LONGEST_PROBE).contains(&value.len()) && is_text && !is_url)
        .then(|| format!("/{}", value.strip_prefix('/').unwrap_or(value)).into())
}

fn parse_ports(value: &str) -> Option<Vec<Name>> {
    let ports = value.split(',').map(str::trim);
    let ports = Vec::from_iter(ports.filter(|port| !port.is_empty())).join(",");
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-,".contains(&byte);
    ((1..=LONGEST_PROBE).contains(&ports.len()) && ports.bytes().all(is_plain))
        .then(|| Vec::from_iter(ports.to_ascii_lowercase().split(',').map(Name::from)))
}

fn parse_pools(value: &str) -> Option<Pools> {
    let mut seen = BTreeSet::new();
    let items: Vec<&str> = value
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty() && (!item.contains('=') || seen.insert(*item)))
        .collect();
    match items[..] {
        [] => None,
        [pool] if !pool.contains('=') => Some(Pools::Bare(cut(pool))),
        _ => {
            let pair = |item: &&str| {
                let (port, pool) = item.split_once('=')?;
                let (port, pool) = (port.trim(), pool.trim());
                (!port.is_empty() && !pool.is_empty())
                    .then(|| (cut(port).to_ascii_lowercase(), cut(pool)))
            };
            items
                .iter()
                .map(pair)
                .collect::<Option<_>>()
                .map(Pools::ByPort)
        }
    }
}
