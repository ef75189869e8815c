use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Change, Entry, Resolved, ToolError, TypedTool};
use hames_protocol::{Effects, Hash};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::edit::LOOSE;
use crate::text::document::Document;
use crate::text::patch::{self, Action, FilePatch};
use crate::{Output, paths, said, seen, write};

/// Applies a patch to several files, all of them or none.
pub struct ApplyPatch;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    /// The whole patch
    #[serde(alias = "patch")]
    input: String,
}

#[async_trait]
impl TypedTool for ApplyPatch {
    type Args = Args;
    const NAME: &'static str = "apply_patch";
    const DESCRIPTION: &'static str = include_str!("descriptions/apply_patch.md");

    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        let mut files = Vec::new();
        for file in patch::parse(&args.input)? {
            files.push(source(call, &file).await?);
            if let Action::Update { move_to: Some(target), .. } = file.action {
                files.push(paths::resolve(call, target).await?);
            }
        }
        Ok(paths::writing(files))
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let (mut draft, mut report) = (Draft { call, files: BTreeMap::new() }, Vec::new());
        for file in patch::parse(&args.input)? {
            let unchanged = |error: ToolError| {
                ToolError::new(format!("No file was changed. In {}: {error}", file.path)).status(error.status)
            };
            report.push(draft.apply(&file).await.map_err(unchanged)?);
        }
        let changes: Vec<_> = draft
            .files
            .into_values()
            .filter(|change| change.content.as_ref().map(Hash::of) != change.expected)
            .collect();
        if changes.is_empty() {
            return Err(ToolError::new(
                "The patch changes nothing. Mark removed lines with `-` and added ones with `+`.",
            ));
        }
        crate::saving::save(call, changes.clone()).await?;
        for Change { path, expected, content, .. } in &changes {
            content.iter().for_each(|content| seen::carry_over(call, path, *expected, content));
        }
        said(report.join("\n"))
    }
}

/// The file that a section acts on. Deleting or moving a symbolic link means the link, not its target.
async fn source(call: &CallContext, file: &FilePatch<'_>) -> Result<Resolved, ToolError> {
    let path = paths::absolute(call, file.path)?;
    match (&file.action, path.parent().zip(path.file_name())) {
        (Action::Delete | Action::Update { move_to: Some(_), .. }, Some((folder, name))) => {
            Ok(Resolved::new(call.env().resolve(folder).await?.path.join(name)))
        }
        _ => Ok(call.env().resolve(&path).await?),
    }
}

/// The files as the patch has left them so far. A later section sees an earlier one's work.
struct Draft<'a> {
    call: &'a CallContext,
    files: BTreeMap<PathBuf, Change>,
}

impl Draft<'_> {
    async fn file(&mut self, path: &Path) -> Result<&mut Change, ToolError> {
        let slot = match self.files.entry(path.into()) {
            Occupied(known) => return Ok(known.into_mut()),
            Vacant(slot) => slot,
        };
        let content = match self.call.read(path).await? {
            Entry::Folder(names) => return Err(paths::is_folder(self.call, path, &names)),
            Entry::File(bytes) => Some(bytes),
            Entry::Missing => None,
        };
        Ok(slot.insert(Change::new(path.into(), content.as_ref().map(Hash::of), content)))
    }

    /// Returns the line that reports it.
    async fn apply(&mut self, file: &FilePatch<'_>) -> Result<String, ToolError> {
        let call = self.call;
        let path = source(call, file).await?.path;
        let name = paths::shown(call, &path);
        let change = self.file(&path).await?;
        let (move_to, hunks, old) = match (&file.action, change.content.take()) {
            (Action::Add(content), old) => {
                change.content = Some(write::replacement(call, &path, old.as_deref(), content)?);
                return Ok(format!("Added {name}."));
            }
            (_, None) => return Err(paths::missing(call, &path).await),
            (Action::Delete, Some(_)) => return Ok(format!("Deleted {name}.")),
            (Action::Update { move_to, hunks }, Some(old)) => (move_to, hunks, old),
        };
        let (new, loose) = if hunks.is_empty() {
            (old, false)
        } else {
            let document = Document::decode(&old).map_err(|problem| format!("the file {problem}."))?;
            let (splices, loose) = patch::splices(&document.text, hunks)?;
            (document.splice(&splices)?, loose)
        };
        let note = if loose { LOOSE } else { "" };
        let Some(target) = move_to else {
            change.content = Some(new);
            return Ok(format!("Updated {name}.{note}"));
        };
        let moved = self.file(&paths::resolve(call, target).await?.path).await?;
        if moved.content.replace(new).is_some() {
            return Err(
                format!("{target} already exists. To replace it, delete it earlier in the patch.").into()
            );
        }
        moved.like = Some(path);
        Ok(format!("Moved {name} to {}.{note}", paths::shown(call, &moved.path)))
    }
}
