//! `hames run`.

use std::path::Path;

use hames_agent::team::{Graph, REFUSED};
use hames_protocol::OnlyCall;

use super::args::ExecArgs;
use super::{Failure, exec, files};

const SHAPE: &str = "Each [[task]] needs an id and a prompt, and may have a list such as after = [\"ID\"]";

pub async fn run(mut args: ExecArgs) -> Result<(), Failure> {
    let path = args.prompt.take().unwrap_or_default();
    if args.goal.is_some() || args.output_schema.is_some() || !args.image.is_empty() {
        return Err(Failure::usage(
            "--goal, --output-schema and --image belong to `hames exec`; a task has `verify`",
        ));
    }
    let text = files::read_text("the tasks", Path::new(&path))?;
    let graph: Graph = files::from_toml(Path::new(&path), &text, SHAPE)?;
    graph.order().map_err(|why| Failure::usage(format!("{path}: {why}")))?;
    exec::run(args, Some(OnlyCall { tool: "tasks".into(), arguments: serde_json::json!(graph) }))
        .await
        .map_err(|failure| match failure.message.strip_prefix(REFUSED) {
            Some(why) => Failure::usage(format!("{path}: {why}")),
            None if failure.message.starts_with("There is no tool `tasks`") => Failure::usage(
                "this configuration has no agents; use another profile, or set parts.tool.agent.enabled",
            ),
            None => failure,
        })
}
