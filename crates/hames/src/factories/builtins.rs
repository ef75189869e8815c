//! The built-in parts, registered as anyone else's would be, and the rows that use them by default.

use std::sync::Arc;

use hames_agent::{Commands, DefaultDriver, Environment, HandOff, ProviderSide, SystemPrompt};
use hames_env::checkpoints::Recorder;
use hames_kernel::Exposure::{self, Deferred, Direct};
use hames_kernel::parts::Tool;
use hames_policy::{ExitPlan, Mode, Reviewer, Trial};
use hames_protocol::ModelProfile;
use hames_store::{JsonlStore, MemoryStore};
use hames_tools as tools;

use crate::config::absolute;
use crate::factories::telemetry::Telemetry;
use crate::factories::{environment, routing};
use crate::{Part, Row, Runtime, Wiring, factories};

/// Each default row's id and implementation, in the order in which parts are used.
pub const ROWS: &[(&str, &str)] = &[
    ("store", "jsonl"),
    ("env", "local"),
    ("model", routing::HTTP),
    ("driver", "default"),
    ("compactor", "hand-off"),
    ("checkpoints", "shadow"),
    ("observer.otel", "otel"),
    ("context.prompt", "prompt"),
    ("context.environment", "environment"),
    ("context.instructions", "instructions"),
    ("context.commands", "commands"),
    ("context.skills", "skills"),
    ("context.memory", "markdown-memory"),
    ("context.lsp", "lsp"),
    ("context.mode", "mode-notice"),
    ("context.goal", "goal"),
    ("policy.permissions", "permissions"),
    ("policy.hooks", "hooks"),
    ("policy.reviewer", "reviewer"),
    ("tool.shell", "shell"),
    ("tool.read", "read"),
    ("tool.write", "write"),
    ("tool.edit", "edit"),
    ("tool.grep", "grep"),
    ("tool.glob", "glob"),
    ("tool.todo", "todo"),
    ("tool.apply_patch", "apply_patch"),
    ("tool.job", "job"),
    ("tool.history", "history"),
    (factories::agents::ROW, "agents"),
    ("tool.code", "code"),
    ("tool.parts", "parts"),
    ("tool.web", "web"),
    ("tool.mcp", "mcp"),
    ("tool.ask_user", "ask_user"),
    ("tool.exit_plan", "exit_plan"),
    ("tool.tool_search", "tool_search"),
    ("tool.tool_call", "tool_call"),
];

/// Whether a default row is in use unless its `enabled` says otherwise.
pub fn is_enabled(id: &str, wiring: &Wiring) -> bool {
    match id {
        "policy.reviewer" | "observer.otel" => false,
        "checkpoints" => wiring.isolation.get() != Some(&hames_kernel::parts::Isolation::Remote),
        "context.instructions" | "context.memory" => !wiring.setup.bare,
        "context.skills" | "context.lsp" => {
            !wiring.setup.bare
                || wiring.packages.iter().any(|package| package.contents.feeds(&id["context.".len()..]))
        }
        "tool.ask_user" | "tool.exit_plan" => !wiring.setup.headless,
        _ => true,
    }
}

/// Below this window, the schemas of all tools would take a tenth of it, and the small models that
/// are served so do worse with each tool that they are offered.
const SMALL_WINDOW: u64 = 16_000;

/// How a tool is shown to the model unless its row says otherwise.
pub fn exposure(id: &str, mode: Mode, model: Option<&ModelProfile>) -> Exposure {
    let window = model.and_then(|model| model.context_window);
    let patches =
        model.and_then(|model| model.settings.get("edit_tool")).is_some_and(|tool| tool == "apply_patch");
    match id.strip_prefix("tool.").unwrap_or(id) {
        "grep" | "glob" | "todo" | "ask_user" | "tool_search" | "tool_call"
            if window.is_some_and(|window| window < SMALL_WINDOW) =>
        {
            Deferred
        }
        "edit" if patches => Deferred,
        "apply_patch" if !patches => Deferred,
        "exit_plan" if mode != Mode::Plan => Deferred,
        "job" | "history" | "parts" | "agent" | "code" | "web" | "context.lsp" | "context.memory" => Deferred,
        _ => Direct,
    }
}

pub fn register(runtime: Runtime) -> Runtime {
    runtime
        .with(
            "jsonl",
            plain(|wiring| Part::Store(Arc::new(JsonlStore::new(wiring.host.data_folder.clone())))),
        )
        .with("memory", plain(|_| Part::Store(Arc::<MemoryStore>::default())))
        .with("postgres", factories::postgres::build)
        .with(environment::LOCAL, |row, wiring| Ok(Part::Env(environment::local(row.settings()?, wiring)?.0)))
        // Whatever its settings, which a server's own flags may have meant for its coding sessions.
        .with("none", |_, _| Ok(Part::Env(Arc::new(hames_env::Absent))))
        .with("remote", |row, wiring| environment::remote(row.settings()?, wiring).map(Part::Env))
        .with(routing::HTTP, |row, wiring| routing::main_model(row.settings()?, wiring).map(Part::Model))
        .with("default", |row, _| Ok(Part::Driver(Arc::new(row.settings::<DefaultDriver>()?))))
        .with("hand-off", plain(|_| Part::Compactor(Arc::new(HandOff))))
        .with("provider", plain(|_| Part::Compactor(Arc::new(ProviderSide))))
        .with("prompt", |row, _| Ok(Part::Context(Arc::new(row.settings::<SystemPrompt>()?))))
        .with("environment", plain(|_| Part::Context(Arc::new(Environment))))
        .with("instructions", factories::skills::instructions)
        .with("skills", factories::skills::build)
        .with("markdown-memory", factories::memory::build)
        .with("lsp", factories::lsp::build)
        .with("hooks", factories::hooks::build)
        .with("web", factories::web::build)
        .with("mcp", factories::mcp::build)
        .with("commands", plain(|_| Part::Context(Arc::new(Commands))))
        .with("mode-notice", plain(|wiring| Part::Context(Arc::new(wiring.mode.clone()))))
        .with("permissions", plain(|wiring| Part::Policy(Arc::new(wiring.permissions()))))
        .with("shadow", |row, wiring| Ok(Part::Checkpoints(Arc::new(Recorder::new(wiring.shadow(row)?)))))
        .with("otel", |row, wiring| Ok(Part::Observer(Arc::new(Telemetry::new(row.settings()?, wiring)?))))
        .with("reviewer", reviewer)
        .with("review-trial", plain(|_| Part::Driver(Arc::new(Trial))))
        .with("ask_user", tool(tools::AskUser))
        .with(
            "exit_plan",
            plain(|wiring| {
                Part::Tool(Arc::new(ExitPlan { mode: wiring.mode.clone(), next: wiring.mode_after_plan() }))
            }),
        )
        .with("shell", |row, _| Ok(Part::Tool(Arc::new(row.settings::<tools::Shell>()?))))
        .with("read", tool(tools::Read))
        .with("write", tool(tools::Write))
        .with("edit", tool(tools::Edit))
        .with("grep", tool(tools::Grep))
        .with("glob", tool(tools::Glob))
        .with("todo", tool(tools::Todo))
        .with("apply_patch", tool(tools::ApplyPatch))
        .with("job", tool(tools::JobControl))
        .with("history", tool(tools::History))
        .with("parts", tool(tools::OwnParts))
        .with("agents", factories::agents::build)
        .with("acp", factories::workers::build)
        .with("code", plain(|_| Part::Tool(Arc::<tools::Code>::default())))
        .with("goal", plain(|_| Part::Context(Arc::new(hames_agent::Goal))))
        .with("script", script)
        .with("tool_search", tool(tools::ToolSearch))
        .with("tool_call", tool(tools::ToolCall))
}

/// A factory for a part that has no settings.
fn plain(build: impl Fn(&Wiring) -> Part) -> impl Fn(&Row, &Wiring) -> Result<Part, String> {
    move |row, wiring| row.no_settings().map(|()| build(wiring))
}

fn tool(tool: impl Tool + 'static) -> impl Fn(&Row, &Wiring) -> Result<Part, String> {
    let tool = Arc::new(tool);
    plain(move |_| Part::Tool(tool.clone()))
}

fn script(row: &Row, _: &Wiring) -> Result<Part, String> {
    let script = tools::Script::new(row.id.strip_prefix("tool.").unwrap_or(&row.id), row.settings()?);
    Ok(Part::Tool(Arc::new(script.map_err(|why| format!("{}: {why}", row.origin))?)))
}

fn reviewer(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let mut reviewer: Reviewer = row.settings()?;
    let bounds =
        reviewer.may_approve.iter().map(|bound| absolute(bound, &wiring.project, wiring.home().as_deref()));
    reviewer.may_approve =
        bounds.collect::<Result<_, _>>().map_err(|why| format!("parts.{}.may_approve: {why}", row.id))?;
    Ok(Part::Policy(Arc::new(reviewer)))
}
