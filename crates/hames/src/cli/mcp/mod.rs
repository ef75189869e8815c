//! `hames mcp`.

mod edit;
mod login;

use std::path::Path;
use std::time::Duration;

use clap::{Args, Subcommand};
use hames_bridge::mcp::{Offer, ServerFile};
use hames_protocol::methods::{Loaded, Setup};
use serde_json::{Map, Value};

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print_json, print_table, progress};
use super::{Failure, acp, host};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct McpArgs {
    #[command(subcommand)]
    command: McpCommand,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum McpCommand {
    /// Add a server: its address, `--` and its command, or the preset `playwright`
    #[command(after_help = "Examples:\n  hames mcp add docs https://example.com/mcp\n  \
                            hames mcp add git -- uvx mcp-server-git\n  hames mcp add playwright")]
    Add(edit::AddArgs),
    /// Start each server, and show what it offers or why it cannot be used
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove a server that `add` has added, and its log-in
    Remove(edit::Target),
    /// Log in to a remote server through your browser
    Login(login::LoginArgs),
    /// Offer hames to another agent, as an MCP server on standard input and output
    Serve(Box<AgentArgs>),
}

pub async fn run(McpArgs { command, config }: McpArgs) -> Result<(), Failure> {
    let setup = || host::setup(&config, &AgentArgs::default());
    match command {
        McpCommand::Add(args) => edit::add(args, &setup()?),
        McpCommand::List { json } => list(&setup()?, json).await,
        McpCommand::Remove(target) => edit::remove(target, &setup()?).await,
        McpCommand::Login(args) => login::run(args, &setup()?).await,
        McpCommand::Serve(agent) => {
            let setup = Setup { entry: "mcp".into(), ..host::setup(&config, &agent)? };
            let client = host::client(&setup)?;
            acp::converse(&mut Offer::new(client.clone(), setup), &*client).await
        }
    }
}

async fn list(setup: &Setup, json: bool) -> Result<(), Failure> {
    let all = host::runtime(setup)?.mcp_servers(setup)?.survey(PATIENCE).await;
    if json {
        return print_json(&all);
    }
    if all.is_empty() {
        progress("there are no MCP servers here; `hames mcp add` adds one");
        return Ok(());
    }
    let row = |Loaded { name, origin, note, skipped, .. }| {
        [name, origin, if skipped { format!("skipped: {}", note.replace('\n', " ")) } else { note }]
    };
    print_table(["name", "from", ""], all.into_iter().map(row))
}

/// The servers of `--mcp-config`, which as in Claude Code may also be the JSON itself.
pub fn named(path: &Path) -> Result<Map<String, Value>, Failure> {
    let text = path.to_str().filter(|text| text.trim_start().starts_with('{'));
    let file = text.map_or_else(|| ServerFile::read(path), ServerFile::parse);
    let servers = file.and_then(|file| file.mcp_servers.ok_or("it has no `mcpServers`".into()));
    let name = if text.is_some() { "this JSON".into() } else { path.display().to_string() };
    servers.map_err(|why| Failure::usage(format!("--mcp-config: cannot use {name}: {why}")))
}
