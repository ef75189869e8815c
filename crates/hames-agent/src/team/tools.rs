//! The tools `agent`, `agent_control` and `tasks`. They have no effects of their own: each call of an agent passes the gate.

use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Tool, ToolError, TypedTool};
use hames_kernel::{CallContext, Turn, arguments};
use hames_protocol::{AgentState, AgentUpdated, CallStatus, Content, Effects, InputKind, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::job::Job;
use super::{BACKGROUND, Graph, Team};

type Output = Result<Vec<Content>, ToolError>;

fn replayable() -> Result<Effects, ToolError> {
    Ok(Effects { replayable: true, ..Effects::default() })
}

fn refused(why: impl std::fmt::Display) -> ToolError {
    ToolError::new(format!("{}{why}.", super::REFUSED))
}

/// In a task of the turn's, so that the agents are closed even if this call is given up on.
async fn outcome(call: &CallContext, work: impl Future<Output = (bool, String)> + Send + 'static) -> Output {
    match call.turn().spawn(work).await.map_err(|panic| ToolError::new(panic.to_string()))? {
        (true, text) => Ok(vec![Content::text(text)]),
        (false, message) => Err(ToolError::new(message).status(if call.is_cancelled() {
            CallStatus::Cancelled
        } else {
            CallStatus::Error
        })),
    }
}

fn own_agent(turn: &Turn, name: &str) -> Result<AgentUpdated, ToolError> {
    let all = turn.agents();
    let names = || Vec::from_iter(all.iter().rev().take(30).map(|record| record.name.as_str())).join(", ");
    let found =
        all.iter().rfind(|record| record.name == name && turn.agent_id(&record.key) == record.session);
    found.cloned().ok_or_else(|| {
        format!("You have no agent {name}. Leave `id` out, or use one of these: {}.", names()).into()
    })
}

pub struct Agent(pub Arc<Team>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AgentArgs {
    prompt: String,
    #[serde(alias = "subagent_type")]
    role: Option<String>,
    /// Send the prompt to this agent of yours instead
    id: Option<String>,
    /// Go on meanwhile; its report comes as a message
    #[serde(default, alias = "run_in_background")]
    background: bool,
    /// Give it a copy of this conversation
    #[serde(default)]
    fork: bool,
    /// It edits a copy of the project, which is merged when it is done
    #[serde(default)]
    worktree: bool,
    /// A command that must pass
    verify: Option<String>,
    /// So many try, each in a worktree; the cheapest that passes is kept
    attempts: Option<u32>,
    /// Some models are trained to send this.
    #[serde(rename = "description")]
    #[schemars(skip)]
    _description: Option<String>,
}

impl Agent {
    fn job(&self, arguments: &Value, call: &CallContext) -> Result<(Job, bool), ToolError> {
        let AgentArgs { prompt, role, id, background, fork, worktree, verify, attempts, .. } =
            arguments::parse("agent", arguments)?;
        let message = format!("call:{}", call.id().1);
        let mut job = Job {
            key: message.clone(),
            message,
            name: None,
            prompt,
            role,
            fork,
            worktree,
            verify,
            attempts: attempts.unwrap_or(1),
        };
        if let Some(AgentUpdated { key, role, worktree, .. }) =
            id.map(|name| own_agent(call.turn(), &name)).transpose()?
        {
            job = Job { key, role: Some(role), worktree, fork: false, attempts: 1, ..job };
        }
        job.check(&self.0).map(|()| (job, background)).map_err(refused)
    }
}

#[async_trait]
impl Tool for Agent {
    fn spec(&self) -> ToolSpec {
        let description = format!("{}{}", include_str!("texts/agent.md").trim_end(), self.0.roles.lines());
        ToolSpec::new("agent".into(), description, arguments::schema::<AgentArgs>())
    }

    async fn effects(&self, arguments: &Value, call: &CallContext) -> Result<Effects, ToolError> {
        self.job(arguments, call).and_then(|_| replayable())
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Output {
        let ((job, background), team, turn) =
            (self.job(arguments, call)?, self.0.clone(), call.turn().clone());
        let (id, kept) = (turn.agent_id(&job.key), format!("{BACKGROUND}{}", job.message));
        if job.key != job.message && turn.agent(&id).is_some_and(|record| record.state.is_active()) {
            let said = match turn.open_agent(&id) {
                Some(agent) => agent
                    .add_input(InputKind::Steer, vec![Content::text(&job.prompt)])
                    .await
                    .map_err(|error| error.to_string()),
                None => Err("It is only just starting, or ending. Send this again.".into()),
            };
            return Ok(said.map(|_| vec![Content::text("It is at work, and gets this at its next step.")])?);
        }
        if !background {
            return outcome(call, async move {
                let report = team.run(&turn, &job).await;
                (report.state == AgentState::Done, report.text())
            })
            .await;
        }
        // After a restart, it may have been taken up already.
        if turn
            .agent(&id)
            .is_none_or(|record| record.answered.is_none_or(|(message, _)| message != job.message))
            && turn.value(&kept).is_none()
        {
            team.enlist(&turn, &job).await.map_err(refused)?;
            turn.set_value(&kept, json!(job)).await.map_err(refused)?;
            team.run_in_background(&turn, job.clone());
        }
        let is_its =
            |record: &AgentUpdated| record.key == job.key || record.key.starts_with(&format!("{}/", job.key));
        let names = Vec::from_iter(turn.agents().into_iter().filter(is_its).map(|record| record.name));
        Ok(vec![Content::text(format!(
            "Agent {} is at work. Its report comes as a message, and waiting for that costs nothing: just end your reply.",
            names.join(", ")
        ))])
    }
}

pub struct Control;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Wait,
    Stop,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlArgs {
    action: Action,
    id: Option<String>,
}

#[async_trait]
impl TypedTool for Control {
    type Args = ControlArgs;
    const NAME: &'static str = "agent_control";
    const DESCRIPTION: &'static str = include_str!("texts/control.md");

    async fn effects(&self, _: &ControlArgs, _: &CallContext) -> Result<Effects, ToolError> {
        replayable()
    }

    async fn run(&self, ControlArgs { action, id }: ControlArgs, call: &CallContext) -> Output {
        let turn = call.turn();
        let meant =
            id.map_or_else(|| Ok(turn.agents()), |name| own_agent(turn, &name).map(|record| vec![record]))?;
        let ids = Vec::from_iter(meant.into_iter().map(|record| record.session));
        let is_active = |id: &&_| turn.agent(id).is_some_and(|record| record.state.is_active());
        // One that is only just starting has no turn to stop yet.
        while action == Action::Stop && !turn.is_stopped() && ids.iter().any(|id| is_active(&id)) {
            for agent in ids.iter().filter(is_active).filter_map(|id| turn.open_agent(id)) {
                agent.interrupt().await.map_err(|error| error.to_string())?;
            }
            let _or_again =
                tokio::time::timeout(std::time::Duration::from_millis(100), turn.await_agents(&ids)).await;
        }
        if action == Action::Wait {
            turn.await_agents(&ids)
                .await
                .map_err(|halt| ToolError::new(halt.to_string()).status(CallStatus::Cancelled))?;
        }
        let line = |record: AgentUpdated| {
            format!("{} ({}): {} {}\n", record.name, record.task, record.state.name(), record.detail)
        };
        let lines: String = ids.iter().filter_map(|id| turn.agent(id)).map(line).collect();
        Ok(vec![Content::text(if lines.is_empty() { "You have started no agent.".into() } else { lines })])
    }
}

pub struct Tasks(pub Arc<Team>);

#[async_trait]
impl TypedTool for Tasks {
    type Args = Graph;
    const NAME: &'static str = "tasks";
    const DESCRIPTION: &'static str = include_str!("texts/tasks.md");

    /// Exclusive, as two graphs could name the same task.
    async fn effects(&self, graph: &Graph, _: &CallContext) -> Result<Effects, ToolError> {
        graph
            .check(&self.0)
            .map(|()| Effects { exclusive: true, replayable: true, ..Effects::default() })
            .map_err(refused)
    }

    async fn run(&self, graph: Graph, call: &CallContext) -> Output {
        let (team, turn) = (self.0.clone(), call.turn().clone());
        outcome(call, async move { graph.run(&team, &turn).await }).await
    }
}
