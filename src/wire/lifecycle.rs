//! A container's `preStop` hook.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{NumberOrName, Text, or_default};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(crate) struct Lifecycle<'a> {
    /// Boxed, because most containers have none.
    pub pre_stop: Option<Box<Handler<'a>>>,
}

/// A valid one sets exactly one field.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(crate) struct Handler<'a> {
    exec: Option<Exec<'a>>,
    sleep: Option<Sleep>,
    pub http_get: Option<HttpGet<'a>>,
    tcp_socket: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Exec<'a> {
    command: Option<Vec<Text<'a>>>,
}

#[derive(Deserialize)]
struct Sleep {
    seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub(crate) struct HttpGet<'a> {
    pub host: Text<'a>,
    pub scheme: Text<'a>,
    pub path: Text<'a>,
    pub port: Option<NumberOrName>,
    #[serde(deserialize_with = "or_default")]
    pub http_headers: Vec<Header<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(crate) struct Header<'a> {
    pub name: Text<'a>,
    pub value: Text<'a>,
}

impl<'a> Handler<'a> {
    /// The command of an `exec`.
    pub fn command(&self) -> Option<&[Text<'a>]> {
        self.exec.as_ref()?.command.as_deref()
    }

    /// The seconds of a `sleep`.
    pub fn sleep(&self) -> Option<i64> {
        self.sleep.as_ref()?.seconds
    }

    pub fn has_one_action(&self) -> bool {
        let actions = [
            self.exec.is_some(),
            self.sleep.is_some(),
            self.http_get.is_some(),
            self.tcp_socket.is_some(),
        ];
        actions.into_iter().filter(|is_set| *is_set).count() == 1
    }
}
