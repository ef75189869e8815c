//! One session, opened with a Codex client's choices.

use std::collections::BTreeMap;

use hames_protocol::foreign::{Beat, invalid};
use hames_protocol::methods::*;
use hames_protocol::{Client, Effects, ErrorCode, Notification, Parent, Payload, RpcError, SessionId};
use serde_json::{Value, json};

use crate::Choices;
use crate::choices::{Asks, OWN_PROVIDER};
use crate::transcript::Transcript;

pub struct Thread {
    pub transcript: Transcript,
    choices: Choices,
    /// The tools and effects that the client has accepted for the session.
    pub accepted: Vec<(String, Effects)>,
}

/// A session as its log tells it.
pub struct History {
    pub transcript: Transcript,
    pub turns: Vec<Value>,
    /// The last event of each turn that has ended, by its id.
    pub ends: BTreeMap<String, u64>,
    created: u64,
    parent: Option<Parent>,
    preview: Option<String>,
}

/// Also returns what hames is configured to do by itself.
pub async fn setup(
    client: &dyn Client,
    base: &Setup,
    choices: &Choices,
) -> Result<(Setup, Vec<Setting>), RpcError> {
    let setup = choices.base(base);
    let configured = client.call(ConfigParams { setup: setup.clone() }).await?.settings;
    Ok((choices.apply(setup, &configured)?, configured))
}

impl History {
    pub async fn read(client: &dyn Client, session: &SessionId) -> Result<Self, RpcError> {
        let (turns, ends, created, parent, preview) = Default::default();
        let mut all =
            Self { transcript: Transcript::new(session.clone()), turns, ends, created, parent, preview };
        loop {
            let after = all.transcript.follower.seq;
            for event in client.call(EventsParams::new(session.clone()).after(after)).await? {
                if let (1, Ok(Some(Payload::SessionCreated(header)))) = (event.seq, event.payload()) {
                    (all.created, all.parent) = (event.time, header.parent);
                }
                all.transcript.now = event.time;
                for beat in all.transcript.follower.event(&event) {
                    if let (Beat::Said(input), None) = (&beat, &all.preview) {
                        all.preview =
                            input.content.first().map(|piece| piece.to_text().chars().take(200).collect());
                    }
                    for (_, mut params) in all
                        .transcript
                        .tell(&beat)
                        .into_iter()
                        .filter(|(method, _)| *method == "turn/completed")
                    {
                        all.ends.extend(params["turn"]["id"].as_str().map(|id| (id.into(), event.seq)));
                        all.turns.push(params["turn"].take());
                    }
                }
            }
            if all.transcript.follower.seq == after {
                all.turns.extend(all.transcript.open_turn());
                return Ok(all);
            }
        }
    }

    pub fn describe(&mut self, activity: Activity, with_turns: bool) -> Value {
        let summary =
            SessionSummary::new(self.transcript.session.clone(), self.transcript.follower.folder.clone())
                .title(self.preview.clone().unwrap_or_default())
                .updated(self.transcript.now)
                .events(self.transcript.follower.seq)
                .activity(activity);
        let mut thread = describe(&summary);
        thread["createdAt"] = (self.created / 1_000).into();
        thread["forkedFromId"] = json!(self.parent.as_ref().map(|parent| &parent.id));
        if with_turns {
            thread["turns"] = std::mem::take(&mut self.turns).into();
        }
        thread
    }
}

pub fn describe(summary: &SessionSummary) -> Value {
    let status = match summary.activity {
        Activity::Closed => json!({"type": "notLoaded"}),
        Activity::Idle => json!({"type": "idle"}),
        Activity::Waiting => json!({"type": "active", "activeFlags": ["waitingOnApproval"]}),
        _ => json!({"type": "active", "activeFlags": []}),
    };
    json!({
        "id": summary.session, "sessionId": summary.session, "preview": summary.title, "cwd": summary.folder.to_string_lossy(),
        "createdAt": summary.updated / 1_000, "updatedAt": summary.updated / 1_000, "status": status, "turns": [],
        "cliVersion": crate::VERSION, "modelProvider": OWN_PROVIDER, "source": "appServer", "ephemeral": false, "projectId": null,
    })
}

impl Thread {
    /// Opens `session`, or a new one, and subscribes. Also returns its description and its notices.
    pub async fn open(
        client: &dyn Client,
        base: &Setup,
        mut choices: Choices,
        session: Option<SessionId>,
        with_turns: bool,
    ) -> Result<(Self, Value, Vec<String>), RpcError> {
        if let Some(session) = session.clone() {
            let first = client.call(EventsParams::new(session)).await?;
            let header = first.first().and_then(|event| event.payload().ok()?);
            choices.inherit(&if let Some(Payload::SessionCreated(header)) = header {
                header.labels
            } else {
                BTreeMap::new()
            });
        }
        let (setup, _) = setup(client, base, &choices).await?;
        let opened = match session {
            Some(session) => {
                client.call(ResumeParams::new(session, setup).relocate(choices.folder.is_some())).await?
            }
            None => client.call(CreateParams::new(setup)).await?,
        };
        choices.folder = Some(opened.folder);
        let mut history = History::read(client, &opened.session).await?;
        let described = history.describe(Activity::Idle, with_turns);
        let mut thread = Self { transcript: history.transcript, choices, accepted: Vec::new() };
        thread.subscribe(client).await?;
        Ok((thread, described, opened.notices))
    }

    pub fn session(&self) -> SessionId {
        self.transcript.session.clone()
    }

    pub fn choices(&self) -> &Choices {
        &self.choices
    }

    pub async fn status(&self, client: &dyn Client) -> Result<Status, RpcError> {
        client.call(StatusParams::new(self.session())).await
    }

    async fn subscribe(&mut self, client: &dyn Client) -> Result<(), RpcError> {
        self.transcript.window = self.status(client).await?.window;
        client.call(SubscribeParams::new(self.session()).after(self.transcript.follower.seq)).await
    }

    /// The model and effort change in place. Rights are fixed when a session opens, so for others it is opened again.
    pub async fn change(
        &mut self,
        client: &dyn Client,
        base: &Setup,
        wanted: Choices,
    ) -> Result<(), RpcError> {
        if wanted == self.choices {
            return Ok(());
        }
        let (session, (new, configured)) = (self.session(), setup(client, base, &wanted).await?);
        let mut rest = wanted.clone();
        (rest.model, rest.effort) = (self.choices.model.clone(), self.choices.effort);
        if rest == self.choices {
            let model = wanted.model_name(&configured)?.filter(|_| wanted.model != self.choices.model);
            client.call(ConfigureParams::new(session).model(model).effort(wanted.effort)).await?;
            self.transcript.window = self.status(client).await?.window;
        } else if self.status(client).await?.activity != Activity::Idle {
            let busy = "the sandbox, approvals, folder and instructions cannot change during a turn; wait for it, or interrupt it";
            return Err(RpcError::new(ErrorCode::Busy, busy));
        } else {
            let (old, _) = setup(client, base, &self.choices).await?;
            client.call(CloseParams::new(session.clone())).await?;
            let reopened = client.call(ResumeParams::new(session.clone(), new).relocate(true)).await;
            if reopened.is_err() {
                client.call(ResumeParams::new(session, old).relocate(true)).await?;
            }
            self.subscribe(client).await?;
            reopened.map_err(|error| invalid(format!("{error}; the thread keeps its settings")))?;
            self.accepted.clear();
        }
        self.choices = wanted;
        Ok(())
    }

    /// What is in force, as the response to opening a thread has it.
    pub async fn settings(&self, client: &dyn Client) -> Result<Value, RpcError> {
        let (status, choices) = (self.status(client).await?, &self.choices);
        let sandbox = match status.mode {
            Mode::Plan => json!({"type": "readOnly"}),
            Mode::Full => json!({"type": "dangerFullAccess"}),
            Mode::Ask | Mode::Auto => {
                let roots = Vec::from_iter(
                    choices.roots.iter().map(|root| status.folder.join(root).display().to_string()),
                );
                json!({"type": "workspaceWrite", "writableRoots": roots, "networkAccess": choices.network == Some(true)})
            }
        };
        let policy = match choices.asks {
            Some(Asks::Never) => "never",
            Some(Asks::Untrusted) => "untrusted",
            _ if status.mode == Mode::Ask => "untrusted",
            _ => "on-request",
        };
        // Sent back as they are, the two name the same model.
        let named = choices
            .named_provider()
            .and_then(|provider| Some((provider, status.model.strip_prefix(provider)?.strip_prefix('/')?)));
        let (provider, model) = named.unwrap_or((OWN_PROVIDER, &status.model));
        Ok(json!({
            "model": model, "modelProvider": provider, "reasoningEffort": status.effort, "cwd": status.folder.to_string_lossy(),
            "sandbox": sandbox, "approvalPolicy": policy, "approvalsReviewer": if choices.reviews { "auto_review" } else { "user" },
        }))
    }

    /// Takes an event or a delta of this thread's.
    pub fn follow(&mut self, notification: Notification) -> Vec<Beat> {
        match notification {
            Notification::Event { event, .. } => {
                self.transcript.now = self.transcript.now.max(event.time);
                self.transcript.follower.event(&event)
            }
            Notification::Delta { delta, .. } => Vec::from_iter(self.transcript.follower.delta(delta)),
            _ => Vec::new(),
        }
    }
}
