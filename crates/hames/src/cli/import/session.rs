//! Lists and copies the sessions of Claude Code and Codex.

use std::path::{Path, PathBuf};

use hames::Runtime;
use hames_bridge::import::sessions::{Transcript, changed, find};
use hames_protocol::SessionId;
use hames_protocol::methods::Setup;

use crate::cli::Failure;
use crate::cli::output::{print, print_table, progress};
use crate::cli::sessions::local_time;

const MAX_LISTED: usize = 20;
const NONE: &str = "no session of Claude Code or Codex has worked in this project";

type Folders = [(&'static str, PathBuf)];

pub fn list(project: &Path, user: &Folders) -> Result<(), Failure> {
    let row = |path: PathBuf| {
        let read = Transcript::read(&path).ok()?;
        Some([read.id.clone(), read.agent.into(), local_time(changed(&path)), read.title().into()])
    };
    let rows: Vec<_> = find(project, user, None).into_iter().filter_map(row).take(MAX_LISTED).collect();
    if rows.is_empty() {
        progress(NONE);
        return Ok(());
    }
    print_table(["session", "agent", "changed", "title"], rows.into_iter())
}

fn choose(project: &Path, user: &Folders, id: Option<String>) -> Result<Transcript, String> {
    let Some(id) = id else {
        let latest = find(project, user, None).iter().find_map(|path| Transcript::read(path).ok());
        return latest.ok_or(format!("{NONE}; name an id or a file"));
    };
    if id.contains(['/', '.']) {
        return Transcript::read(Path::new(&id));
    }
    match &find(project, user, Some(&id))[..] {
        [only] => Transcript::read(only),
        [] => Err(format!("no session's id starts with {id:?}; `hames import --list-sessions` lists them")),
        several => Err(format!("{} sessions start with {id:?}; give more of the id", several.len())),
    }
}

pub async fn copy(
    runtime: &Runtime,
    setup: &Setup,
    project: &Path,
    user: &Folders,
    id: Option<String>,
) -> Result<(), Failure> {
    let transcript = choose(project, user, id).map_err(Failure::usage)?;
    if let [first, rest @ ..] = &transcript.broken_lines[..] {
        let more = if rest.is_empty() { String::new() } else { format!(", as are {} more", rest.len()) };
        progress(&format!("hames: line {first} is not JSON and is skipped{more}"));
    }
    let id = SessionId::try_from(transcript.id.clone()).unwrap_or_else(|_| hames_kernel::new_session_id());
    let events =
        transcript.events(&id, &setup.folder, project, &runtime.secrets(setup)?).map_err(Failure::failed)?;
    let store = runtime.store(setup)?;
    let epoch = store.create(&id).await.map_err(Failure::failed)?;
    let written = store.append(&id, epoch, &events, true).await;
    store.release(&id, epoch).await;
    if let Err(error) = written {
        let _reported_below = store.delete(&id).await;
        return Err(Failure::failed(format!("nothing was imported: {error}")));
    }
    store.mark_latest(&setup.folder, &id).await.map_err(Failure::failed)?;
    progress(&format!(
        "copied from {}: {}\n`hames --continue` goes on with it",
        transcript.agent,
        transcript.title()
    ));
    print(id.as_str())
}
