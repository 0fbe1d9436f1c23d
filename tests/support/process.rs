//! Other programs: run to their end, or kept running under a guard.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use serde_json::Value;

use super::lab::{scratch_path, setting};
use super::wait::wait_for;

#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Insists on success.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(
            self.succeeded(),
            "{} failed:\n{}{}",
            self.command,
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok().stdout).unwrap()
    }
}

/// Runs a command to its end, with `input` on its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = spawn(command);
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let output = thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    Output {
        command: format!("{command:?}"),
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

#[track_caller]
fn spawn(command: &mut Command) -> Child {
    match command.spawn() {
        Ok(child) => child,
        Err(error) => panic!("cannot run {command:?}: {error}"),
    }
}

/// kubectl as an administrator. Chain `.ok()` to insist on success.
pub fn kubectl(arguments: &[&str]) -> Output {
    kubectl_with_input(arguments, "")
}

pub fn kubectl_with_input(arguments: &[&str], input: &str) -> Output {
    let cache = Path::new(&setting("LAB_CLUSTER")).join("kubectl-cache");
    run(
        Command::new("kubectl")
            .env("KUBECACHEDIR", cache)
            .args(arguments),
        input,
    )
}

/// The binary under test, with an administrator's `KUBECONFIG`.
pub fn readygate(arguments: &[&str]) -> Output {
    run(readygate_command().args(arguments), "")
}

pub fn readygate_command() -> Command {
    Command::new(setting("LAB_BINARY"))
}

/// A running program. Dropping it kills it, and shows its output if the test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let name = Path::new(command.get_program())
            .file_name()
            .unwrap()
            .to_string_lossy();
        let log = scratch_path(&format!("{name}.log"));
        let file = File::create(&log).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        Self {
            child: spawn(command),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal by name: `TERM`, `STOP`, `CONT`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        let id = self.id().to_string();
        run(
            Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &id]),
            "",
        )
        .ok();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.child.try_wait().unwrap())
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            print_last_lines(&self.log.to_string_lossy(), self.log().lines());
        }
    }
}

pub fn print_last_lines<'a>(title: &str, lines: impl Iterator<Item = &'a str>) {
    let lines: Vec<&str> = lines.collect();
    println!(
        "--- {title}\n{}",
        lines[lines.len().saturating_sub(40)..].join("\n")
    );
}
