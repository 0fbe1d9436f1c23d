//! Holds the source to the layers that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const MOST_FILES: usize = 20;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Every file below `folder`, as a path from the project's root.
fn files(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root().join(folder)).unwrap() {
        let path = folder.join(entry.unwrap().file_name());
        match root().join(&path).is_dir() {
            true => found.extend(files(&path)),
            false => found.push(path),
        }
    }
    found
}

/// The code below `folder` by module, such as `model::gate`, without its comments and tests.
pub fn sources(folder: &str) -> BTreeMap<String, String> {
    let module = |path: PathBuf| {
        let name = path.strip_prefix("src").unwrap().with_extension("");
        let name = name.to_str().unwrap().trim_end_matches("/mod");
        let text = fs::read_to_string(root().join(&path)).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code = (code.lines()).filter(|line| !line.trim_start().starts_with("//"));
        (
            name.replace('/', "::"),
            code.flat_map(|line| [line, "\n"]).collect(),
        )
    };
    let is_test = |path: &PathBuf| path.with_extension("").iter().any(|step| step == "tests");
    let files = files(Path::new(folder)).into_iter();
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "rs"));
    files.filter(|path| !is_test(path)).map(module).collect()
}

fn is_within(path: &str, module: &str) -> bool {
    format!("{path}::").starts_with(&format!("{module}::"))
}

/// The full path of everything that a module imports from this crate.
fn imports(module: &str, code: &str) -> Vec<String> {
    let mut found = Vec::new();
    for statement in code.split(';') {
        let Some((_, used)) = statement.rsplit_once("use ") else {
            continue;
        };
        let (stem, names) = used.split_once('{').unwrap_or((used, ""));
        let mut path: Vec<&str> = module.split("::").collect();
        for step in stem.split("::") {
            match step {
                "app" => path.clear(),
                "super" => drop(path.pop()),
                "crate" | "self" | "" => {}
                step => path.push(step),
            }
        }
        if ["crate::", "super::", "self::"].map(|start| used.starts_with(start)) != [false; 3] {
            let (path, names) = (path.join("::"), names.split([',', '}']));
            found.extend(names.map(|name| format!("{path}::{}", name.trim())));
        }
    }
    found
}

fn assert_no_circle(mut left: BTreeMap<&str, BTreeSet<&str>>) {
    assert!(left.values().any(|used| !used.is_empty()), "no imports");
    let is_leaf = |left: &BTreeMap<&str, _>, used: &BTreeSet<&str>| {
        used.iter().all(|other| !left.contains_key(other))
    };
    while let Some((&leaf, _)) = left.iter().find(|(_, used)| is_leaf(&left, used)) {
        left.remove(leaf);
    }
    assert!(left.is_empty(), "a circle among {left:#?}");
}

#[test]
fn what_decides_neither_waits_nor_calls() {
    let forbidden = [
        "tokio",
        "kube::",
        "async ",
        "app::cluster",
        "app::balancer",
        "tasks::",
        "clock::now",
        "Timestamp::now",
    ];
    for (name, code) in ["src/model", "src/controller/engine"]
        .into_iter()
        .flat_map(sources)
    {
        for word in forbidden {
            assert!(!code.contains(word), "{name} uses {word}");
        }
    }
}

/// A file may use the modules that contain it.
#[test]
fn no_files_of_a_layer_import_each_other() {
    for folder in ["src/model", "src/controller/engine", "src/controller/tasks"] {
        let files = sources(folder);
        let graph = files.iter().map(|(name, code)| {
            let file_of = |path: String| files.keys().rfind(|file| is_within(&path, file));
            let used = imports(name, code).into_iter().filter_map(file_of);
            let used = used.filter(|file| !is_within(name, file));
            (name.as_str(), used.map(String::as_str).collect())
        });
        assert_no_circle(graph.collect());
    }
}

#[test]
fn no_layers_import_each_other() {
    let (files, mut graph) = (sources("src"), BTreeMap::<_, BTreeSet<_>>::new());
    let layer_of = |path| {
        str::split(path, |c: char| !c.is_alphanumeric())
            .next()
            .unwrap()
    };
    for (name, code) in &files {
        let used = code.split("crate::app::").skip(1).map(layer_of);
        let layer = layer_of(name);
        (graph.entry(layer).or_default()).extend(used.filter(|other| *other != layer));
    }
    graph.remove("layers");
    assert_no_circle(graph);
}

/// The crate's root is made of `legacy`, so any path that leaves `app` leads there.
#[test]
fn nothing_imports_legacy() {
    for path in files(Path::new("src")) {
        let exempt = ["src/legacy", "src/lib.rs", "src/layers.rs"];
        if exempt.iter().any(|exempt| path.starts_with(exempt)) {
            continue;
        }
        let code = fs::read_to_string(root().join(&path)).unwrap();
        let mut paths = code.split("crate::").skip(1);
        assert!(
            paths.all(|rest| rest.starts_with("app::")) && !code.contains("legacy::"),
            "{path:?} uses a released name; its paths should begin with crate::app"
        );
    }
}

#[test]
fn no_folder_of_code_has_more_than_twenty_files() {
    let mut counts = BTreeMap::<_, usize>::new();
    for folder in ["src", "tests", "benches", "hook/src", "lab"] {
        for path in files(Path::new(folder)) {
            *counts.entry(path.parent().unwrap().to_owned()).or_default() += 1;
        }
    }
    counts.retain(|_, count| *count > MOST_FILES);
    assert!(counts.is_empty(), "{counts:?}");
}
