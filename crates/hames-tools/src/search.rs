//! `grep` and `glob`.

use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Entry, Hit, Search, ToolError, TypedTool};
use hames_protocol::{CallStatus, Effects};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Output, paths, said};

const MAX_HITS: usize = 500;
const MAX_CONTEXT: usize = 50;
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Searches inside files.
pub struct Grep;

/// Finds files by name.
pub struct Glob;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GrepArgs {
    /// Start with (?i) to ignore case
    pattern: String,
    path: Option<String>,
    /// Only files like this, such as *.py
    #[serde(alias = "include")]
    glob: Option<String>,
    /// Lines around each match
    context: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GlobArgs {
    pattern: String,
    path: Option<String>,
}

#[async_trait]
impl TypedTool for Grep {
    type Args = GrepArgs;
    const NAME: &'static str = "grep";
    const DESCRIPTION: &'static str = include_str!("descriptions/grep.md");

    async fn effects(&self, args: &GrepArgs, call: &CallContext) -> Result<Effects, ToolError> {
        paths::reading(call, args.path.as_deref().unwrap_or(".")).await
    }

    async fn run(&self, args: GrepArgs, call: &CallContext) -> Output {
        let (glob, context) =
            (args.glob.filter(|glob| !glob.is_empty()), args.context.unwrap_or(0).min(MAX_CONTEXT));
        let nothing = "No line matches. Try a shorter pattern, or read the file.";
        find(
            call,
            args.path,
            Search { pattern: Some(args.pattern), glob, context, ..Search::default() },
            nothing,
        )
        .await
    }
}

#[async_trait]
impl TypedTool for Glob {
    type Args = GlobArgs;
    const NAME: &'static str = "glob";
    const DESCRIPTION: &'static str = include_str!("descriptions/glob.md");

    async fn effects(&self, args: &GlobArgs, call: &CallContext) -> Result<Effects, ToolError> {
        paths::reading(call, args.path.as_deref().unwrap_or(".")).await
    }

    async fn run(&self, args: GlobArgs, call: &CallContext) -> Output {
        let nothing =
            "No file has such a name. The pattern * lists all files, and grep searches inside them.";
        find(call, args.path, Search { glob: Some(args.pattern), ..Search::default() }, nothing).await
    }
}

async fn find(call: &CallContext, path: Option<String>, search: Search, nothing: &str) -> Output {
    let root = paths::resolve(call, path.as_deref().unwrap_or(".")).await?.path;
    let found = tokio::select! {
        found = call.env().search(Search { root: root.clone(), limit: MAX_HITS, time_limit: TIME_LIMIT, ..search }) => found?,
        () = call.cancelled() => return Err(ToolError::new("The search was cancelled.").status(CallStatus::Cancelled)),
    };
    if found.hits.is_empty() && !found.partial {
        return match call.env().read(&root).await {
            Ok(Entry::Missing) => Err(paths::missing(call, &root).await),
            _ => said(nothing),
        };
    }
    let (mut text, mut partial) = (String::new(), found.partial);
    for Hit { path, line, text: content, cut, matched } in found.hits {
        if text.len() > call.output_limit() {
            partial = true;
            break;
        }
        text += &paths::shown(call, &path);
        if line > 0 {
            let content =
                if cut { format!("[...]{}[...]", call.secrets().mask_cut(content)) } else { content };
            text += &if matched { format!(":{line}:{content}") } else { format!("-{line}-{content}") };
        }
        text.push('\n');
    }
    said(text + if partial { "[There may be more. Narrow the pattern or the path.]" } else { "" })
}
