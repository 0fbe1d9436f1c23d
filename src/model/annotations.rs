//! The `readygate.io/` annotations of a Service or Namespace, as they were written.

use std::time::Duration;

use super::duration;
use super::key::Name;
use super::names::{self, PREFIX};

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

/// `None` is a key that is absent, or a bad value that falls back to its default. A bad pool or
/// path is kept as its problem instead: judging pods by a guess could open a gate too early.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub balancer: Option<Choice>,
    pub pool: Option<Result<Pools, String>>,
    pub settle: Option<Duration>,
    /// The inner `None` is `never`.
    pub timeout: Option<Option<Duration>>,
    /// Zero is `none`.
    pub drain: Option<Duration>,
    pub probe_path: Option<Result<Name, String>>,
    pub targets_of: Option<Name>,
    pub kueue_groups: bool,
    /// A sentence for each bad value or unknown key.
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
            if let Some(setting) = key.strip_prefix(PREFIX)
                && let Err(problem) = parsed.set(scope, setting, value)
            {
                parsed.problems.push(problem);
            }
        }
        parsed
    }

    fn set(&mut self, scope: Scope, setting: &str, written: &str) -> Result<(), String> {
        let value = written.trim();
        let word = value.to_ascii_lowercase();
        let complain = |what: &str| problem(&format!("{PREFIX}{setting}"), written, what);
        let expected = |what: &str| complain(&format!("expected {what}"));
        let span = |or: &str| {
            let accepted = duration::ACCEPTED;
            duration::parse(value)
                .ok_or_else(|| expected(&format!("{accepted}{or}; the default applies")))
        };
        match (setting, scope) {
            ("balancer", _) => {
                self.balancer = Some(match word.as_str() {
                    "" => return Err(expected("a Balancer's name, probe or none")),
                    "none" => Choice::None,
                    "probe" => Choice::Probe,
                    name => Choice::Balancer(name.into()),
                });
            }
            ("settle", _) => self.settle = Some(span("")?),
            ("timeout", _) if word == "never" => self.timeout = Some(None),
            ("timeout", _) => self.timeout = Some(Some(span(", or never")?)),
            ("drain", _) if word == "none" => self.drain = Some(Duration::ZERO),
            ("drain", _) => self.drain = Some(span(", or none")?),
            ("probe-path", _) => {
                let path =
                    parse_path(value).ok_or_else(|| expected("an HTTP path, such as /healthz"));
                self.probe_path.insert(path).clone()?;
            }
            ("pool", Scope::Service) => {
                let pools =
                    parse_pools(value).ok_or_else(|| expected("POOL, or PORT=POOL,PORT=POOL"));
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
                    "unknown key; a Service takes balancer, pool, settle, timeout, drain, probe-path and targets-of",
                ));
            }
            (_, Scope::Namespace) => {
                return Err(complain(
                    "unknown key; a Namespace takes balancer, settle, timeout, drain, probe-path and kueue-groups",
                ));
            }
        }
        Ok(())
    }
}

fn parse_path(value: &str) -> Option<Name> {
    let is_url = !value.starts_with('/') && value.contains("://");
    let is_text = value
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'#');
    ((1..=1024).contains(&value.len()) && is_text && !is_url)
        .then(|| format!("/{}", value.strip_prefix('/').unwrap_or(value)).into())
}

fn parse_pools(value: &str) -> Option<Pools> {
    let items: Vec<&str> = value
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect();
    match items[..] {
        [] => None,
        [pool] if !pool.contains('=') => Some(Pools::Bare(pool.into())),
        _ => {
            let pair = |item: &&str| {
                let (port, pool) = item.split_once('=')?;
                let (port, pool) = (port.trim(), pool.trim());
                (!port.is_empty() && !pool.is_empty())
                    .then(|| (port.to_ascii_lowercase(), pool.into()))
            };
            items
                .iter()
                .map(pair)
                .collect::<Option<_>>()
                .map(Pools::ByPort)
        }
    }
}
