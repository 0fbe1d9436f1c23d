//! `readygate explain`.

mod manifest;
mod order;
mod report;
mod source;
mod templates;
#[cfg(test)]
mod tests;
mod text;

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, anyhow, bail, ensure};
use kube::config::Kubeconfig;

use super::output::{Output, count, remark};
use super::policy::Policy;
use manifest::Manifests;
use report::Report;

/// The YAML parser recurses, and a document may be nested as deeply as `source` allows.
const STACK: usize = 64 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// YAML or JSON: a file, a folder, or - for standard input
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,
    /// Read the folders within a folder, too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of objects that name none [default: the context's, or default]
    #[arg(short, long, value_parser = super::namespace_name)]
    namespace: Option<String>,
    /// Exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    output: Output,
    /// The kubeconfig file, of which only the context's namespace is used
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    context: Option<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let work = thread::Builder::new()
            .stack_size(STACK)
            .spawn(move || self.explain())?;
        work.join().map_err(|_| anyhow!("explain failed"))?
    }

    fn explain(&self) -> anyhow::Result<()> {
        let (mut manifests, namespace) = (Manifests::default(), self.namespace()?);
        for path in &self.filename {
            self.read(path, &namespace, &mut manifests)?;
        }
        for skipped in &manifests.skipped {
            remark(&format!("Warning: {skipped}"));
        }
        let report = Report::of(&manifests, &self.policy)?;
        let warnings = report.warning_count();
        if report.workloads.is_empty() && report.services.is_empty() {
            let files: Vec<_> = self.filename.iter().map(|path| name(path)).collect();
            let files = files.join(", ");
            ensure!(
                !manifests.objects.is_empty(),
                "there is no Kubernetes object in {files}"
            );
            remark(&format!("There is no workload and no Service in {files}."));
        }
        self.output.print(&report, text::render)?;
        if self.strict && warnings > 0 {
            bail!("{}, with --strict", count(warnings, "warning"));
        }
        Ok(())
    }

    fn read(&self, path: &Path, namespace: &str, manifests: &mut Manifests) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {}", name(path));
        let mut bytes = Vec::new();
        if path == "-" {
            io::stdin()
                .read_to_end(&mut bytes)
                .with_context(unreadable)?;
        } else if path.is_dir() {
            let entries = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let mut entries = entries.with_context(unreadable)?;
            entries.sort_by_key(fs::DirEntry::file_name);
            for entry in entries {
                // A link to a folder is not followed: it may lead in a circle.
                let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
                let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
                let is_manifest = matches!(extension.to_str(), Some("yaml" | "yml" | "json"));
                if (is_folder && self.recursive) || (is_manifest && !path.is_dir()) {
                    self.read(&path, namespace, manifests)?;
                }
            }
            return Ok(());
        } else {
            bytes = fs::read(path).with_context(unreadable)?;
        }
        manifests.read(&name(path), &bytes, namespace)
    }

    /// Where `kubectl apply` would put an object. Unlike a client, this runs no credential helper.
    fn namespace(&self) -> anyhow::Result<String> {
        if let Some(namespace) = &self.namespace {
            return Ok(namespace.clone());
        }
        let config = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path).map_err(|error| anyhow!("{error}"))?,
            None => Kubeconfig::read().unwrap_or_default(),
        };
        let name = self.context.as_ref().or(config.current_context.as_ref());
        let context = (config.contexts.iter()).find(|context| Some(&context.name) == name);
        if let (Some(name), None) = (&self.context, context) {
            bail!("the kubeconfig has no context {name}");
        }
        let namespace = context.and_then(|named| named.context.as_ref()?.namespace.clone());
        Ok((namespace.filter(|name| !name.is_empty())).unwrap_or("default".into()))
    }
}

fn name(path: &Path) -> String {
    if path == "-" {
        "<stdin>".into()
    } else {
        path.display().to_string()
    }
}
