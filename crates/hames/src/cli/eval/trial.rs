//! One agent's go at one task, and its verdict.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use hames::parts::Isolation;
use hames_protocol::methods::*;
use hames_protocol::{Client, Hash, Outcome, Payload, RequestFailed, TurnEnded};
use serde_json::json;
use tokio::sync::watch;

use super::results::{Record, Verdict};
use super::scratch::{Bench, NO_SANDBOX, Rejection, Scratch, set};
use super::tasks::Task;
use crate::cli::logs::Log;
use crate::cli::{Failure, exit};

/// A model with a profile.
pub struct Variant {
    pub model: String,
    pub profile: String,
    pub notices: Vec<String>,
    setup: Setup,
    /// Covers its settings, instructions and skills.
    hash: Hash,
}

impl Variant {
    /// Finds what is wrong with the configuration before anything is spent.
    pub async fn new(
        bench: &Bench,
        client: &dyn Client,
        probe: &Scratch,
        model: Option<&str>,
        profile: &str,
    ) -> Result<Self, Failure> {
        let mut setup =
            Setup { folder: probe.folder.clone(), profile: Some(profile.into()), ..bench.setup.clone() };
        model.into_iter().for_each(|model| set(&mut setup, "model", model.into()));
        let (model, sandbox) = (bench.runtime.model(&setup)?.0.name(), bench.runtime.sandbox(&setup)?);
        match sandbox.env.isolation() {
            Isolation::Sandbox | Isolation::Absent => {}
            Isolation::None if bench.is_open => {}
            _ => return Err(Failure::usage(NO_SANDBOX)),
        }
        let settings = client.call(ConfigParams { setup: setup.clone() }).await?.settings;
        // A local server's port changes with each start.
        let lasting = settings.into_iter().filter(|setting| setting.key != "base_url");
        let lasting = Vec::from_iter(lasting.map(|setting| (setting.key, setting.value)));
        let texts = texts(client, &setup).await?;
        let hash = Hash::of(json!([model, profile, lasting, setup.bare, texts]).to_string());
        Ok(Self { model, profile: profile.into(), notices: sandbox.notices, setup, hash })
    }
}

/// Stands for the person's instructions, skills, commands and roles, as a session would load them.
async fn texts(client: &dyn Client, setup: &Setup) -> Result<Vec<(String, String, Hash)>, Failure> {
    let mut setup = setup.clone();
    set(&mut setup, "parts.tool.mcp.enabled", false.into());
    let home = PathBuf::from(setup.env.get("HOME").cloned().unwrap_or_default());
    let session = client.call(CreateParams::new(setup)).await?.session;
    let loaded = client.call(LoadedParams::new(session.clone())).await?;
    client.call(DeleteParams { session: Some(session), ..DeleteParams::default() }).await?;
    let text = |Loaded { kind, name, origin, note, .. }| {
        let origin = origin.split(" (imported by ").next().unwrap_or_default();
        let file = origin.strip_prefix("~/").map_or(PathBuf::from(origin), |rest| home.join(rest));
        let bytes = file.is_absolute().then(|| fs::read(file).ok()).flatten();
        (kind, name, Hash::of(bytes.unwrap_or(note.into())))
    };
    // Not notes, which change unasked.
    let is_text = |one: &Loaded| {
        ["instructions", "rule", "skill", "command", "agent"].contains(&&*one.kind) && !one.skipped
    };
    Ok(loaded.into_iter().filter(is_text).map(text).collect())
}

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub task: &'a Task,
    pub variant: &'a Variant,
    pub repeat: u32,
}

impl Trial<'_> {
    /// The same for as long as its task and settings are.
    pub fn id(&self) -> String {
        let Self { task, variant, repeat } = self;
        Hash::of(json!([task.name, task.hash, variant.hash, repeat]).to_string()).to_string()[..16].into()
    }

    /// None if `stop` comes first.
    pub async fn run(
        self,
        bench: &Bench,
        client: &dyn Client,
        mut stop: watch::Receiver<bool>,
    ) -> Option<Record> {
        let (Self { task, variant, repeat }, since) = (self, Instant::now());
        let mut record = Record {
            id: self.id(),
            task: task.name.clone(),
            model: variant.model.clone(),
            profile: variant.profile.clone(),
            repeat,
            version: env!("CARGO_PKG_VERSION").into(),
            ..Record::default()
        };
        let outcome = match Scratch::new(bench, task) {
            Ok(scratch) => {
                let outcome = tokio::select! {
                    outcome = self.attempt(client, &scratch, &mut record) => Some(outcome),
                    _ = stop.wait_for(|stop| *stop) => None,
                };
                // Its processes must be gone before its folder goes.
                if let Some(session) = record.session.clone() {
                    let _unless_it_is_closed = client.call(CloseParams::new(session)).await;
                }
                scratch.close().await;
                outcome?
            }
            Err(failure) => Err(failure),
        };
        match outcome {
            Ok(None) => record.verdict = Verdict::Passed,
            Ok(Some(Rejection { reason, output })) => {
                (record.verdict, record.reason, record.check_output) = (Verdict::Failed, Some(reason), output)
            }
            Err(Failure { code, message }) => (record.reason, record.exit_code) = (Some(message), code),
        }
        record.seconds = since.elapsed().as_millis() as f64 / 1e3;
        record.time = jiff::Timestamp::now().as_millisecond();
        Some(record)
    }

    async fn attempt(
        self,
        client: &dyn Client,
        scratch: &Scratch,
        record: &mut Record,
    ) -> Result<Option<Rejection>, Failure> {
        let Self { task, variant, .. } = self;
        let labels = [("task".into(), task.name.clone()), ("profile".into(), variant.profile.clone())].into();
        let setup = Setup { folder: scratch.folder.clone(), labels, ..variant.setup.clone() };
        let session = client.call(CreateParams::new(setup)).await?.session;
        record.session = Some(session.clone());
        client.call(StartParams::new(session.clone(), &task.prompt)).await?;
        let ended = client.call(WaitParams::new(session.clone())).await?;
        // This ends the agent's jobs, so none of them runs beside the check.
        client.call(CloseParams::new(session.clone())).await?;
        (record.steps, record.usage, record.cost_usd) = (ended.steps, ended.usage, ended.spend.dollars());
        if let Some(failure) = obstacle(&ended, &Log::read(client, &session).await?) {
            return Err(failure);
        }
        record.stopped = ended.error.as_deref().map(without_remedy);
        let rejection = scratch.judge(task, &ended.answer).await?;
        client.call(JudgeParams::new(session, rejection.is_none())).await?;
        Ok(rejection)
    }
}

/// A trial cannot be continued.
fn without_remedy(error: &str) -> String {
    Vec::from_iter(error.split("; ").take_while(|part| !part.contains("--continue"))).join("; ")
}

/// What kept the agent from a fair try. The check is then not run: keeping only the passes would skew the rate.
fn obstacle(ended: &TurnEnded, log: &Log) -> Option<Failure> {
    let error = without_remedy(ended.error.as_deref().unwrap_or_default());
    if let Some(message) = refusal(log) {
        return Some(Failure { code: exit::PROVIDER, message });
    }
    if !log.payloads().any(|payload| matches!(payload, Payload::TurnEnded(_))) {
        return Some(Failure::failed(error));
    }
    if ended.outcome == Outcome::Done {
        return None;
    }
    // Unlike the other caps, this one is spent by other trials.
    let is_daily = error.contains(hames_kernel::DAILY_BUDGET);
    let has_asked = log.payloads().any(|payload| matches!(payload, Payload::RequestStarted(_)));
    if ended.outcome == Outcome::Limit && (is_daily || !has_asked) {
        return Some(Failure { code: exit::LIMIT, message: error });
    }
    let last = log.payloads().rfind(|payload| {
        matches!(
            payload,
            Payload::RequestFinished(_) | Payload::RequestFailed(RequestFailed { retry_in_ms: Some(_), .. })
        )
    });
    let message = match last {
        Some(Payload::RequestFailed(failed)) => {
            format!("{error}, while the provider was failing: {}", failed.error)
        }
        Some(_) => return None,
        None => format!("the model never replied: {error}"),
    };
    Some(Failure { code: exit::PROVIDER, message })
}

/// A parent only hears that its agent failed, and goes on.
fn refusal(log: &Log) -> Option<String> {
    // Replies that are empty or never end are the model's own failure, and count.
    let mut has_reply = false;
    let own = log.payloads().find_map(|payload| {
        match payload {
            Payload::RequestStarted(_) => has_reply = false,
            Payload::RequestFinished(_) => has_reply = true,
            Payload::TurnEnded(TurnEnded { outcome: Outcome::Provider, error, .. }) if !has_reply => {
                return error.clone();
            }
            _ => {}
        }
        None
    });
    own.or_else(|| log.agents.iter().find_map(|(_, agent)| refusal(agent)))
}
