//! Opening, replaying, listing and closing sessions.

use std::path::PathBuf;

use hames_protocol::foreign::{Beat, Follower, field, invalid, optional, usable_models};
use hames_protocol::methods::*;
use hames_protocol::{RpcError, SessionId, Stop};
use serde_json::{Value, json};

use crate::turns::Prompt;
use crate::updates::Screen;
use crate::{Agent, options, prompt, servers};

const PAGE: u32 = 100;

pub struct Session {
    pub follower: Follower,
    pub screen: Screen,
    /// As the editor was last told.
    pub status: Status,
    pub models: Vec<String>,
    pub commands: Vec<CommandListing>,
    pub prompts: Vec<Prompt>,
    /// Why the last reply ended.
    pub stop: Stop,
    /// Notices for an editor that could show them only as messages, which belong in a turn.
    pub held: Vec<String>,
}

fn absolute(name: &str, path: PathBuf) -> Result<PathBuf, RpcError> {
    let relative = invalid(format!("`{name}` must be an absolute path, not {path:?}"));
    path.is_absolute().then_some(path).ok_or(relative)
}

impl Agent {
    fn setup_for(&self, params: &Value) -> Result<Setup, RpcError> {
        let folder = absolute("cwd", field(params, "cwd")?)?;
        let buffers = self.can("/fs/readTextFile") || self.can("/fs/writeTextFile");
        let mut setup = Setup { folder, buffers, ..self.setup.clone() };
        setup.mcp_servers.extend(servers::read(params)?);
        let added = optional::<Vec<PathBuf>>(params, "additionalDirectories")?.unwrap_or_default();
        if !added.is_empty() {
            let flags = setup.settings.iter().rfind(|setting| setting.key == "add_dirs");
            let mut all = flags.and_then(|flags| flags.value.as_array().cloned()).unwrap_or_default();
            for path in added {
                all.push(json!(absolute("additionalDirectories", path)?));
            }
            let (key, source) = ("add_dirs".into(), "additionalDirectories".into());
            setup.settings.push(Setting { key, value: all.into(), source });
        }
        Ok(setup)
    }

    /// Responds by itself, as a replay goes before the response and all else after it.
    pub(crate) async fn open(&mut self, id: &Value, method: &str, params: &Value) -> Result<(), RpcError> {
        let (client, setup) = (self.client.clone(), self.setup_for(params)?);
        let OpenResponse { session, seq, notices, .. } = match method {
            "session/new" => client.call(CreateParams::new(setup.clone())).await?,
            _ => {
                let session = field(params, "sessionId")?;
                client.call(ResumeParams::new(session, setup.clone()).relocate(true)).await?
            }
        };
        let mut open = Session {
            status: client.call(StatusParams::new(session.clone())).await?,
            models: usable_models(&*client, setup).await?,
            commands: prompt::with_own(client.call(CommandsParams::new(session.clone())).await?),
            follower: Follower::default(),
            screen: Screen::default(),
            prompts: Vec::new(),
            stop: Stop::End,
            held: notices,
        };
        // A prompt of an earlier opening gets its answer from the events that follow those seen so far.
        let earlier = self.sessions.get(&session).filter(|earlier| !earlier.prompts.is_empty());
        let until = earlier.map_or(open.status.seq, |earlier| earlier.follower.seq);
        while open.follower.seq < until {
            let events = client.call(EventsParams::new(session.clone()).after(open.follower.seq)).await?;
            if events.last().is_none_or(|last| last.seq <= open.follower.seq) {
                break;
            }
            for event in events.iter().filter(|event| event.seq <= until) {
                for beat in open.follower.event(event) {
                    match beat {
                        Beat::Notice(text) if event.seq > seq => open.held.push(text),
                        _ if method != "session/load" => {}
                        _ => open
                            .screen
                            .replay(&beat)
                            .into_iter()
                            .for_each(|update| self.update(&session, update)),
                    }
                }
            }
        }
        client.call(SubscribeParams::new(session.clone()).after(open.follower.seq)).await?;

        let mut result = json!({"modes": options::modes(&open.status), "configOptions": options::all(&open.status, &open.models)});
        if method == "session/new" {
            result["sessionId"] = json!(session);
        }
        self.peer.respond(id.clone(), Ok(result));
        self.update(&session, prompt::commands(&open.commands));
        if self.can("/session/notices") {
            std::mem::take(&mut open.held).iter().for_each(|text| self.notice(&session, text));
        }
        let waiting: Vec<_> =
            open.follower.calls.values().filter_map(|call| Some(call.asked.as_ref()?.call)).collect();
        open.prompts = self.sessions.remove(&session).map(|earlier| earlier.prompts).unwrap_or_default();
        self.sessions.insert(session.clone(), open);
        waiting.into_iter().for_each(|call| self.ask(&session, call));
        Ok(())
    }

    pub(crate) async fn list(&self, params: &Value) -> Result<Value, RpcError> {
        let folder = optional(params, "cwd")?.map(|path| absolute("cwd", path)).transpose()?;
        let folder = folder.map(|folder| folder.canonicalize().unwrap_or(folder));
        let cursor = optional::<String>(params, "cursor")?.map_or(Ok(0), |cursor| cursor.parse::<u32>());
        let offset = cursor.map_err(|_| invalid("`cursor` is not a `nextCursor` of an earlier page"))?;
        let page = ListParams { folder: folder.clone(), offset, limit: Some(PAGE), ..Default::default() };
        let page = self.client.call(page).await?;
        let next = (page.len() == PAGE as usize).then(|| offset.saturating_add(PAGE).to_string());
        // Editors open a session for each new tab, and most are never used.
        let is_listed = |one: &&SessionSummary| {
            !one.title.is_empty() && folder.as_ref().is_none_or(|folder| *folder == one.folder)
        };
        let info = |one: &SessionSummary| {
            let updated =
                jiff::Timestamp::from_millisecond(one.updated as i64).ok().map(|time| time.to_string());
            json!({"sessionId": one.session, "cwd": one.folder.to_string_lossy(), "title": one.title, "updatedAt": updated})
        };
        Ok(json!({"sessions": Vec::from_iter(page.iter().filter(is_listed).map(info)), "nextCursor": next}))
    }

    pub(crate) async fn release(&mut self, session: &SessionId) -> Result<(), RpcError> {
        self.cancel(session).await?;
        self.client.call(CloseParams::new(session.clone())).await?;
        self.withdraw(|pending| pending.session() == session);
        for Prompt { id, .. } in self.sessions.remove(session).into_iter().flat_map(|open| open.prompts) {
            self.peer.respond(id, Ok(json!({"stopReason": "cancelled"})));
        }
        Ok(())
    }
}
