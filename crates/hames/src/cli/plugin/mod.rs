//! `hames plugin`.

mod fetch;
mod installed;
mod new;
mod test;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use installed::Installed;

use super::args::{AgentArgs, ConfigArgs};
use super::{Failure, host};

#[derive(Args)]
pub struct PluginArgs {
    #[command(subcommand)]
    command: PluginCommand,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum PluginCommand {
    /// Make a folder with a plugin that works
    New {
        /// The folder, whose name is the plugin's
        #[arg(id = "new_folder", value_name = "NAME")]
        folder: PathBuf,
        #[arg(long, value_enum, default_value = "python")]
        lang: new::Language,
    },
    /// Install a plugin, which runs nothing until you trust it. Without a source, fetch what the lock files name
    Add {
        /// A folder, a git URL with an optional #REF:PATH, or npm:NAME[@VERSION]
        source: Option<String>,
        /// For this project, in .hames/plugins.lock, instead of for you everywhere
        #[arg(long, requires = "source")]
        project: bool,
    },
    /// List the installed plugins
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Fetch a plugin again from its source, or all of them. The trusted version runs until you trust the new one
    Update {
        /// As `hames plugin list` shows it
        name: Option<String>,
    },
    /// Uninstall a plugin. Its data folder stays
    Remove {
        /// As `hames plugin list` shows it
        name: String,
    },
    /// Read what a plugin may do, and let it run as it is now
    Trust {
        /// As `hames plugin list` shows it
        name: String,
        /// Withdraw the trust instead
        #[arg(long)]
        remove: bool,
    },
    /// Start a plugin, check its rows, and put its stores and environments through their suites
    Test {
        /// Its folder, or the name of one that is installed and trusted
        target: String,
        /// Also call this tool, here, as a model would
        tool: Option<String>,
        /// Its arguments, as JSON
        #[arg(default_value = "{}")]
        arguments: String,
    },
}

pub async fn run(PluginArgs { command, config }: PluginArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    match command {
        PluginCommand::New { folder, lang } => new::create(&setup.folder.join(&folder), &folder, lang),
        PluginCommand::Add { source: Some(source), project } => {
            Installed::open(&setup)?.add(&source, project)
        }
        PluginCommand::Add { source: None, .. } => Installed::open(&setup)?.restore(),
        PluginCommand::List { json } => Installed::open(&setup)?.list(json),
        PluginCommand::Update { name } => Installed::open(&setup)?.update(name.as_deref()),
        PluginCommand::Remove { name } => Installed::open(&setup)?.remove(&name),
        PluginCommand::Trust { name, remove } => Installed::open(&setup)?.trust(&name, !remove),
        PluginCommand::Test { target, tool, arguments } => test::run(setup, &target, tool, &arguments).await,
    }
}
