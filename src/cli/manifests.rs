//! `readygate manifests`.

use clap::builder::NonEmptyStringValueParser;
use url::Url;

use super::policy::Policy;
use crate::app::install::{self, Install};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The container image [default: readygate:<this version>]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The namespace to install into
    #[arg(short, long, default_value = install::NAME, value_parser = super::namespace_name)]
    namespace: String,
    /// Where the API server reaches a readygate outside the cluster; prints no Deployment
    #[arg(long, value_name = "https://HOST:PORT", value_parser = webhook_url, conflicts_with_all = ["image", "default_drain", "hook_volume"])]
    url: Option<Url>,
    #[command(flatten)]
    policy: Policy,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let install = Install {
            namespace: self.namespace,
            image: self.image,
            url: self.url,
        };
        let mut objects = install.objects()?;
        install::add_flags(&mut objects, &self.policy.flags());
        super::print(install::to_yaml(&objects)?)
    }
}

/// Accepts what the API server accepts in a webhook's `clientConfig.url`.
fn webhook_url(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .filter(|url| url.username().is_empty() && url.password().is_none())
        .filter(|url| url.query().is_none() && url.fragment().is_none())
        .ok_or("expected https://HOST:PORT, with no user, query or fragment")
}
