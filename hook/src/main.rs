//! `readygate-hook`: the `preStop` hook that ends when waiting can save no more requests.
//!
//! It runs in the application's containers, whatever their image holds, so it is static and small.
//! Only readygate's webhook writes its arguments.

mod arguments;
mod drain;
mod install;
mod own_hook;
mod readygate;
mod rule;
mod sockets;
mod together;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use self::arguments::Command;
use self::install::Identity;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("readygate-hook: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args_os()
        .map(|word| word.into_string().map_err(|_| "an argument is not UTF-8"))
        .collect::<Result<_, _>>()?;
    let (program, words) = words.split_first().ok_or(arguments::USAGE)?;
    let program = Path::new(program);
    match Command::parse(words)? {
        Command::Version => println!("readygate-hook {}", env!("CARGO_PKG_VERSION")),
        Command::Install { folder, pod } => install::install(program, &folder, &pod)?,
        Command::Drain { settings, then } => {
            // A hook that fails lets SIGTERM through at once, so it drains even without this.
            let pod = Identity::find(program, settings.ask);
            drain::drain(&settings, pod.as_ref().ok().map(|pod| &*pod.uid));
            if let Some(own) = then {
                own.run(pod.map(|pod| pod.ip))?;
            }
        }
    }
    Ok(())
}
