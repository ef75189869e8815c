//! Flags and subcommands. Their doc comments are the help text.

mod order;
#[cfg(test)]
mod surface;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use hames_protocol::ledger::Grouping;

use super::audit::AuditArgs;
use super::daemon::DaemonArgs;
use super::identity::IdentityArgs;
use super::policy::PolicyArgs;
use super::sandbox::SandboxArgs;
use super::serve::ServeArgs;
use super::terminal::{ReviewArgs, TerminalArgs};
use super::trust::TrustArgs;
use super::undo::{DiffArgs, RedoArgs, RestoreArgs, RewindArgs};
use super::web::WebArgs;

/// A coding agent that survives crashes without repeating a side effect
#[derive(Parser)]
#[command(name = "hames", version, max_term_width = 110, args_conflicts_with_subcommands = true)]
#[command(after_help = "Start with `hames`, or for an unattended task: hames exec \"your task\"")]
// A deferred command adds its own, and would then have each twice.
#[command(mut_args(|flag| flag.global(false)))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub terminal: TerminalArgs,
}

pub fn parse(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let mut cli = Cli::command();
    let words = order::flags_last(&cli, words);
    // It would otherwise go to the model as a task.
    let commands =
        Vec::from_iter(cli.get_subcommands().filter(|one| !one.is_hide_set()).map(clap::Command::get_name));
    if let Some(word) =
        order::first_word(&cli, &words).filter(|word| word.len() > 2 && cli.find_subcommand(word).is_none())
        && let Some(near) =
            commands.into_iter().chain(["help"]).find(|name| strsim::osa_distance(word, name) == 1)
    {
        let message = format!(
            "there is no command `{word}`; did you mean `{near}`? If it is a task, put -- before it\n"
        );
        return Err(clap::Error::raw(ErrorKind::InvalidSubcommand, message));
    }
    Cli::from_arg_matches(&cli.try_get_matches_from_mut(words)?)
}

// Deferred, so that a start builds the flags of one command and not of all.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Carry out a task unattended: progress on stderr, the answer on stdout
    #[command(after_help = "Exit codes: 0 done, 1 failed, 2 usage or configuration, 3 stopped by a cap, \
                            4 provider or authentication, 128 + signal")]
    Exec(Box<ExecArgs>),
    /// Have agents carry out the graph of tasks in a TOML file, side by side
    Run(Box<RunArgs>),
    /// Score models and profiles on tasks that have a check
    Eval(Box<super::eval::EvalArgs>),
    /// Review uncommitted changes, a branch or a commit
    Review(Box<ReviewArgs>),
    /// Join a session that goes on in the daemon
    Attach(Box<AttachArgs>),
    /// Supervise agents in a browser, on this machine or from a phone
    Web(Box<WebArgs>),
    /// Serve the protocol to other programs: on stdio, a Unix socket, HTTP and WebSocket
    Serve(Box<ServeArgs>),
    /// Be an editor's agent, over the Agent Client Protocol
    Acp(Box<AcpArgs>),
    /// Look at or stop the daemon, which holds the terminal's sessions and detached ones
    Daemon(DaemonArgs),
    /// List, show, search, fork, compact, judge, export, import or delete sessions
    Sessions(SessionsArgs),
    /// Show what the agent changed in a session
    Diff(DiffArgs),
    /// Take back the agent's changes to files in the last turn that made any, and keep yours
    Undo(RestoreArgs),
    /// Take back the last undo
    Redo(RedoArgs),
    /// Go back to before a turn: the files, the conversation, or both
    Rewind(RewindArgs),
    /// Verify a session's signatures, or list its effects and who allowed them
    Audit(AuditArgs),
    /// Print this installation's public keys as a JWKS, rotate them, or make a token
    Identity(IdentityArgs),
    /// Show what sessions have used and cost, and the cost of each accepted task
    Cost(CostArgs),
    /// List providers, or the models whose names hold some words, with their limits and prices
    Models(ModelsArgs),
    /// Keep a provider's key in a file that only you can read
    Login(LoginArgs),
    /// Check the configuration, the machine, and that the model answers and calls tools
    Doctor(Box<DoctorArgs>),
    /// Say what the sandbox enforces, or try a command in it
    Sandbox(Box<SandboxArgs>),
    /// Explain a decision, list the rules, or measure a reviewer model
    Policy(Box<PolicyArgs>),
    /// Show the instructions, skills, hooks and servers that a session here loads or skips, and why
    Loaded(Box<super::loaded::LoadedArgs>),
    /// Show each part of the agent: what it uses, its settings, and which layer set them
    Parts(Box<super::parts::PartsArgs>),
    /// Make, test, install, trust, update or remove plugins
    Plugin(Box<super::plugin::PluginArgs>),
    /// Preview, then convert, the set-up of Claude Code, Codex, Cursor or OpenCode, or one of their sessions
    Import(Box<super::import::ImportArgs>),
    /// Add, list, remove or log in to MCP servers, or be one
    Mcp(Box<super::mcp::McpArgs>),
    /// List, show, edit, forget or revert what the agent remembers
    Memory(Box<super::memory::MemoryArgs>),
    /// Read and trust this project's configuration, hooks and servers, as they are now
    Trust(TrustArgs),
    /// Print a shell's completions, or the man page
    Generate {
        /// What to print
        kind: super::generate::Kind,
    },
    #[command(hide = true)]
    RunDaemon,
    #[command(name = hames_env::HELPER_COMMAND, hide = true)]
    Helper {
        #[arg(long)]
        duplex: bool,
    },
    #[command(name = hames_env::OUTER_COMMAND, hide = true)]
    Outer,
}

#[derive(Args)]
#[command(mut_arg("prompt", |file| file.value_name("FILE").required(true).help("The tasks, as [[task]] tables with an id and a prompt")))]
#[command(mut_arg("latest", |flag| flag.help("Go on with this folder's latest session, and skip the tasks that are done")))]
#[command(mut_arg("verify", |flag| flag.help("The run fails unless this command succeeds once all tasks are done")))]
// These are refused, with the remedy.
#[command(mut_args(|flag| match flag.get_long() {
    Some("goal" | "image" | "output-schema") => flag.hide(true),
    _ => flag,
}))]
pub struct RunArgs {
    #[command(flatten)]
    pub exec: ExecArgs,
}

#[derive(Args)]
pub struct ExecArgs {
    /// The task. Piped text is added to it; `-` waits for standard input however long it takes
    pub prompt: Option<String>,
    /// Print events as JSON lines on stdout, ending with `run.ended`
    #[arg(long)]
    pub json: bool,
    /// Go on with this folder's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    pub latest: bool,
    /// Go on with this session; the start of its id is enough
    #[arg(short, long, value_name = "ID")]
    pub resume: Option<String>,
    /// Leave the task to the daemon, and print the session's id. Approvals wait for `hames attach`
    #[arg(long)]
    pub detach: bool,
    /// Attach a PNG, JPEG, GIF or WebP image; may be repeated
    #[arg(long, value_name = "FILE")]
    pub image: Vec<PathBuf>,
    /// The answer must be JSON that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,
    /// The task is done only when this command succeeds; the agent is shown a failure and tries again
    #[arg(long, value_name = "COMMAND")]
    pub verify: Option<String>,
    /// Keep working, in this turn and later ones, until this command succeeds, a cap is met or progress stalls
    #[arg(long, value_name = "COMMAND")]
    pub goal: Option<String>,
    /// Work in a git worktree with this name, on the branch hames/NAME; it is made if it is not there
    #[arg(long, value_name = "NAME")]
    pub worktree: Option<String>,
    /// Name a new session for `hames cost --by label:NAME`; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Let your browser reach this port of the sandbox; may be repeated
    #[arg(long, value_name = "PORT")]
    pub forward: Vec<u16>,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct AttachArgs {
    /// The session; by default, this folder's latest
    pub id: Option<String>,
    /// Follow its last turn as `hames exec --json` would. Without a terminal, it is followed as text
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct AcpArgs {
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Model and limits")]
pub struct AgentArgs {
    /// PROVIDER/NAME, as `hames models` lists them; with --base-url, its name there [env: HAMES_MODEL]
    #[arg(long, value_name = "MODEL")]
    pub model: Option<String>,
    /// The endpoint, usually ending in /v1; its key is read from HAMES_API_KEY [env: HAMES_BASE_URL]
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The API that the endpoint speaks [default: the provider's, or chat]
    #[arg(long, value_parser = ["chat", "responses", "messages", "gemini", "ollama"])]
    pub api: Option<String>,
    /// The model's window
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    pub context_window: Option<u64>,
    /// How hard the model should think [default: as its provider decides]
    #[arg(long, value_parser = ["none", "low", "medium", "high", "max"])]
    pub effort: Option<String>,
    /// Go on with this model when the one before is down or out of quota; may be repeated
    #[arg(long, value_name = "MODEL")]
    pub fallback: Vec<String>,
    /// Send no request that could take the session's cost past this
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    pub budget_usd: Option<f64>,
    /// Send no request that could take the session's tokens past this
    #[arg(long, value_name = "TOKENS", value_parser = tokens)]
    pub budget_tokens: Option<u64>,
    /// Stop after this many model requests [default: 1000]
    #[arg(long, value_name = "N")]
    pub max_steps: Option<u64>,
    /// Stop after this long: seconds, or such as 45m or 1h30m [default: 8h]
    #[arg(long, value_name = "TIME")]
    pub max_time: Option<String>,
    #[command(flatten)]
    pub rights: RightsArgs,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Permissions")]
pub struct RightsArgs {
    /// plan only reads; ask confirms each change; auto asks to leave the sandbox; full has no sandbox.
    /// In exec, what would ask is denied [default: auto]
    #[arg(long, value_parser = ["plan", "ask", "auto", "full"])]
    pub mode: Option<String>,
    /// Let the agent write in this folder too; may be repeated
    #[arg(long, value_name = "DIR")]
    pub add_dir: Vec<PathBuf>,
    /// Allow such as 'host(*.npmjs.org)' or 'write(~/notes)' for this run; may be repeated
    #[arg(long, value_name = "RULE")]
    pub allow: Vec<String>,
    /// Deny such as 'command(git push)' or 'read(.env)' for this run; may be repeated
    #[arg(long, value_name = "RULE")]
    pub deny: Vec<String>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Configuration")]
pub struct ConfigArgs {
    /// Work in this folder
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub folder: Option<PathBuf>,
    /// Start from coding, minimal, embedded or a profile of your own [default: coding, or the session's]
    #[arg(long, value_name = "NAME", global = true)]
    pub profile: Option<String>,
    /// Use the plugin in this folder without installing it, which trusts it; may be repeated
    #[arg(long, value_name = "DIR", global = true)]
    pub plugin: Vec<PathBuf>,
    /// Apply this TOML file after your own configuration; may be repeated
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Vec<PathBuf>,
    /// Set a configuration key, after all else; may be repeated
    #[arg(long, value_name = "KEY=VALUE", global = true)]
    pub set: Vec<String>,
    /// A ceiling that nothing else can widen, beside the system's; may be repeated
    #[arg(long, value_name = "FILE", global = true)]
    pub policy: Vec<PathBuf>,
    /// Also use the MCP servers in this JSON file, shaped like .mcp.json; may be repeated
    #[arg(long, value_name = "FILE", global = true)]
    pub mcp_config: Vec<PathBuf>,
    /// Trust the project's configuration, hooks and servers in this run
    #[arg(long, global = true)]
    pub trust_project: bool,
    /// Load no configuration, saved rules or instructions from your home or the project
    #[arg(long, global = true, conflicts_with = "trust_project")]
    pub bare: bool,
}

#[derive(Args)]
pub struct ModelsArgs {
    /// Such as a provider's name, or `sonnet`
    pub words: Vec<String>,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
    /// Download current limits and prices, or take them from this address or file
    #[arg(long, value_name = "SOURCE", num_args = 0..=1, default_missing_value = hames_models::Catalogue::SOURCE, conflicts_with = "words")]
    pub refresh: Option<String>,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct LoginArgs {
    /// The provider. Its key is asked for, or read from standard input
    pub provider: String,
    /// Delete the key instead
    #[arg(long)]
    pub remove: bool,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Leave out the test of the model, which takes a few thousand tokens
    #[arg(long)]
    pub offline: bool,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Args)]
pub struct SessionsArgs {
    #[command(subcommand)]
    pub command: SessionsCommand,
    #[command(flatten)]
    pub config: ConfigArgs,
}

#[derive(Subcommand)]
pub enum SessionsCommand {
    /// List the sessions in and below this folder, the latest first
    List {
        /// List those of every folder
        #[arg(long)]
        all: bool,
        /// Also those of agents that have worked for another session
        #[arg(long)]
        agents: bool,
        /// Only those with this label; may be repeated
        #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
        label: Vec<(String, String)>,
        #[command(flatten)]
        rows: Rows,
    },
    /// Print a session's conversation
    Show {
        /// The session; by default, this folder's latest
        id: Option<String>,
        /// Print the log's events as JSON lines
        #[arg(long)]
        json: bool,
        /// Keep printing until the running turn ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Find the messages, calls and results that hold all of these words, in every session
    Search {
        /// An event must hold all of them
        #[arg(required = true)]
        words: Vec<String>,
        #[command(flatten)]
        rows: Rows,
    },
    /// Copy a session, and print the copy's id
    Fork {
        /// The session; by default, this folder's latest
        id: Option<String>,
        /// The last event to keep, as `show --json` numbers them
        #[arg(long, value_name = "SEQ")]
        at: Option<u64>,
    },
    /// Shorten a session's conversation now
    Compact {
        /// The session; by default, this folder's latest
        id: Option<String>,
        /// What the summary must keep
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        focus: String,
        #[command(flatten)]
        agent: Box<AgentArgs>,
    },
    /// Print, replace or undo the summary of a session's last compaction
    Summary {
        /// The session; by default, this folder's latest
        id: Option<String>,
        /// Go on from the text in this file instead
        #[arg(long, value_name = "FILE", conflicts_with = "undo")]
        replace: Option<PathBuf>,
        /// Fork the session just before that compaction, and print the fork's id
        #[arg(long)]
        undo: bool,
    },
    /// Count a task as accepted in `hames cost`
    Accept(Verdict),
    /// Count a task as not accepted, even if its check passed
    Reject(Verdict),
    /// Write a session and its images as one file
    Export {
        /// The session; by default, this folder's latest
        id: Option<String>,
        /// Write to this new file instead of stdout
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Leave out all content, and keep what `hames audit verify` needs
        #[arg(long)]
        redact: bool,
        /// `log` can be imported and verified; `atif` is a trajectory for Harbor, with the session's agents
        #[arg(long, value_parser = ["log", "atif"], default_value = "log")]
        format: String,
    },
    /// Print the exact body that a request had
    Request {
        /// The session
        id: String,
        /// The request's number, from 1. Each retry and summary has its own
        step: u64,
    },
    /// Read an exported session, check its hash chain, and print its id
    Import {
        /// The export, or `-` for standard input
        file: PathBuf,
    },
    /// Delete sessions for good
    Delete {
        /// The sessions; the start of an id is enough
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

#[derive(Args)]
pub struct Verdict {
    /// The session; by default, this folder's latest
    pub id: Option<String>,
    /// The turn; by default, the last task
    #[arg(long, value_name = "N")]
    pub turn: Option<u64>,
}

#[derive(Args)]
pub struct CostArgs {
    /// What each row stands for: session, day, project, model, agent, entry or label:NAME
    #[arg(long, value_name = "GROUP", default_value = "day", value_parser = super::cost::grouping)]
    pub by: Grouping,
    /// Only this session, or `latest` for this folder's
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Only sessions with this label; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Only from this day on
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub since: Option<jiff::civil::Date>,
    /// Show what the same tokens would have cost on this model
    #[arg(long, value_name = "MODEL")]
    pub reprice: Option<String>,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Print CSV
    #[arg(long)]
    pub csv: bool,
    #[command(flatten)]
    pub config: ConfigArgs,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE, such as team=billing")
}

fn tokens(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "expected a whole number in digits, such as 55000")
}

/// Checked here, as JSON would turn infinity into no cap at all.
fn dollars(text: &str) -> Result<f64, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .filter(|dollars: &f64| dollars.is_finite())
        .ok_or("expected dollars, such as 2.50")
}

#[derive(Args)]
pub struct Rows {
    /// Print at most this many
    #[arg(long, value_name = "N", default_value_t = 30)]
    pub limit: u32,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}
