//! The command line: one file a command, and what they share.

mod check;
mod completions;
mod explain;
mod kubeconfig;
mod live;
mod manifests;
mod output;
mod policy;
mod protect;
mod proxy;
#[cfg(test)]
mod reference;
mod release;
mod serve;
mod status;
mod summary;
mod survey;
mod uninstall;

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, Subcommand};

use crate::app::model::duration;

/// Readiness gates and drain delays that follow the load balancer, so rollouts lose no request.
#[derive(Debug, Parser)]
#[command(name = "readygate", version)]
pub struct Cli {
    #[command(flatten)]
    cluster: kubeconfig::Cluster,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the webhook and the controller
    Serve(serve::Args),
    /// Print the whole install, for kubectl apply -f -
    Manifests(manifests::Args),
    /// Say whether Services are protected, and if not, what to do
    Check(check::Args),
    /// Replace the pods that lack their gate or drain, without losing a request
    Protect(protect::Args),
    /// Show each Service, what holds each pod, and the pods that lack their gate or drain
    Status(status::Args),
    /// Show what the pods of these manifests would get, and why, without a cluster
    Explain(explain::Args),
    /// Open closed gates now, with or without a running controller
    Release(release::Args),
    /// Remove the webhook, stop the controller, open every gate and remove the rest
    Uninstall(uninstall::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
}

impl Cli {
    /// Reads the command line. Through a link named `kubectl-readygate` this is a kubectl plugin,
    /// and its help says `kubectl readygate`.
    pub fn from_args() -> Self {
        let mut words: Vec<_> = std::env::args_os().collect();
        if let Some(program) = words.first_mut()
            && Path::new(program)
                .file_stem()
                .is_some_and(|name| name == "kubectl-readygate")
        {
            *program = "kubectl readygate".into();
        }
        Self::parse_from(words)
    }

    /// Runs the chosen command to its end.
    pub fn run(self) -> anyhow::Result<()> {
        // An error means only that a provider is installed already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        match self.command {
            Command::Serve(args) => block_on(args.run(&self.cluster)),
            Command::Manifests(args) => args.run(),
            Command::Check(args) => block_on(args.run(&self.cluster)),
            Command::Protect(args) => block_on(args.run(&self.cluster)),
            Command::Status(args) => block_on(args.run(&self.cluster)),
            Command::Explain(args) => args.run(),
            Command::Release(args) => block_on(args.run(&self.cluster)),
            Command::Uninstall(args) => block_on(args.run(&self.cluster)),
            Command::Completions(args) => args.run(),
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    // The default, a thread for each core of the node, costs memory and gains nothing here.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(command);
    // A DNS lookup or a file read that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Writes to standard output. A reader that stops early, as `head` does, is no error.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Parses the value of a flag that takes a duration.
fn span(text: &str) -> Result<Duration, String> {
    duration::parse(text).ok_or_else(|| format!("expected {}", duration::ACCEPTED))
}

/// Parses the value of a `--namespace` flag.
fn namespace_name(name: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = (1..=63).contains(&name.len())
        && name.chars().all(allowed)
        && !name.starts_with('-')
        && !name.ends_with('-');
    valid
        .then(|| name.to_owned())
        .ok_or("a namespace is 1 to 63 of a-z, 0-9 and '-', with no '-' at either end")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_do_not_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_bad_value_is_refused_with_what_is_accepted() {
        for (line, wanted) in [
            ("manifests --namespace Shop", "a-z"),
            ("manifests --namespace a/b", "a-z"),
            ("manifests --url http://example.com", "https://HOST:PORT"),
            ("manifests --url example.com:8443", "https://HOST:PORT"),
            ("manifests --url https://u:p@example.com", "no user"),
            ("manifests --url https://example.com?q", "query"),
            (
                "manifests --url https://example.com --image i",
                "cannot be used with",
            ),
            (
                "manifests --url https://example.com --default-drain auto",
                "cannot be used with",
            ),
            ("manifests --default-drain soon", "5s..10m"),
            ("serve --hook-volume csi", "copy or image"),
            ("serve --webhook-addr example.com:1", "IP:PORT"),
            ("serve --admin-addr 70000", "IP:PORT"),
            ("status -A -n shop", "cannot be used with"),
            ("status -o yaml", "text, json"),
            ("release", "--all-namespaces"),
            ("release -A web", "cannot be used with"),
            ("release -n shop deployment/web", "name of a Service"),
            ("protect", "--all-namespaces"),
            ("protect -A web", "cannot be used with"),
            ("uninstall --timeout soon", "such as 15"),
        ] {
            let words = ["readygate"].into_iter().chain(line.split(' '));
            let error = Cli::try_parse_from(words).unwrap_err().to_string();
            assert!(error.contains(wanted), "{line}: {error}");
        }
    }
}
