//! The command line. Each command has a module, and is a client of the method table.

mod acp;
mod args;
mod attach;
mod audit;
mod codex;
mod common;
mod cost;
mod daemon;
mod doctor;
mod eval;
mod exec;
mod generate;
mod identity;
mod import;
mod loaded;
mod login;
mod mcp;
mod memory;
mod models;
mod parts;
mod plugin;
mod policy;
mod run;
mod sandbox;
mod serve;
mod sessions;
mod terminal;
mod trust;
mod undo;
mod web;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;

use args::{Cli, Command};
use common::{aside, browser, far, files, host, logs, output, piped, signals, transcript};
use hames_protocol::methods::Way;
use hames_protocol::{ErrorCode, RpcError};

/// The contract's exit codes.
mod exit {
    pub const DONE: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const LIMIT: u8 = 3;
    pub const PROVIDER: u8 = 4;
    pub const SIGNAL: u8 = 128;
}

/// Why a command ends without success.
#[derive(Debug)]
struct Failure {
    code: u8,
    message: String,
}

impl Failure {
    fn usage(message: impl ToString) -> Self {
        Self { code: exit::USAGE, message: message.to_string() }
    }

    fn failed(message: impl ToString) -> Self {
        Self { code: exit::FAILED, message: message.to_string() }
    }
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        if error.is(ErrorCode::Invalid) || error.is(ErrorCode::NotFound) {
            Self::usage(error)
        } else {
            Self::failed(error)
        }
    }
}

fn dispatch() -> Result<(), Failure> {
    let mut arguments = std::env::args_os();
    if arguments.next().is_some_and(|name| Path::new(&name).ends_with("hames-codex")) {
        return block_on(codex::run(arguments.collect()));
    }
    let Cli { command, terminal } =
        args::parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    let Some(command) = command else { return block_on(terminal::run(terminal)) };
    match command {
        Command::Attach(args) if args.json || !(io::stdin().is_terminal() && io::stdout().is_terminal()) => {
            block_on(attach::follow(*args))
        }
        Command::Attach(args) => block_on(terminal::attach(*args)),
        Command::Review(args) => block_on(terminal::review(*args)),
        Command::Serve(args) => block_on(serve::run(*args)),
        Command::Web(args) => block_on(web::run(*args)),
        Command::Acp(args) => block_on(acp::run(*args)),
        Command::Daemon(args) => block_on(daemon::run(args)),
        Command::RunDaemon => block_on(daemon::serve()),
        Command::Helper { duplex } => hames_env::helper::run(duplex).map_err(Failure::failed),
        Command::Outer => hames_env::run_outer().map_err(Failure::failed),
        Command::Sandbox(args) => block_on(sandbox::run(*args)),
        Command::Policy(args) => block_on(policy::run(*args)),
        Command::Diff(args) => block_on(undo::diff(args)),
        Command::Undo(args) => block_on(undo::restore(args, Way::Undo)),
        Command::Redo(args) => block_on(undo::restore(args.restore, Way::Redo)),
        Command::Rewind(args) => block_on(undo::rewind(args)),
        Command::Audit(args) => block_on(audit::run(args)),
        Command::Identity(args) => identity::run(args),
        Command::Generate { kind } => generate::run(kind),
        Command::Trust(args) => block_on(trust::run(args)),
        Command::Loaded(args) => block_on(loaded::run(*args)),
        Command::Parts(args) => block_on(parts::run(*args)),
        Command::Plugin(args) => block_on(plugin::run(*args)),
        Command::Import(args) => block_on(import::run(*args)),
        Command::Mcp(args) => block_on(mcp::run(*args)),
        Command::Memory(args) => block_on(memory::run(*args)),
        Command::Exec(args) => block_on(exec::run(*args, None)),
        Command::Run(args) => block_on(run::run(args.exec)),
        Command::Eval(args) => block_on(eval::run(*args)),
        Command::Cost(args) => block_on(cost::run(args)),
        Command::Models(args) => block_on(models::run(args)),
        Command::Login(args) => block_on(login::run(&args)),
        Command::Doctor(args) => block_on(doctor::run(*args)),
        Command::Sessions(args) => block_on(sessions::run(args)),
    }
}

pub fn main() -> ExitCode {
    ExitCode::from(dispatch().map_or_else(
        |Failure { code, message }| {
            if !message.is_empty() {
                output::progress(&format!("hames: {message}"));
            }
            code
        },
        |()| exit::DONE,
    ))
}

fn block_on(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    // Commands could otherwise read the provider's key from this process's environment.
    hames_env::hide_memory();
    // One thread starts soonest, and a session mostly waits.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::failed)?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
