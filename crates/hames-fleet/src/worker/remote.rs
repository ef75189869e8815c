//! The tool `remote_agent`: an agent that is a session of the fleet itself, and so may run on any worker.
//!
//! Its id follows from the call's, and each step here can be repeated. So its root leaves its worker while it waits,
//! and the call simply runs again when the agent has ended.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use hames::{Part, Runtime};
use hames_kernel::parts::{Change, Command, Tool, ToolError};
use hames_kernel::{CallContext, Delegation, Role, TreeLimits, Turn, end_of, glance, shorten};
use hames_protocol::methods::{InterruptParams, Setting, Setup, StartParams};
use hames_protocol::*;
use hames_server::Composer;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::custody::Custody;
use crate::batch::derived_ids;
use crate::fleet::{Address, Result, failed, invalid, query, store_error};
use crate::mailbox::answer_topic;
use crate::vault::new_id;

const NAME: &str = "remote_agent";
const ROLE: &str = "remote";
const POLL: Duration = Duration::from_secs(2);
const AT_WORK: &str =
    "(in_turn OR EXISTS (SELECT FROM fleet.requests WHERE session = key AND outcome IS NULL))";

struct RemoteAgent {
    custody: Arc<Custody>,
    limits: TreeLimits,
    merging: Mutex<()>,
}

/// Adds the tool to a session, under the limits of its other agents.
pub fn offer(custody: &Arc<Custody>, runtime: Runtime, setup: &mut Setup) -> Result<Runtime> {
    let defaults = &custody.worker.sites[&custody.address.tenant].defaults;
    let (settings, usual) =
        (runtime.configuration(defaults).map_err(invalid)?.settings, TreeLimits::default());
    let number = |key: &str| {
        settings.iter().find(|setting| setting.key == format!("parts.tool.agent.{key}"))?.value.as_u64()
    };
    let limits = TreeLimits {
        count: number("max_agents").unwrap_or(usual.count),
        parallel: number("max_parallel").map_or(usual.parallel, |most| most as usize),
        ..usual
    };
    let tool = Arc::new(RemoteAgent { custody: custody.clone(), limits, merging: Mutex::default() });
    let (key, source) = (format!("parts.tool.{NAME}.use"), "the fleet".into());
    setup.settings.push(Setting { key, value: NAME.into(), source });
    Ok(runtime.with(NAME, move |_, _| Ok(Part::Tool(tool.clone()))))
}

impl Custody {
    /// Interrupts one of its remote agents, or all.
    pub async fn stop_agents(&self, only: Option<&SessionId>) -> Result {
        let (fleet, tenant) = (&self.worker.fleet, &self.address.tenant);
        let sql = format!(
            "SELECT key, own.id FROM fleet.sessions own JOIN hames.sessions USING (key)
            WHERE root = $1 AND own.id = coalesce($3, own.id) AND {AT_WORK} AND fleet.holds($1, $2)"
        );
        for row in query!(fleet, &sql, self.key, self.fence(), only.map(SessionId::as_str))? {
            // One that is on a worker hears of it at once, and the sweep signals any other.
            let params = json!({"session": row.get::<_, &str>(1)});
            fleet.post(tenant, row.get(0), new_id(), InterruptParams::NAME, &params).await?;
        }
        Ok(())
    }

    /// Tells the session that this one works for that it has ended.
    pub async fn wake_root(&self) -> Result {
        let (fleet, Some(root)) = (&self.worker.fleet, &self.root) else { return Ok(()) };
        fleet.database.publish(&answer_topic(self.key), "");
        let root = Address { tenant: self.address.tenant.clone(), session: root.clone() };
        fleet.signal(&root, "", 0).await.map_err(failed)
    }
}

fn prompt(arguments: &Value) -> Result<&str, ToolError> {
    let prompt = arguments["prompt"].as_str().filter(|prompt| !prompt.trim().is_empty());
    prompt.ok_or_else(|| ToolError::new("No agent was started: give its task as `prompt`."))
}

impl RemoteAgent {
    /// Returns its key, and the id of the request that starts its turn.
    async fn start(&self, address: &Address, prompt: &str) -> Result<(i64, i64)> {
        let (custody, fleet) = (&self.custody, &self.custody.worker.fleet);
        let root = &custody.address.session;
        let caps = glance(&custody.store, root).await.map_err(store_error)?.1.budget;
        let terms = fleet.record(&custody.address).await?.terms.of_agent(root, ROLE, caps);
        fleet.register(address, &terms).await?;
        let (key, request) = (fleet.record(address).await?.key, derived_ids(&address.to_string())?.1);
        fleet.copy_workspace(custody.key, key).await?;
        if glance(&custody.store, &address.session).await.map_err(store_error)?.1.last_turn() == 0 {
            let start = json!({"session": address.session, "text": prompt, "key": ROLE});
            fleet.post(&address.tenant, key, request, StartParams::NAME, &start).await?;
            let _or_the_sweep_does = fleet.signal(address, StartParams::NAME, request).await;
        }
        Ok((key, request))
    }

    async fn wait(&self, agent: &SessionId, key: i64, call: &CallContext) -> Result {
        let (custody, fleet) = (&self.custody, &self.custody.worker.fleet);
        let sql = format!("SELECT FROM hames.sessions WHERE key = $1 AND {AT_WORK}");
        let mut news = fleet.database.listen(&answer_topic(key));
        custody.changed.notify_one();
        while !query!(fleet, &sql, key)?.is_empty() {
            tokio::select! {
                _ = news.next(POLL) => {}
                () = call.cancelled() => {
                    // A root that only leaves its worker cancels its calls too.
                    if !custody.ended.is_cancelled() {
                        custody.stop_agents(Some(agent)).await?;
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    /// In the root's own sandbox, and all of it or none.
    async fn merge(&self, turn: &Turn, patch: Vec<u8>) -> Result<(), String> {
        let (_alone, env, file) =
            (self.merging.lock().await, turn.env(), format!(".agent-{}.patch", new_id()));
        let apply = format!("git apply --whitespace=nowarn {file}");
        // An earlier run of this call may have got this far.
        let text = format!("{apply} --reverse --check 2>/dev/null || {apply}; s=$?; rm -f {file}; (exit $s)");
        let effects = Effects { runs: vec!["git apply".into()], ..Effects::default() };
        let run = async {
            let path = turn.folder().join(&file);
            env.write(vec![Change::new(path, None, Some(patch))]).await?;
            let command = Command::new(text, turn.folder().into(), 2_000);
            let job = env.spawn(command).await?;
            env.poll(job, Duration::from_secs(900)).await
        };
        let ran = turn.recorded(&effects, run).await.map_err(|halt| halt.to_string())?;
        let ran = ran.map_err(|error| error.to_string())?;
        let said = || String::from_utf8_lossy(ran.output.parts().0).trim().to_owned();
        ran.exit.as_ref().filter(|exit| exit.code == 0).map(drop).ok_or_else(said)
    }

    /// What became of an agent that is no longer at work.
    async fn conclude(&self, turn: &Turn, agent: &SessionId, key: i64, request: i64) -> Result<Report> {
        let fleet = &self.custody.worker.fleet;
        let Ok(TurnEnded { outcome, error, answer, .. }) = end_of(&self.custody.store, agent, 1).await else {
            let refusal = query!(fleet, "SELECT outcome FROM fleet.requests WHERE id = $1", request)?.pop();
            let refusal = refusal.and_then(|row| {
                serde_json::from_str::<Result<Value>>(row.get::<_, Option<&str>>(0)?).ok()?.err()
            });
            return Ok(match refusal {
                Some(refusal) => (AgentState::Failed, refusal.message, String::new()),
                None => (AgentState::Stopped, String::new(), String::new()),
            });
        };
        let sql = "SELECT patch FROM fleet.changes WHERE session = $1 AND turn = 1 AND patch <> ''";
        let is_merged = turn.agent(agent).is_some_and(|record| record.answered.is_some());
        let (state, detail) = match (outcome, query!(fleet, sql, key)?.pop()) {
            (Outcome::Interrupted | Outcome::Limit, _) => (AgentState::Stopped, error.unwrap_or_default()),
            (Outcome::Failed | Outcome::Provider, _) => (AgentState::Failed, error.unwrap_or_default()),
            (Outcome::Done, None) => (AgentState::Done, "it changed no file".into()),
            (Outcome::Done, Some(row)) => {
                match if is_merged { Ok(()) } else { self.merge(turn, row.get(0)).await } {
                    Ok(()) => (AgentState::Done, "its changes are applied".into()),
                    Err(why) => (AgentState::Conflict, format!("none of its changes is applied: {why}")),
                }
            }
        };
        Ok((state, shorten(&detail, 2_000), answer))
    }

    async fn delegate(&self, prompt: &str, call: &CallContext) -> Result<Report> {
        let (turn, role) = (call.turn(), Role { name: ROLE.into(), ..Role::default() });
        let key = format!("call:{}", call.id().1);
        let delegation =
            Delegation { key, name: None, task: prompt.into(), role, worktree: None, fork: false };
        let agent = turn.enlist(&delegation, self.limits).await.map_err(failed)?;
        let address = Address { tenant: self.custody.address.tenant.clone(), session: agent.clone() };
        let (key, request) = self.start(&address, &call.secrets().mask(prompt)).await?;
        self.custody.awaited.fetch_add(1, Relaxed);
        let waited = self.wait(&agent, key, call).await;
        self.custody.awaited.fetch_sub(1, Relaxed);
        let report = match waited? {
            () if call.is_cancelled() => (AgentState::Stopped, String::new(), String::new()),
            () => self.conclude(turn, &agent, key, request).await?,
        };
        let own = glance(&self.custody.store, &agent).await.map_err(store_error)?.1;
        let update = |record: &mut AgentUpdated| {
            (record.steps, record.usage, record.spend) = (own.steps, own.usage, own.spend);
            (record.state, record.detail) = (report.0, report.1.clone());
            record.answered = (report.0 == AgentState::Done).then_some((delegation.key, 1));
        };
        turn.update_agent(&agent, update).await.map_err(failed).map(|()| report)
    }
}

/// How an agent has ended, what became of its work, and its last words.
type Report = (AgentState, String, String);

#[async_trait]
impl Tool for RemoteAgent {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(
            NAME.into(),
            include_str!("remote.md").trim_end().into(),
            json!({"type": "object", "properties": {"prompt": {"type": "string"}}, "required": ["prompt"]}),
        )
    }

    /// It has no effects of its own: each call of the agent passes the gate on its worker, under the root's settings.
    async fn effects(&self, arguments: &Value, call: &CallContext) -> Result<Effects, ToolError> {
        // What narrows an agent on this worker would not reach the other.
        if call.turn().depth() > 0 {
            return Err(ToolError::new("Only the root session can start a remote agent. Do this yourself."));
        }
        prompt(arguments).map(|_| Effects { replayable: true, ..Effects::default() })
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let (state, detail, answer) =
            self.delegate(prompt(arguments)?, call).await.map_err(|error| error.message)?;
        let message = format!("Agent {}; {detail}\n{answer}", state.name()).trim_end().to_owned();
        match state {
            AgentState::Done => Ok(vec![Content::text(message)]),
            _ if call.is_cancelled() => Err(ToolError::new(message).status(CallStatus::Cancelled)),
            _ => Err(ToolError::new(message)),
        }
    }
}
