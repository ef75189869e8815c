//! `hames-codex`: the binary under the name at which it takes Codex's arguments.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use hames_codex::{Choices, Exec, Server, Task};
use hames_protocol::methods::*;
use hames_protocol::{Client, Outcome};
use serde_json::{Value, json};

use super::args::{AgentArgs, ConfigArgs};
use super::files::read_text;
use super::piped::{Piped, SILENCE};
use super::signals::Signals;
use super::{Failure, acp, host, output};

/// hames, behind the interfaces that Codex's SDKs use
#[derive(Parser)]
#[command(name = "hames-codex", version = hames_codex::VERSION, max_term_width = 110)]
pub struct Cli {
    #[command(flatten)]
    overrides: Overrides,
    #[command(subcommand)]
    command: Command,
}

/// Each level of the command has its own, as clap would keep only the last level's of a global flag.
#[derive(Args)]
struct Overrides {
    /// Set a key of Codex's configuration, or as hames.KEY one of hames's; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE")]
    config: Vec<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run one turn, with nobody there to ask
    #[command(visible_alias = "e")]
    Exec(Box<ExecArgs>),
    /// Serve threads and turns over standard input and output
    AppServer {
        #[command(flatten)]
        overrides: Overrides,
        /// The transport
        #[arg(long, value_parser = ["stdio://"])]
        listen: Option<String>,
        /// The same as --listen stdio://
        #[arg(long)]
        stdio: bool,
    },
}

#[derive(Args)]
struct ExecArgs {
    #[command(flatten)]
    input: Input,
    /// Print events as JSON lines
    #[arg(long, alias = "experimental-json", global = true)]
    json: bool,
    /// PROVIDER/NAME, or a name at OpenAI or at hames's base_url
    #[arg(short, long, global = true)]
    model: Option<String>,
    /// read-only, workspace-write or danger-full-access [default: hames's configured mode, or read-only]
    #[arg(short, long, value_name = "MODE")]
    sandbox: Option<String>,
    /// Without --sandbox, the same as danger-full-access
    #[arg(long = "dangerously-bypass-approvals-and-sandbox", alias = "yolo", global = true)]
    bypass: bool,
    /// Work in this folder
    #[arg(short = 'C', long, value_name = "DIR")]
    cd: Option<PathBuf>,
    /// Let the agent write in this folder too; may be repeated
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// Also run outside a git repository
    #[arg(long, global = true)]
    skip_git_repo_check: bool,
    /// Keep no log
    #[arg(long, global = true)]
    ephemeral: bool,
    /// The answer must be JSON that fits the JSON Schema in this file
    #[arg(long, value_name = "FILE", global = true)]
    output_schema: Option<PathBuf>,
    /// Also write the answer to this file
    #[arg(short = 'o', long, value_name = "FILE", global = true)]
    output_last_message: Option<PathBuf>,
    /// Keep this as the session's label `source`
    #[arg(long, value_name = "SOURCE", global = true)]
    thread_source: Option<String>,
    /// Nothing is coloured
    #[arg(long, value_parser = ["auto", "never"])]
    color: Option<String>,
    #[command(subcommand)]
    resume: Option<Resume>,
}

#[derive(Args)]
struct Input {
    /// The task; without it, or as `-`, standard input
    prompt: Option<String>,
    /// Attach pictures; may be repeated
    #[arg(short, long, value_name = "FILE", value_delimiter = ',')]
    image: Vec<PathBuf>,
    #[command(flatten)]
    overrides: Overrides,
}

#[derive(Subcommand)]
enum Resume {
    /// Go on with a thread
    Resume {
        /// The thread; with --last, the task
        #[arg(required_unless_present = "last")]
        id: Option<String>,
        /// Take this folder's latest
        #[arg(long, conflicts_with = "prompt")]
        last: bool,
        #[command(flatten)]
        input: Input,
    },
}

pub async fn run(arguments: Vec<OsString>) -> Result<(), Failure> {
    let (Cli { overrides, command }, mut choices) =
        (Cli::parse_from(["hames-codex".into()].into_iter().chain(arguments)), Choices::default());
    overrides.apply(&mut choices)?;
    let setup = host::setup(&ConfigArgs::default(), &AgentArgs::default())?;
    match command {
        Command::Exec(args) => exec(*args, setup, choices).await,
        Command::AppServer { overrides, .. } => {
            overrides.apply(&mut choices)?;
            let (client, home) = (host::client(&setup)?, host::host(&setup)?.data_folder);
            acp::converse(&mut Server::new(client.clone(), setup, choices, home, acp::peek), &*client).await
        }
    }
}

impl Overrides {
    /// As in Codex, a value is TOML where it can be read as such, and otherwise text.
    fn apply(&self, choices: &mut Choices) -> Result<(), Failure> {
        for text in &self.config {
            let (key, value) = text
                .split_once('=')
                .ok_or_else(|| Failure::usage(format!("--config takes KEY=VALUE, not {text:?}")))?;
            let typed =
                toml::from_str::<Value>(&format!("value = {value}")).map(|mut table| table["value"].take());
            choices.set(key.trim(), &typed.unwrap_or_else(|_| value.trim().into()))?;
        }
        Ok(())
    }
}

async fn exec(args: ExecArgs, mut setup: Setup, mut choices: Choices) -> Result<(), Failure> {
    let (mut inputs, mut wanted) = (vec![args.input], None);
    let folder = setup.folder.join(args.cd.as_deref().unwrap_or(".".as_ref()));
    let folder = folder
        .canonicalize()
        .map_err(|error| Failure::usage(format!("cannot work in {}: {error}", folder.display())))?;
    if let Some(Resume::Resume { mut id, last, mut input }) = args.resume {
        input.prompt = input.prompt.or(id.take_if(|_| last));
        wanted = Some(id.map_or_else(|| FindParams::Latest(folder.clone()), FindParams::Id));
        inputs.push(input);
    }
    if !(args.skip_git_repo_check || args.bypass || hames_env::git_root(&folder).is_some()) {
        return Err(Failure::failed(format!(
            "{} is not in a git repository; pass --skip-git-repo-check to work there",
            folder.display()
        )));
    }
    inputs.iter().try_for_each(|input| input.overrides.apply(&mut choices))?;
    let sandbox = args.sandbox.or(args.bypass.then(|| "danger-full-access".into()));
    for (key, value) in [("model", args.model), ("sandbox_mode", sandbox)] {
        value.into_iter().try_for_each(|value| choices.set(key, &value.into()))?;
    }
    // As in Codex, a resumed thread works where it is resumed.
    choices.folder = Some(folder);
    choices.roots.extend(args.add_dir);
    setup.labels.extend(args.thread_source.map(|source| ("source".into(), source)));
    let memory =
        Setting { key: "parts.store.use".into(), value: json!("memory"), source: "--ephemeral".into() };
    setup.settings.extend(args.ephemeral.then_some(memory));

    let not_json = |error| Failure::usage(format!("--output-schema: this is not JSON: {error}"));
    let schema = args
        .output_schema
        .map(|path| serde_json::from_str(&read_text("--output-schema", &path)?).map_err(not_json));
    let images = inputs.iter().flat_map(|input| &input.image).map(|path| hames_codex::image_file(path));
    let (output_schema, mut content) = (schema.transpose()?, images.collect::<Result<Vec<_>, _>>()?);
    content.insert(
        0,
        InputContent::Text { text: prompt(inputs.into_iter().rev().find_map(|input| input.prompt)).await? },
    );
    let client = host::client(&setup)?;
    let resume = match wanted {
        Some(wanted) => Some(client.call(wanted).await?),
        None => None,
    };
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let (mut exec, first) =
        Exec::start(&*client, setup, choices, Task { resume, content, output_schema }).await?;
    let followed = follow(&*client, &mut exec, first, args.json, &mut signals).await;
    client.call(CloseParams::new(exec.session())).await?;
    followed?;
    let answer = match exec.ended {
        Some(ended) if ended.outcome == Outcome::Done => ended.answer,
        ended => return Err(Failure::failed(ended.and_then(|ended| ended.error).unwrap_or_default())),
    };
    if !args.json {
        output::print(&answer)?;
    }
    let write = |path: PathBuf| {
        std::fs::write(&path, answer).map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    args.output_last_message.map_or(Ok(()), write).map_err(Failure::failed)
}

async fn prompt(argument: Option<String>) -> Result<String, Failure> {
    let is_awaited = argument.as_deref().map_or(!io::stdin().is_terminal(), |argument| argument == "-");
    let mut input = Piped::open(is_awaited);
    let piped = input.gather(if is_awaited { Duration::MAX } else { SILENCE }).await?;
    if !input.ended {
        output::progress(
            "hames: standard input is open but silent, so the run starts without the rest of it",
        );
    }
    match (argument.filter(|argument| argument != "-"), piped.trim().is_empty()) {
        (None, true) => Err(Failure::usage("there is no task; give one as an argument or on standard input")),
        (None, false) => Ok(piped),
        (Some(argument), true) => Ok(argument),
        (Some(argument), false) => Ok(format!("{argument}\n\n<stdin>\n{}\n</stdin>", piped.trim_end())),
    }
}

/// Prints events until the turn has ended. A signal interrupts it, and a second one ends the wait for that.
async fn follow(
    client: &dyn Client,
    exec: &mut Exec,
    mut events: Vec<Value>,
    as_json: bool,
    signals: &mut Signals,
) -> Result<(), Failure> {
    let mut signal = None;
    loop {
        for event in events.drain(..) {
            match event["item"]["message"]
                .as_str()
                .or(event["item"]["command"].as_str().filter(|_| event["type"] == "item.started"))
            {
                _ if as_json => output::print_json(&event)?,
                line => line.into_iter().for_each(output::progress),
            }
        }
        if exec.ended.is_some() {
            return signal.map_or(Ok(()), Err);
        }
        tokio::select! {
            notification = client.notification() => events = exec.follow(notification.ok_or_else(|| Failure::failed("the session was closed"))?),
            failure = signals.next() => match signal.replace(Failure { message: "stopped by a signal; `exec resume` goes on from here".into(), ..failure }) {
                Some(first) => return Err(first),
                None => client.call(InterruptParams::new(exec.session())).await?,
            },
        }
    }
}
