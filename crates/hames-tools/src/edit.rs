use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Change, ToolError, TypedTool};
use hames_protocol::{Effects, Hash};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::text::document::Document;
use crate::text::matching;
use crate::{Output, paths, said, seen};

/// Tells the model that its text was not quite the file's.
pub const LOOSE: &str =
    " The match was loose: spacing, quotes or case differed, and the file's own were kept.";

/// Replaces text in a file.
pub struct Edit;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    #[serde(alias = "file_path")]
    path: String,
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

#[async_trait]
impl TypedTool for Edit {
    type Args = Args;
    const NAME: &'static str = "edit";
    const DESCRIPTION: &'static str = include_str!("descriptions/edit.md");

    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        let file = paths::resolve(call, &args.path).await?;
        if !file.path.starts_with(call.project()) {
            // More often invented than meant, and then the right path helps more than a refusal.
            paths::file_bytes(call, &file.path).await?;
        }
        Ok(paths::writing([file]))
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let path = paths::resolve(call, &args.path).await?.path;
        let name = paths::shown(call, &path);
        let old = paths::file_bytes(call, &path).await?;
        let document =
            Document::decode(&old).map_err(|problem| format!("{name} {problem}, so it cannot be edited."))?;
        let (from, to) = (args.old_string.replace("\r\n", "\n"), args.new_string.replace("\r\n", "\n"));
        let retry = |problem: &str| {
            let lines = matching::Lines::new(&document.text);
            ToolError::new(format!(
                "{problem}, so nothing was changed. {}\nCall edit again with old_string copied exactly from it, and new_string as that text should become.",
                lines.nearest(&to.lines().collect::<Vec<_>>())
            ))
        };
        let (splices, loose) = match (from.is_empty(), document.text.is_empty()) {
            (true, true) => (vec![(0..0, to.clone())], false),
            (true, false) => return Err(retry("old_string is empty")),
            _ if from == to => return Err(retry("old_string and new_string are the same")),
            _ => matching::edit(&document.text, &from, &to, args.replace_all)?,
        };
        let new = document.splice(&splices)?;
        if new == old {
            return Err(retry("The file already reads like new_string"));
        }
        let expected = Some(Hash::of(&old));
        crate::saving::save(call, vec![Change::new(path.clone(), expected, Some(new.clone()))]).await?;
        seen::carry_over(call, &path, expected, &new);
        let place = match &splices[..] {
            [(range, _)] => format!("at line {}", document.text[..range.start].matches('\n').count() + 1),
            several => format!("in {} places", several.len()),
        };
        said(format!("Edited {name} {place}.{}", if loose { LOOSE } else { "" }))
    }
}
