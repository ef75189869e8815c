//! `app-server`: opening, reading and listing threads, and listing models.

use std::path::PathBuf;

use hames_protocol::foreign::{field, invalid, optional, usable_models};
use hames_protocol::methods::*;
use hames_protocol::{RpcError, SessionId};
use serde_json::{Value, json};

use crate::thread::{self, History, Thread};
use crate::{Server, params};

impl Server {
    /// Responds by itself, as its notifications go after the response.
    pub(crate) async fn open(&mut self, id: &Value, method: &str, params: &Value) -> Result<(), RpcError> {
        let (client, with_turns) = (&*self.client.clone(), params["excludeTurns"] != true);
        let (named, own): (Option<SessionId>, &[&str]) = match method {
            "thread/start" => (None, &[]),
            "thread/resume" => (Some(field(params, "threadId")?), &["threadId", "excludeTurns"]),
            _ => (Some(field(params, "threadId")?), &["threadId", "excludeTurns", "lastTurnId"]),
        };
        let loaded = named.as_ref().and_then(|session| self.threads.get_mut(session));
        let choices =
            params::choose(loaded.as_ref().map_or(&self.choices, |thread| thread.choices()), params, own)?;
        if let Some(thread) = loaded.filter(|_| method == "thread/resume") {
            thread.change(client, &self.setup, choices).await?;
            let mut result = thread.settings(client).await?;
            let activity = thread.status(client).await?.activity;
            result["thread"] = History::read(client, &thread.session()).await?.describe(activity, with_turns);
            self.peer.respond(id.clone(), Ok(result));
            return Ok(());
        }
        let session = match named {
            Some(session) if method == "thread/fork" => Some(self.fork(session, params).await?),
            named => named,
        };
        let (thread, mut described, notices) =
            Thread::open(client, &self.setup, choices, session, with_turns).await?;
        let (session, mut result) = (thread.session(), thread.settings(client).await?);
        result["thread"] = described.clone();
        self.peer.respond(id.clone(), Ok(result));
        if method != "thread/resume" {
            described["turns"] = json!([]);
            self.notify("thread/started", json!({"thread": described}));
        }
        notices.iter().for_each(|text| self.notify("warning", json!({"threadId": session, "message": text})));
        let waiting = thread.status(client).await.map(|status| status.approvals).unwrap_or_default();
        self.threads.insert(session.clone(), thread);
        for approval in waiting {
            self.ask(&session, approval.asked.call).await;
        }
        Ok(())
    }

    async fn fork(&self, session: SessionId, params: &Value) -> Result<SessionId, RpcError> {
        let mut at = None;
        if let Some(turn) = optional::<String>(params, "lastTurnId")? {
            let ends = History::read(&*self.client, &session).await?.ends;
            at = Some(
                *ends.get(&turn).ok_or_else(|| invalid(format!("the thread has no ended turn {turn}")))?,
            );
        }
        self.client.call(ForkParams::new(session).at(at)).await
    }

    pub(crate) async fn read(&self, params: &Value) -> Result<Value, RpcError> {
        let session = field(params, "threadId")?;
        let activity = match self.threads.get(&session) {
            Some(thread) => thread.status(&*self.client).await?.activity,
            None => Activity::Closed,
        };
        Ok(
            json!({"thread": History::read(&*self.client, &session).await?.describe(activity, params["includeTurns"] == true)}),
        )
    }

    pub(crate) async fn list(&self, params: &Value) -> Result<Value, RpcError> {
        params::only(
            params,
            &["cursor", "limit", "cwd", "searchTerm", "sortKey", "sortDirection", "useStateDbOnly"],
        )?;
        let order = (
            params["sortKey"].as_str().unwrap_or("updated_at"),
            params["sortDirection"].as_str().unwrap_or("desc"),
        );
        if !matches!(order, ("updated_at" | "recency_at", "desc")) {
            return Err(invalid("hames lists threads only by `updated_at`, the latest first"));
        }
        let folders =
            optional::<PathBuf>(params, "cwd").map(Vec::from_iter).or_else(|_| field(params, "cwd"))?;
        let (term, (offset, limit)) =
            (optional::<String>(params, "searchTerm")?.unwrap_or_default(), params::page(params)?);
        let mut page =
            self.client.call(ListParams { offset, limit: Some(limit), ..Default::default() }).await?;
        for stored in page.iter_mut().filter(|one| !self.threads.contains_key(&one.session)) {
            stored.activity = Activity::Closed;
        }
        let fits = |one: &&SessionSummary| {
            (folders.is_empty() || folders.contains(&one.folder))
                && !one.title.is_empty()
                && one.title.contains(&term)
        };
        let next = (page.len() == limit as usize).then(|| offset.saturating_add(limit).to_string());
        Ok(
            json!({"data": Vec::from_iter(page.iter().filter(fits).map(thread::describe)), "nextCursor": next}),
        )
    }

    /// There is one client, so a thread that it leaves is closed.
    pub(crate) async fn unsubscribe(&mut self, params: &Value) -> Result<Value, RpcError> {
        let session = field(params, "threadId")?;
        if self.threads.remove(&session).is_none() {
            return Ok(json!({"status": "notLoaded"}));
        }
        self.resolve(&session, None);
        self.client.call(CloseParams::new(session)).await.map(|_| json!({"status": "unsubscribed"}))
    }

    pub(crate) async fn models(&self, params: &Value) -> Result<Value, RpcError> {
        params::only(params, &["cursor", "limit", "includeHidden"])?;
        let (setup, configured) = thread::setup(&*self.client, &self.setup, &self.choices).await?;
        let default = configured.iter().chain(&setup.settings).rfind(|setting| setting.key == "model");
        let default = default.and_then(|setting| setting.value.as_str()).map(String::from);
        let mut names = usable_models(&*self.client, setup).await?;
        names.retain(|name| Some(name) != default.as_ref());
        names.splice(..0, default.clone());
        let efforts = ["none", "low", "medium", "high", "max"]
            .map(|effort| json!({"reasoningEffort": effort, "description": ""}));
        let model = |name: &String| {
            json!({
                "id": name, "model": name, "displayName": name, "description": "", "hidden": false, "isDefault": Some(name) == default.as_ref(),
                "supportedReasoningEfforts": efforts, "defaultReasoningEffort": "medium",
            })
        };
        let (offset, limit) =
            params::page(params).map(|(offset, limit)| (offset as usize, limit as usize))?;
        let next = (offset + limit < names.len()).then(|| (offset + limit).to_string());
        Ok(
            json!({"data": Vec::from_iter(names.iter().skip(offset).take(limit).map(model)), "nextCursor": next}),
        )
    }
}
