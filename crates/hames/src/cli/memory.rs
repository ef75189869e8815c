//! `hames memory`.

use std::fs;

use clap::{Args, Subcommand};
use hames_agent::memory::{Change, Library, decode};
use hames_protocol::methods::Setup;
use serde_json::json;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, print_json, print_table, progress};
use super::{Failure, host};

#[derive(Args)]
pub struct MemoryArgs {
    #[command(subcommand)]
    command: Option<MemoryCommand>,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum MemoryCommand {
    /// List the notes that a session in this folder gets
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a note
    Show {
        /// Such as user/indentation, or only the name
        name: String,
    },
    /// Change or add a note in your editor
    Edit {
        /// A new one is user/NAME, project/NAME or agent/NAME
        name: String,
        /// Its new text, in place of the editor
        #[arg(long)]
        text: Option<String>,
    },
    /// Remove a note. The history keeps it
    Forget {
        /// Such as user/indentation, or only the name
        name: String,
    },
    /// List the changes with their sources, the latest first
    Log {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Take a change back
    Revert {
        /// By default, the latest
        commit: Option<String>,
    },
    /// Learn now from what you said in a session
    Learn {
        /// By default, this folder's latest
        session: Option<String>,
        /// Instead, from the sessions that wait for it
        #[arg(long, conflicts_with = "session")]
        waiting: bool,
        #[command(flatten)]
        agent: Box<AgentArgs>,
    },
}

pub async fn run(MemoryArgs { command, config }: MemoryArgs) -> Result<(), Failure> {
    let command = command.unwrap_or(MemoryCommand::List { json: false });
    let setup = match &command {
        MemoryCommand::Learn { agent, .. } => host::setup(&config, agent)?,
        _ => host::setup(&config, &AgentArgs::default())?,
    };
    let memory = host::runtime(&setup)?.memory(&setup)?;
    let library = &memory.library;
    match command {
        MemoryCommand::List { json } => list(library, json),
        MemoryCommand::Show { name } => print(&library.find(&name).map_err(Failure::usage)?.text),
        MemoryCommand::Edit { name, text } => edit(library, &setup, name, text).await,
        MemoryCommand::Forget { name } => {
            let id = library.find(&name).map_err(Failure::usage)?.id;
            let subject = format!("Forget {id}");
            library
                .commit(&[Change { id, text: None }], &subject, "hames memory forget")
                .await
                .map_err(Failure::failed)?;
            print(&format!("{subject}; `hames memory revert` brings it back"))
        }
        MemoryCommand::Log { json } => {
            let log = library.log().await.map_err(Failure::failed)?;
            let rows = log.iter().map(|entry| {
                [&entry.commit, &super::sessions::local_time(entry.time), &entry.subject, &entry.source]
                    .map(String::clone)
            });
            if json { print_json(&log) } else { print_table(["commit", "time", "change", "source"], rows) }
        }
        MemoryCommand::Revert { commit } => {
            let entry = library.revert(commit.as_deref()).await.map_err(Failure::failed)?;
            print(&format!("Reverted {}: {}", entry.commit, entry.subject))
        }
        MemoryCommand::Learn { session, waiting, .. } => {
            let mut changes = Vec::new();
            let tell = |change| changes.push(change);
            let learned = match waiting {
                true => memory.catch_up(tell).await,
                false => {
                    memory.learn(&host::session(&*host::client(&setup)?, &setup, session).await?, tell).await
                }
            };
            changes.iter().try_for_each(|change| print(change))?;
            if changes.is_empty() && learned.is_ok() {
                progress("there was nothing new to remember");
            }
            learned.map_err(Failure::failed)
        }
    }
}

fn list(library: &Library, json: bool) -> Result<(), Failure> {
    let (notes, skipped) = library.read();
    skipped.iter().for_each(|(path, why)| progress(&format!("skipped {}: {why}", path.display())));
    if json {
        let row = |note: &hames_agent::memory::Note| json!({"name": note.id, "description": note.description, "text": note.text, "path": note.path.to_string_lossy()});
        return print_json(&Vec::from_iter(notes.iter().map(row)));
    }
    if notes.is_empty() {
        progress("nothing is remembered here yet; `hames memory edit user/NAME` adds a note");
        return Ok(());
    }
    print_table(["name", "about"], notes.into_iter().map(|note| [note.id, note.description]))
}

async fn edit(library: &Library, setup: &Setup, name: String, text: Option<String>) -> Result<(), Failure> {
    let (id, path) = match library.find(&name) {
        Ok(note) => (note.id, note.path),
        Err(_) => (name.clone(), library.path(name.trim_end_matches(".md")).map_err(Failure::usage)?),
    };
    let id = id.trim_end_matches(".md").to_owned();
    let draft = host::host(setup)?.data_folder.join(format!("note-{}.md", std::process::id()));
    let text = match text {
        Some(text) => text,
        None => in_editor(setup, &draft, &fs::read(&path).unwrap_or_default())?,
    };
    let kept = if draft.exists() { format!(". Your text is in {}", draft.display()) } else { String::new() };
    if text.trim().is_empty() {
        let _ = fs::remove_file(draft);
        return Err(Failure::usage(
            "the note is empty, so nothing was changed; `hames memory forget` removes one",
        ));
    }
    let (subject, text) = (format!("Edit {id}"), Some(format!("{}\n", text.trim())));
    let committed = library.commit(&[Change { id, text }], &subject, "hames memory edit").await;
    committed.map_err(|error| Failure::failed(error + &kept))?;
    let _ = fs::remove_file(draft);
    Ok(())
}

#[allow(clippy::disallowed_methods, reason = "this is the person's own editor, and is waited for")]
fn in_editor(setup: &Setup, draft: &std::path::Path, text: &[u8]) -> Result<String, Failure> {
    let named = ["VISUAL", "EDITOR"]
        .into_iter()
        .find_map(|name| setup.env.get(name).filter(|editor| !editor.is_empty()));
    let editor = named.map_or("vi", String::as_str);
    let failed = |why: String| {
        let _ = fs::remove_file(draft);
        Failure::failed(format!(
            "the editor `{editor}` failed ({why}), so nothing was changed; set EDITOR, or use --text"
        ))
    };
    let mut command = std::process::Command::new("/bin/sh");
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(draft);
    match hames_models::replace_file(draft, text).and_then(|()| command.status()) {
        Ok(status) if status.success() => {
            fs::read(draft).map(|bytes| decode(&bytes)).map_err(|error| failed(error.to_string()))
        }
        Ok(status) => Err(failed(status.to_string())),
        Err(error) => Err(failed(error.to_string())),
    }
}
