//! Builds memory, and runs the sessions that learn from others.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hames_agent::memory::{Learner, Library, Marker, Pending, ROLE, Recall, Trigger, Words, slug};
use hames_kernel::parts::{Model, Store, StoreError, Weights};
use hames_protocol::methods::{CloseParams, CreateParams, Setup, StartParams};
use hames_protocol::{Budget, Event, Hash, Nanos, Outcome, Payload, RpcError, SessionId, TurnEnded, dollars};
use serde::Deserialize;
use serde_json::json;

use crate::factories::{builtins, routing};
use crate::runtime::invalid;
use crate::{Host, Part, Row, Runtime, Wiring};

/// The ways in that only this machine's user takes. A server's clients may be anyone.
const PERSONAL: [&str; 4] = ["terminal", "web", "acp", "codex"];
const CHOSEN: &str = "for-memory";
/// A process that exits with its session then starts no request, which the next would pay for again.
const SETTLE: Duration = Duration::from_millis(250);

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    learn: Option<bool>,
    agent: Option<String>,
    index_bytes: usize,
    budget_tokens: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { learn: None, agent: None, index_bytes: 1_500, budget_tokens: 40_000 }
    }
}

/// Memory as the command line changes it.
#[derive(Clone)]
pub struct Memory {
    pub library: Library,
    pending: Pending,
    model: Result<Arc<dyn Model>, String>,
    host: Host,
    setup: Arc<Setup>,
    budget_tokens: u64,
    daily: Option<Nanos>,
    weights: Weights,
}

/// A session's caps and what it has used of them, folded from its log.
#[derive(Default)]
struct Account {
    caps: Budget,
    tokens: u64,
    nanos: Nanos,
}

impl Account {
    fn add(&mut self, event: &Event, weights: &Weights) {
        let matters = ["budget.", "turn."].iter().any(|kind| event.kind.starts_with(kind));
        match matters.then(|| event.payload()) {
            Some(Ok(Some(Payload::Budget(caps)))) => self.caps = caps,
            Some(Ok(Some(Payload::TurnEnded(ended)))) => {
                self.tokens = self.tokens.saturating_add(weights.apply(&ended.usage));
                self.nanos = self.nanos.saturating_add(ended.spend.nanos);
            }
            _ => {}
        }
    }

    /// At least 1 of each, as a cap of 0 is not valid.
    fn left(&self) -> Budget {
        let left = |cap: Option<u64>, used| cap.map(|cap| cap.saturating_sub(used).max(1));
        Budget { nanos: left(self.caps.nanos, self.nanos), tokens: left(self.caps.tokens, self.tokens) }
    }
}

fn library(settings: &Settings, wiring: &Wiring) -> Library {
    let project = wiring.own.state_folder.file_name().unwrap_or_default().to_string_lossy();
    Library::new(wiring.host.data_folder.join("memory"), &project, settings.agent.as_deref())
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let (settings, setup): (Settings, _) = (row.settings()?, wiring.setup);
    let asks = wiring.settings.roles.contains_key(ROLE);
    let is_personal =
        || !setup.headless && PERSONAL.contains(&&*setup.entry) && wiring.outside("git").is_ok();
    let keeps_log = wiring.table.texts_of("parts.store.use").iter().all(|store| store != "memory");
    let (library, mut parts) = (library(&settings, wiring), Vec::new());
    let (has_notes, mut pending, mut warning) = (library.exists(), None, None);
    if settings.learn.unwrap_or_else(is_personal) && keeps_log && wiring.role.is_none() {
        let memory = Memory::new(&settings, wiring, routing::for_role(ROLE, wiring));
        let (marks, is_headless) = (pending.insert(memory.pending.clone()).clone(), setup.headless);
        let trigger = match (asks || settings.learn.is_some(), has_notes) {
            (true, _) => Trigger::Anything,
            (false, true) => Trigger::WishOrCorrection,
            (false, false) => Trigger::Wish,
        };
        if trigger != Trigger::Anything && !marks.0.exists() {
            let text = format!(
                "memory: after this session, its model reads your messages for lasting wishes, in at most {} tokens; \
                 roles.memory names a cheaper one, and parts.context.memory.learn = false turns this off",
                memory.budget_tokens
            );
            warning = Some((trigger, text));
        }
        let learn = move || {
            // A headless run ends when its work does, and sends only what that work needs.
            if !is_headless {
                tokio::spawn(memory.clone().learn_unwatched());
            }
        };
        parts.push(Part::Observer(Arc::new(Marker::new(marks, trigger, is_headless, Box::new(learn)))));
    }
    let (index_bytes, is_attended) = (settings.index_bytes, !setup.headless);
    let recall = Arc::new(Recall { library, index_bytes, asks, pending, is_attended, warning });
    parts.extend(has_notes.then(|| Part::Tool(recall.clone())));
    parts.push(Part::Context(recall));
    Ok(Part::Several(parts))
}

impl Runtime {
    /// The memory of the project that `setup` names.
    #[doc(hidden)]
    pub fn memory(&self, setup: &Setup) -> Result<Memory, RpcError> {
        let (rows, wiring) = Wiring::resolve(self, setup, None).map_err(invalid)?;
        let row =
            |id: &str| rows.iter().find(|row| row.id == id).ok_or_else(|| format!("there is no row `{id}`"));
        let settings = row("context.memory").and_then(Row::settings).map_err(invalid)?;
        // Only learning needs a model, so only that fails without one.
        let main = row("model").and_then(|row| self.build(row, &wiring)).map(|part| {
            if let Part::Model(model) = part {
                wiring.model.get_or_init(|| model);
            }
        });
        let model = routing::for_role(ROLE, &wiring).map_err(|error| main.err().unwrap_or(error));
        Ok(Memory::new(&settings, &wiring, model))
    }
}

impl Memory {
    fn new(settings: &Settings, wiring: &Wiring, model: Result<Arc<dyn Model>, String>) -> Self {
        // git runs outside the sandbox, so it must not come from where the agent can write.
        let is_safe = |folder: &&str| {
            let writable = [&wiring.project].into_iter().chain(&wiring.added_folders);
            folder.starts_with('/')
                && !writable
                    .filter(|own| own.parent().is_some())
                    .any(|own| Path::new(folder).starts_with(own))
        };
        let path = wiring.setup.env.get("PATH").map_or("", String::as_str).split(':').filter(is_safe);
        let path = path.chain(["/usr/bin"]).collect::<Vec<_>>().join(":");
        let origin = model.as_ref().map(|model| model.profile().origin()).unwrap_or_default();
        let key =
            json!([wiring.own.state_folder.to_string_lossy(), settings.agent.as_deref().map(slug), origin]);
        Self {
            library: library(settings, wiring).writable(wiring.outside("git for memory"), path),
            pending: Pending(
                wiring.host.data_folder.join("learning").join(&Hash::of(key.to_string()).to_string()[..16]),
            ),
            model,
            host: wiring.host.clone(),
            setup: wiring.setup.clone().into(),
            budget_tokens: settings.budget_tokens.max(1),
            daily: wiring.limits().daily,
            weights: wiring.limits().weights,
        }
    }

    async fn learn_unwatched(self) {
        tokio::time::sleep(SETTLE).await;
        let tell =
            |change: String| self.pending.tell(&format!("{change} (`hames memory revert` takes it back)"));
        self.pending.report(self.catch_up(tell).await.err().as_deref());
    }

    /// Learns from the marked messages, and hands `tell` a line for each change.
    pub async fn catch_up(&self, mut tell: impl FnMut(String)) -> Result<(), String> {
        self.model.clone()?;
        let _held = self.pending.hold().await?;
        // A later session may correct an earlier one, so none is taken out of turn.
        for (session, marks) in self.pending.sessions() {
            self.learn_from(&session, Some(marks), &mut tell).await?;
        }
        Ok(())
    }

    /// Learns from all that the person said in a session.
    pub async fn learn(&self, session: &SessionId, tell: impl FnMut(String)) -> Result<(), String> {
        self.model.clone()?;
        let _held = self.pending.hold().await?;
        self.learn_from(session, None, tell).await
    }

    async fn learn_from(
        &self,
        source: &SessionId,
        marks: Option<Vec<u64>>,
        tell: impl FnMut(String),
    ) -> Result<(), String> {
        let runtime = Runtime::new(self.host.clone());
        let store = runtime.build_store(&self.setup)?;
        let (mut words, mut account, mut after) = (Words::default(), Account::default(), 0);
        loop {
            let events = match store.read(source, after).await {
                Err(StoreError::NotFound(_)) => Vec::new(),
                read => read.map_err(|error| error.to_string())?,
            };
            for event in &events {
                words.add(event);
                account.add(event, &self.weights);
            }
            let Some(last) = events.last() else { break };
            after = last.seq;
        }
        // Unless the person asks for it now, learning takes only what the session left of its own caps.
        let left = if marks.is_some() { account.left() } else { Budget::default() };
        let marks = marks.unwrap_or_else(|| words.said.iter().map(|said| said.seq).collect());
        words.said.retain(|said| marks.contains(&said.seq));
        if words.said.is_empty() {
            self.pending.clear(source, marks);
            return Ok(());
        }
        self.library.prepare().await?;
        let learner = Arc::new(Learner::new(self.library.clone(), source.clone(), words.said));
        let ended =
            self.run(runtime, store, learner.clone(), left).await.map_err(|error| error.to_string())?;
        learner.changes().into_iter().for_each(tell);
        // An outage passes. Anything else would only cost the same again, and a session's cap stays spent.
        let is_capped = ended.outcome == Outcome::Limit && left != Budget::default();
        if is_capped
            || (!matches!(ended.outcome, Outcome::Provider | Outcome::Interrupted)
                && ended.usage != Default::default())
        {
            self.pending.clear(source, marks);
        }
        match ended.error {
            None => Ok(()),
            Some(_) if is_capped => Err(format!(
                "session {source} left too little of its budget to learn from it; `hames memory learn {source}` does so anyway"
            )),
            Some(_) if ended.outcome == Outcome::Limit => Err(format!(
                "learning from session {source} reached a cap: parts.context.memory.budget_tokens, or the daily budget"
            )),
            Some(error) => Err(format!("learning from session {source} failed: {error}")),
        }
    }

    /// A session with no tools, servers, files or hooks, in a folder of its own, so that `--continue` never picks it.
    async fn run(
        &self,
        runtime: Runtime,
        store: Arc<dyn Store>,
        learner: Arc<Learner>,
        left: Budget,
    ) -> Result<TurnEnded, RpcError> {
        let (model, task) =
            (self.model.clone().map_err(invalid)?, format!("Learn from session {}", learner.source));
        let part = move |row: &Row, _: &Wiring| {
            Ok(if row.id == "model" { Part::Model(model.clone()) } else { Part::Driver(learner.clone()) })
        };
        let client = runtime.with(CHOSEN, part).connect(store);
        let config = [
            ("mode", json!("plan")),
            ("max_time", json!("15m")),
            ("budget_tokens", json!(self.budget_tokens.min(left.tokens.unwrap_or(u64::MAX)))),
            ("budget_usd", json!(left.nanos.map(dollars))),
            ("daily_budget_usd", json!(self.daily.map(dollars))),
            ("parts.model.use", json!(CHOSEN)),
            ("parts.driver.use", json!(CHOSEN)),
        ];
        let others = builtins::ROWS.iter().filter(|(id, _)| id.contains('.') && *id != "policy.permissions");
        let config =
            config.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value));
        let setup = Setup {
            profile: Some(crate::config::profile::EMBEDDED.into()),
            folder: self.pending.0.clone(),
            env: self.setup.env.clone(),
            config: config
                .chain(others.map(|(id, _)| (format!("parts.{id}.enabled"), false.into())))
                .collect(),
            policy_files: self.setup.policy_files.clone(),
            labels: self.setup.labels.clone(),
            entry: ROLE.into(),
            bare: true,
            headless: true,
            ..Setup::default()
        };
        let session = client.call(CreateParams::new(setup)).await?.session;
        let started = client.call(StartParams::new(session.clone(), &task).wait(true)).await;
        client.call(CloseParams::new(session)).await?;
        started?.ended.ok_or_else(|| invalid("the turn did not end".to_owned()))
    }
}
