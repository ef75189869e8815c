//! What the model's paths mean, and how paths are shown to it.
//!
//! Results show relative paths wherever they can: a weak model that sees an absolute path invents more.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hames_kernel::CallContext;
use hames_kernel::parts::{Entry, Resolved, Search, ToolError};
use hames_protocol::Effects;
use serde_json::json;

const WORKING_FOLDER: &str = "cwd";
const MAX_NAMES: usize = 40;

/// The one folder in which commands start and relative paths begin.
pub fn working_folder(call: &CallContext) -> PathBuf {
    // Kept with the folder that it was reached from, so it lapses if the session moves.
    let kept = call.value(WORKING_FOLDER).filter(|kept| kept["from"].as_str() == call.folder().to_str());
    kept.and_then(|kept| Some(kept["to"].as_str()?.into())).unwrap_or_else(|| call.folder().into())
}

pub fn set_working_folder(call: &CallContext, folder: &Path) {
    call.set_value(WORKING_FOLDER, json!({"from": call.folder().to_str(), "to": folder.to_str()}));
}

pub fn absolute(call: &CallContext, path: &str) -> Result<PathBuf, ToolError> {
    if path == "~" || path.starts_with("~/") {
        return Err(ToolError::new("`~` is not expanded here. Give a relative path, or the full one."));
    }
    Ok(working_folder(call).join(path))
}

pub async fn resolve(call: &CallContext, path: &str) -> Result<Resolved, ToolError> {
    Ok(call.env().resolve(&absolute(call, path)?).await?)
}

/// A path that the model can hand back as it is.
pub fn shown(call: &CallContext, path: &Path) -> String {
    let here = working_folder(call);
    let mut ancestors = here
        .ancestors()
        .enumerate()
        .take_while(|(ups, folder)| *ups == 0 || folder.starts_with(call.project()));
    let relative = ancestors
        .find_map(|(ups, folder)| Some(Path::new(&"../".repeat(ups)).join(path.strip_prefix(folder).ok()?)));
    let text = relative.as_deref().unwrap_or(path).display().to_string();
    if text.is_empty() { ".".into() } else { text }
}

pub async fn reading(call: &CallContext, path: &str) -> Result<Effects, ToolError> {
    let Resolved { path, hard_linked, .. } = resolve(call, path).await?;
    Ok(Effects { reads: vec![path], exclusive: hard_linked, replayable: true, ..Effects::default() })
}

pub fn writing(files: impl IntoIterator<Item = Resolved>) -> Effects {
    let mut effects = Effects::default();
    for Resolved { path, hard_linked, .. } in files {
        effects.writes.push(path);
        effects.exclusive |= hard_linked;
    }
    effects
}

/// The bytes of the file at `path`, or an error that points to the file that was meant.
pub async fn file_bytes(call: &CallContext, path: &Path) -> Result<Vec<u8>, ToolError> {
    match call.read(path).await? {
        Entry::File(bytes) => Ok(bytes),
        Entry::Folder(names) => Err(is_folder(call, path, &names)),
        Entry::Missing => Err(missing(call, path).await),
    }
}

pub fn is_folder(call: &CallContext, path: &Path, names: &[String]) -> ToolError {
    ToolError::new(format!(
        "{} is a folder. Try again with the path of a file. The folder holds: {}",
        shown(call, path),
        some_of(names)
    ))
}

pub async fn missing(call: &CallContext, path: &Path) -> ToolError {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let glob =
        name.chars().map(|c| if c.is_alphanumeric() || "._- ".contains(c) { c } else { '?' }).collect();
    let search = Search {
        root: call.project().into(),
        glob: Some(glob),
        limit: 5,
        time_limit: Duration::from_secs(1),
        ..Search::default()
    };
    let namesakes: Vec<_> = call
        .env()
        .search(search)
        .await
        .unwrap_or_default()
        .hits
        .iter()
        .map(|hit| shown(call, &hit.path))
        .collect();
    let mut message = format!("{} does not exist.", shown(call, path));
    if !namesakes.is_empty() {
        return ToolError::new(format!("{message} Try again with the path {}", namesakes.join(" or ")));
    }
    let parent = path.parent().filter(|parent| parent.starts_with(call.project())).map(Path::to_owned);
    for folder in parent.into_iter().chain([working_folder(call), call.project().into()]) {
        if let Ok(Entry::Folder(names)) = call.env().read(&folder).await {
            let paths: Vec<_> = names
                .iter()
                .filter(|name| *name != ".git/")
                .map(|name| shown(call, &folder.join(name)))
                .collect();
            message += &format!(" To create it, use write. These exist: {}", some_of(&paths));
            break;
        }
    }
    ToolError::new(message)
}

fn some_of(names: &[String]) -> String {
    match names.len() {
        0 => "(nothing)".into(),
        1..=MAX_NAMES => names.join(", "),
        count => format!("{} and {} more", names[..MAX_NAMES].join(", "), count - MAX_NAMES),
    }
}
