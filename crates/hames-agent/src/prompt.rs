//! The system prompt, and what the model is told of its surroundings.

use std::collections::VecDeque;
use std::path::Path;

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest};
use hames_protocol::Fragment;
use ignore::WalkBuilder;
use serde::Deserialize;

/// Enough to orient the model, at about 150 tokens.
const LISTING_BYTES: usize = 500;
const MAX_NAMES_READ: usize = 200;

/// The system prompt. Its fields are the settings of its row.
#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SystemPrompt {
    /// Takes the place of the built-in prompt.
    text: Option<String>,
}

#[async_trait]
impl Context for SystemPrompt {
    async fn system(&self, _: &ContextRequest<'_>) -> Option<String> {
        Some(self.text.as_deref().unwrap_or(include_str!("prompt.md")).trim_end().into())
    }
}

/// The system, the date and the first files. It names no absolute path: a weak model that sees one invents more.
pub struct Environment;

#[async_trait]
impl Context for Environment {
    async fn system(&self, request: &ContextRequest<'_>) -> Option<String> {
        Some(format!(
            "Started on {} ({}). Files in the project folder: {}",
            today(),
            std::env::consts::OS,
            listing(request.folder)
        ))
    }

    /// Only on a later day: beside the task, a weak model takes the date for a part of it.
    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let later = Some(today()).filter(|today| !request.system.contains(today));
        Ok(Vec::from_iter(later.map(|today| Fragment::new("date", format!("Today is {today}.")))))
    }
}

fn today() -> String {
    jiff::ZonedDateTime::now().date().to_string()
}

/// Paths below `root`. Folders are opened, nearest first, for as long as the list stays short.
fn listing(root: &Path) -> String {
    let children = |folder: &str| -> Vec<String> {
        let entries = WalkBuilder::new(root.join(folder))
            .max_depth(Some(1))
            .git_global(false)
            .build()
            .flatten()
            .skip(1);
        let name = |entry: ignore::DirEntry| {
            let slash = if entry.file_type().is_some_and(|kind| kind.is_dir()) { "/" } else { "" };
            format!("{folder}{}{slash}", entry.file_name().to_string_lossy().replace(char::is_control, "?"))
        };
        let mut names: Vec<_> = entries.take(MAX_NAMES_READ).map(name).collect();
        names.sort();
        names
    };
    let size = |paths: &[String]| paths.iter().map(|path| path.len() + 2).sum::<usize>();
    let mut paths = children("");
    if size(&paths) > LISTING_BYTES {
        while size(&paths) > LISTING_BYTES {
            paths.pop();
        }
        return paths.join(", ") + " and more";
    }
    let mut closed: VecDeque<_> = paths.iter().filter(|path| path.ends_with('/')).cloned().collect();
    while let Some(folder) = closed.pop_front() {
        let inside = children(&folder);
        if size(&paths) + size(&inside) > LISTING_BYTES {
            break;
        }
        closed.extend(inside.iter().filter(|path| path.ends_with('/')).cloned());
        paths.retain(|path| *path != folder || inside.is_empty());
        paths.extend(inside);
    }
    paths.sort();
    if paths.is_empty() { "(none)".into() } else { paths.join(", ") }
}
