use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Change, Entry, ToolError, TypedTool};
use hames_protocol::{Effects, Hash};
use schemars::JsonSchema;
use serde::Deserialize;
use similar::TextDiff;

use crate::text::document::Document;
use crate::{Output, paths, said, seen};

/// Creates a file, or replaces one that the model has seen.
pub struct Write;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    #[serde(alias = "file_path")]
    path: String,
    content: String,
}

#[async_trait]
impl TypedTool for Write {
    type Args = Args;
    const NAME: &'static str = "write";
    const DESCRIPTION: &'static str = include_str!("descriptions/write.md");

    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        if args.path.ends_with('/') {
            return Err(ToolError::new("The path must name a file. Its folders are created as needed."));
        }
        Ok(paths::writing([paths::resolve(call, &args.path).await?]))
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let path = paths::resolve(call, &args.path).await?.path;
        let name = paths::shown(call, &path);
        let old = match call.read(&path).await? {
            Entry::Folder(names) => return Err(paths::is_folder(call, &path, &names)),
            Entry::File(bytes) => Some(bytes),
            Entry::Missing => None,
        };
        let new = replacement(call, &path, old.as_deref(), &args.content)?;
        if old.as_ref() == Some(&new) {
            return said(format!("{name} already has exactly this content, so nothing changed."));
        }
        let expected = old.as_ref().map(Hash::of);
        crate::saving::save(call, vec![Change::new(path.clone(), expected, Some(new.clone()))]).await?;
        seen::record(call, &path, &new);
        said(format!("{} {name}.", if old.is_some() { "Replaced" } else { "Created" }))
    }
}

/// The bytes that put `content` in place of `old`. Refuses to destroy what the model has not seen,
/// and shows it that, so that a second try can succeed.
pub fn replacement(
    call: &CallContext,
    path: &Path,
    old: Option<&[u8]>,
    content: &str,
) -> Result<Vec<u8>, ToolError> {
    let Some(old) = old.filter(|old| !old.is_empty() && *old != content.as_bytes()) else {
        return Ok(content.into());
    };
    let name = paths::shown(call, path);
    let document = Document::decode(old).map_err(|problem| {
        format!("{name} exists and {problem}. To replace it, remove it with shell first.")
    })?;
    let (why, details) = match seen::version(call, path) {
        Some(version) if version == Hash::of(old) => return Ok(document.rewrite(content)?),
        Some(_) => {
            let diff =
                TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&*document.text, content);
            (
                "has changed on disk since you read it",
                format!(
                    "Your write would have made this change:\n{}",
                    diff.unified_diff().header("on disk", "yours")
                ),
            )
        }
        None => ("already exists, and you have not read it", format!("It holds:\n{}", document.text)),
    };
    let refusal = format!("Nothing was written: {name} {why}.");
    if details.len() > call.output_limit() {
        return Err(format!("{refusal} Read it, then change it with edit.").into());
    }
    seen::record(call, path, old);
    Err(format!(
        "{refusal} {}\nTry again: change part of it with edit, or write it with all that must stay.",
        details.trim_end()
    )
    .into())
}
