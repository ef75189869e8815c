//! The parts that a client supplies: its tools, its fragments, and its editor's buffers.

use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest, Editor, Models, Parts, Tool, ToolError};
use hames_kernel::{
    Assembler, CallContext, Declared, Delegation, Exposure, Lineup, State, describe_call, read_result,
};
use hames_protocol::methods::*;
use hames_protocol::{CallStatus, Content, Effects, Fragment, SessionId, ToolSpec};
use parking_lot::Mutex;
use serde_json::Value;

use crate::Composed;
use crate::peer::Peer;
use crate::server::Peers;

const DEFAULT_WAIT: f64 = 60.0;
const MAX_TOOLS: usize = 2_000;
const MAX_FRAGMENT_BYTES: usize = 4 << 20;
const EDITOR_WAIT: Duration = Duration::from_secs(10);

/// One session's host.
pub struct Host {
    name: String,
    tools: Vec<(Declared, HostEffects)>,
    wait: Duration,
    fragments: Mutex<Vec<Fragment>>,
    editor: Option<Weak<Peer>>,
    peers: Arc<Peers>,
}

fn declare(
    HostTool { name, description, parameters, effects, .. }: &HostTool,
) -> Result<(Declared, HostEffects), String> {
    let spec = ToolSpec::new(name.clone(), description.clone(), parameters.clone());
    let declared = Declared::new(spec)?;
    declared.compile().map(|_| (declared, *effects))
}

impl Host {
    pub fn new(setup: &Setup, peers: Arc<Peers>, opener: &Arc<Peer>) -> Result<Arc<Self>, String> {
        if setup.tools.len() > MAX_TOOLS {
            return Err(format!("a session takes at most {MAX_TOOLS} tools"));
        }
        let wait =
            Some(setup.tool_wait.unwrap_or(DEFAULT_WAIT)).filter(|seconds| (0.0..=1e7).contains(seconds));
        let host = Self {
            name: setup.host.clone(),
            tools: setup.tools.iter().map(declare).collect::<Result<_, _>>()?,
            wait: Duration::from_secs_f64(wait.ok_or("`tool_wait` is from 0 to 10,000,000 seconds")?),
            fragments: Mutex::default(),
            editor: setup.buffers.then(|| Arc::downgrade(opener)),
            peers,
        };
        host.set_fragments(setup.fragments.clone()).map(|()| Arc::new(host))
    }

    pub fn set_fragments(&self, fragments: Vec<Fragment>) -> Result<(), String> {
        if fragments.iter().map(|fragment| fragment.name.len() + fragment.text.len()).sum::<usize>()
            > MAX_FRAGMENT_BYTES
        {
            return Err("the fragments hold more than 4 MB; offer such data through a tool".into());
        }
        let mut names = std::collections::HashSet::new();
        if let Some(twice) = fragments.iter().find(|fragment| !names.insert(&fragment.name)) {
            return Err(format!("two fragments are called {:?}; give each its own name", twice.name));
        }
        *self.fragments.lock() = fragments;
        Ok(())
    }

    /// Adds the host's parts to the configured ones.
    pub fn join(self: &Arc<Self>, composed: Composed) -> Result<Composed, String> {
        let Composed { mut parts, lineup, .. } = composed;
        parts.editor = self.editor.is_some().then(|| self.clone() as Arc<dyn Editor>);
        Ok(Composed { parts, lineup: self.join_lineup(lineup)?, ..composed })
    }

    fn join_lineup(self: &Arc<Self>, mut lineup: Lineup) -> Result<Lineup, String> {
        for index in 0..self.tools.len() {
            let tool = Remote { host: self.clone(), index };
            lineup.tools.add(Arc::new(tool), Exposure::Direct)?;
        }
        lineup.contexts.push(self.clone());
        Ok(Lineup { assembler: Arc::new(Joining(self.clone(), lineup.assembler)), ..lineup })
    }

    /// Waits for a connection that offers the tool.
    async fn offering(&self, tool: &str, session: &SessionId) -> Result<Arc<Peer>, ToolError> {
        let wanted = (self.name.clone(), tool.to_owned());
        let found = async {
            loop {
                let registered = self.peers.registered.notified();
                let offering =
                    self.peers.connected().into_iter().filter(|peer| peer.tools.lock().contains(&wanted));
                match offering.min_by_key(|peer| {
                    (!peer.attends(session), !peer.subscriptions.lock().contains_key(session), peer.load())
                }) {
                    Some(peer) => return peer,
                    None => registered.await,
                }
            }
        };
        let late = |_| {
            not_started(&format!(
                "The application that has this tool did not connect within {:?}.",
                self.wait
            ))
        };
        tokio::time::timeout(self.wait, found).await.map_err(late)
    }

    async fn ask_editor(
        &self,
        ask: fn(FileText) -> Ask,
        session: &SessionId,
        path: &Path,
        text: &str,
    ) -> Option<Value> {
        let (editor, file) =
            (self.editor.as_ref()?.upgrade()?, FileText::new(session.clone(), path.into(), text.into()));
        tokio::time::timeout(EDITOR_WAIT, async { editor.ask(ask(file)).await?.answer().await?.ok() })
            .await
            .ok()?
    }
}

/// Keeps the host's parts through a change of the others.
struct Joining(Arc<Host>, Arc<dyn Assembler>);

impl Assembler for Joining {
    fn assemble(&self, state: &State, change: &PartsChange) -> Result<Lineup, String> {
        self.0.join_lineup(self.1.assemble(state, change)?)
    }

    fn delegate(&self, delegation: &Delegation, models: &Models) -> Result<(Parts, Lineup), String> {
        let (parts, lineup) = self.1.delegate(delegation, models)?;
        Ok((parts, self.0.join_lineup(lineup)?))
    }
}

fn not_started(why: &str) -> ToolError {
    let message = format!("TOOL_NOT_STARTED: {why} The call never began and had no effect.");
    ToolError::new(message).status(CallStatus::NotStarted)
}

fn unknown(why: impl Into<String>) -> ToolError {
    ToolError::new(why).status(CallStatus::OutcomeUnknown)
}

#[async_trait]
impl Context for Host {
    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        Ok(self.fragments.lock().clone())
    }
}

#[async_trait]
impl Editor for Host {
    async fn text(&self, session: &SessionId, path: &Path, saved: &str) -> Option<String> {
        serde_json::from_value(self.ask_editor(Ask::ReadFile, session, path, saved).await?).ok()
    }

    async fn show(&self, session: &SessionId, path: &Path, text: &str) {
        self.ask_editor(Ask::WriteFile, session, path, text).await;
    }
}

/// One of the host's tools.
struct Remote {
    host: Arc<Host>,
    index: usize,
}

#[async_trait]
impl Tool for Remote {
    fn spec(&self) -> ToolSpec {
        self.host.tools[self.index].0.spec.clone()
    }

    /// The wait for a connection is here, as until this returns the call has not started.
    async fn effects(&self, arguments: &Value, call: &CallContext) -> Result<Effects, ToolError> {
        let (tool, effects) = &self.host.tools[self.index];
        tool.check(arguments)?;
        if !call.is_waiting() {
            self.host.offering(&tool.spec.name, call.root_id()).await?;
        }
        let external = *effects == HostEffects::External;
        Ok(Effects { external, replayable: !external, ..Effects::default() })
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let ((tool, effects), session) = (&self.host.tools[self.index], call.root_id());
        let ask = Ask::Tool(describe_call(call, &tool.spec.name, arguments));
        let (mut cancelled, mut vanished) = (pin!(call.cancelled()), 0);
        let answer = loop {
            let peer = tokio::select! {
                biased;
                () = &mut cancelled => return Err(not_started("The turn was stopped.")),
                peer = self.host.offering(&tool.spec.name, session) => peer?,
            };
            let Some(mut asked) = peer.ask(ask.clone()).await else { continue };
            let answer = tokio::select! {
                answer = asked.answer() => answer,
                () = call.cancelled() => {
                    asked.cancel();
                    asked.answer().await
                }
            };
            match answer {
                Some(answer) => break answer,
                // Only once more: it may be this call that brings the host down.
                None if *effects == HostEffects::ReadOnly && vanished == 0 => vanished += 1,
                None => {
                    return Err(unknown(
                        "The application that has this tool went away while it ran the call.",
                    ));
                }
            }
        };
        let status = if call.is_cancelled() { CallStatus::Cancelled } else { CallStatus::Error };
        let result = answer.map_err(|error| ToolError::new(error.message).status(status))?;
        read_result(call, result).await
    }
}
