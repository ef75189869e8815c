//! Edits by anchors such as `12:a3f0`: a line's number and the start of its hash. The model need not repeat the
//! old text, and an edit from a stale view is refused.

use std::path::PathBuf;

use hames::CallContext;
use hames::parts::{Change, Entry, ToolError, TypedTool};
use hames::protocol::{Content, Effects, Hash};

pub struct LineHashEdit;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    /// The anchor of the first line to replace. Leave it out to see the anchors
    from: Option<String>,
    /// The anchor of the last; by default, the first
    to: Option<String>,
    /// The new lines
    #[serde(default)]
    text: String,
}

fn anchor(index: usize, line: &str) -> String {
    format!("{}:{}", index + 1, &Hash::of(line).to_string()[..4])
}

fn anchored(text: &str) -> String {
    text.lines().enumerate().map(|(index, line)| format!("{}|{line}\n", anchor(index, line))).collect()
}

async fn real_path(args: &Args, call: &CallContext) -> Result<PathBuf, ToolError> {
    Ok(call.env().resolve(&call.folder().join(&args.path)).await?.path)
}

#[async_trait::async_trait]
impl TypedTool for LineHashEdit {
    type Args = Args;
    const NAME: &'static str = "edit";
    const DESCRIPTION: &'static str = "Replace lines of a file. Call it with only `path` first, to get each line's anchor, such as 12:a3f0.";

    /// The gate judges these, the sandbox holds the call to them, and undo records what is written.
    async fn effects(&self, args: &Args, call: &CallContext) -> Result<Effects, ToolError> {
        let paths = vec![real_path(args, call).await?];
        Ok(match args.from {
            Some(_) => Effects { writes: paths, ..Effects::default() },
            None => Effects { reads: paths, replayable: true, ..Effects::default() },
        })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let path = real_path(&args, call).await?;
        let Entry::File(bytes) = call.env().read(&path).await? else {
            return Err(ToolError::new(format!("{} is not a file.", args.path)));
        };
        let old = String::from_utf8(bytes).map_err(|_| ToolError::new("The file is not UTF-8."))?;
        let Some(from) = &args.from else { return Ok(vec![Content::text(anchored(&old))]) };
        let find =
            |wanted: &str| old.lines().enumerate().position(|(index, line)| anchor(index, line) == wanted);
        let range =
            find(from).zip(find(args.to.as_ref().unwrap_or(from))).filter(|(first, last)| first <= last);
        let (first, last) = range.ok_or_else(|| {
            format!(
                "No lines have these anchors, so nothing was changed. The file is now:\n{}",
                anchored(&old)
            )
        })?;
        let (lines, ending) =
            (Vec::from_iter(old.split_inclusive('\n')), if old.contains("\r\n") { "\r\n" } else { "\n" });
        let middle: String = args.text.lines().flat_map(|line| [line, ending]).collect();
        let new = lines[..first].concat() + &middle + &lines[last + 1..].concat();
        let change = Change::new(path, Some(Hash::of(&old)), Some(new.clone().into()));
        call.env().write(vec![change]).await?;
        Ok(vec![Content::text(anchored(&new))])
    }
}
