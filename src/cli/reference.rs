//! Holds the manual to the code: the generated command reference, and the list of reasons.

use std::path::{Path, PathBuf};
use std::{env, fs};

use clap::CommandFactory;

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

#[test]
fn the_command_reference_is_current() {
    let mut root = super::Cli::command().disable_help_subcommand(true);
    root.build();
    let mut page = "# Command reference\n\n\
        Generated from `--help` by `UPDATE_DOCS=1 cargo test --lib reference`. \
        [Commands](commands.md) says how to use them.\n"
        .to_owned();
    let mut shared = None;
    for command in root.get_subcommands_mut() {
        let help = command.render_help().to_string();
        let (own, cluster) = help.split_once("\nCluster:").unwrap_or((&help, ""));
        let shared = shared.get_or_insert_with(|| {
            page += &format!("\nEach takes `--help`, and:\n\n```text{cluster}```\n");
            cluster.to_owned()
        });
        let lines = if cluster == shared { own } else { &help }.lines();
        let lines = lines.filter(|line| !line.contains("-h, --help"));
        let text = Vec::from_iter(lines.map(str::trim_end)).join("\n");
        let name = command.get_name();
        page += &format!(
            "\n## {name}\n\n```text\n{}\n```\n",
            text.trim_end_matches("Options:").trim_end()
        );
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path("docs/cli.md"), &page).unwrap();
    }
    assert!(
        fs::read_to_string(path("docs/cli.md")).unwrap() == page,
        "docs/cli.md is stale; run UPDATE_DOCS=1 cargo test --lib reference"
    );
}

/// A reason is a string of capitalised words, and the controller and these files write one.
#[test]
fn every_reason_has_its_entry_in_troubleshooting() {
    let page = fs::read_to_string(path("docs/troubleshooting.md")).unwrap();
    let mut reasons = 0;
    let mut files = crate::app::layers::sources("src/controller");
    for file in ["src/model/gate/mod.rs", "src/cluster/groups.rs"] {
        files.insert(file.into(), fs::read_to_string(path(file)).unwrap());
    }
    for (file, code) in files {
        for word in code.split('"').filter(|word| {
            word.starts_with(|c: char| c.is_ascii_uppercase())
                && word.chars().all(|c| c.is_ascii_alphabetic())
                && !["True", "False", "Pod", "Secret"].contains(word)
        }) {
            assert!(page.contains(&format!("`{word}`")), "{word}, of {file:?}");
            reasons += 1;
        }
    }
    assert!(reasons >= 20, "found only {reasons} reasons");
}
