//! The methods about sessions and turns.

use std::time::Duration;

use futures::StreamExt;
use hames_kernel::State;
use hames_kernel::parts::{Store, StoreError};
use hames_protocol::methods::*;
use hames_protocol::*;
use serde_json::json;

use super::connection::Caller;
use crate::fleet::{Address, Result, failed, invalid, query, store_error};
use crate::mailbox::OPEN;
use crate::registry::Portrait;
use crate::terms::Terms;

/// For a worker to let go of a session that it has closed.
const RELEASE_TIME: Duration = Duration::from_secs(20);

impl Caller {
    pub fn address(&self, session: &SessionId) -> Address {
        Address { tenant: self.desk.name.clone(), session: session.clone() }
    }

    /// An agent that works for a session is on that session's worker, unless it is a remote one.
    pub async fn root_of(&self, session: &SessionId) -> Result<(Address, i64)> {
        let sql = "SELECT own.id, own.key FROM hames.sessions log JOIN fleet.sessions own ON own.tenant = $1
            AND own.id IN ($2, CASE WHEN is_agent THEN labels::json ->> $3 END)
            WHERE log.tenant = $1 AND log.id = $2 ORDER BY own.key = log.key DESC LIMIT 1";
        let row = query!(self.desk.fleet, sql, self.desk.name, session.as_str(), AGENT_OF)?.pop();
        let row = row.ok_or_else(|| store_error(StoreError::NotFound(session.to_string())))?;
        Ok((self.address(&SessionId::try_from(row.get::<_, String>(0)).map_err(failed)?), row.get(1)))
    }

    pub async fn glance(&self, session: &SessionId) -> Result<(u64, State)> {
        hames_kernel::glance(&self.desk.store, session).await.map_err(store_error)
    }

    /// A client's folder is of another machine, and a workspace's is one session's. So repositories stand for projects.
    pub async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>> {
        let (fleet, tenant) = (&self.desk.fleet, &self.desk.name);
        let mut all = self.locally(ListParams { folder: None, ..filter }).await?;
        let sql = "SELECT terms FROM unnest($2::text[]) WITH ORDINALITY listed (id, place)
            LEFT JOIN fleet.sessions own ON tenant = $1 AND own.id = listed.id ORDER BY place";
        let rows = query!(fleet, sql, tenant, Vec::from_iter(all.iter().map(|each| each.session.as_str())))?;
        for (summary, row) in all.iter_mut().zip(rows) {
            let terms =
                row.get::<_, Option<&[u8]>>(0).and_then(|terms| fleet.vault.decrypt(tenant, terms).ok());
            summary.folder =
                terms.as_ref().and_then(Terms::repository).map_or(&**tenant, |(url, _)| url).into();
        }
        Ok(all)
    }

    pub async fn create(&self, setup: Setup) -> Result<OpenResponse> {
        let (terms, address) = (self.admit(setup)?, self.address(&hames_kernel::new_session_id()));
        if terms.pushes_nowhere() {
            return Err(invalid("`push` needs the setting `repository`, a git URL"));
        }
        self.desk.site.check(&terms)?;
        self.desk.fleet.register(&address, &terms).await?;
        let opened = self.ask(&address.session, OPEN, &json!({})).await;
        if opened.is_err() {
            let _or_it_stays_empty = self.remove(&address.session).await;
        }
        let mut opened: OpenResponse = serde_json::from_value(opened?).map_err(failed)?;
        let is_empty = terms.has_workspace() && terms.repository().is_none();
        opened.notices.extend(is_empty.then(|| "this session works in an empty folder, as a fleet cannot reach yours; the setting `repository` names a git URL".into()));
        Ok(opened)
    }

    /// It takes no worker. A session that came into the database from elsewhere joins the fleet here.
    pub async fn resume(&self, ResumeParams { session, setup, .. }: ResumeParams) -> Result<OpenResponse> {
        let (fleet, address, brought) = (&self.desk.fleet, self.address(&session), self.admit(setup)?);
        let (seq, state) = self.glance(&session).await?;
        if let Some(root) = state.labels.get(AGENT_OF) {
            return Err(invalid(format!("this is an agent's session; resume its root, {root}")));
        }
        let mut notices = Vec::new();
        match fleet.record(&address).await {
            Err(error) if error.is(ErrorCode::NotFound) => {
                self.desk.site.check(&brought)?;
                fleet.register(&address, &brought).await?;
            }
            record => {
                let record = record?;
                let mut terms = record.terms.clone();
                terms.amend(brought);
                if json!(terms) != json!(record.terms) {
                    self.desk.site.check(&terms)?;
                    fleet.keep_terms(&address, &terms).await?;
                    let later =
                        "the session is on a worker, and takes your setup once it has been at rest or closed";
                    notices.extend(record.is_on_a_worker.then(|| later.into()));
                }
            }
        }
        let Status { folder, model, .. } = self.portrait(&session).await?.status;
        Ok(OpenResponse::new(session, seq, folder, model)
            .open_calls(state.open_calls())
            .unfinished(state.unfinished)
            .notices(notices))
    }

    pub async fn portrait(&self, session: &SessionId) -> Result<Portrait> {
        let kept =
            async || self.desk.fleet.record(&self.address(session)).await.map(|record| record.portrait);
        if let Some(portrait) = kept().await? {
            return Ok(portrait);
        }
        self.ask(session, OPEN, &json!({})).await?;
        kept().await?.ok_or_else(|| {
            failed("the session's worker runs another version of hames-fleet; update the older")
        })
    }

    pub async fn status(&self, session: &SessionId) -> Result<Status> {
        let (Portrait { status, .. }, (seq, state)) =
            (self.portrait(session).await?, self.glance(session).await?);
        let (approvals, turn) = (state.approvals(session), state.turn.as_ref().map(|turn| turn.number));
        // The fleet itself goes on with a turn that a crash has left open.
        let activity = match turn {
            _ if !approvals.is_empty() => Activity::Waiting,
            Some(_) => Activity::Working,
            None => Activity::Idle,
        };
        let State { inbox, agents, usage, spend, .. } = state;
        Ok(Status { seq, activity, turn, approvals, inbox, agents, usage, spend, ..status })
    }

    pub async fn configure(&self, params: ConfigureParams) -> Result {
        self.forward(&params.session, &params).await?;
        let (fleet, address) = (&self.desk.fleet, self.address(&params.session));
        let mut terms = fleet.record(&address).await?.terms;
        let changes =
            [("model", json!(params.model)), ("effort", json!(params.effort)), ("mode", json!(params.mode))];
        terms.settings.extend(
            changes.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)),
        );
        fleet.keep_terms(&address, &terms).await
    }

    pub async fn set_context(&self, params: ContextParams) -> Result {
        self.forward(&params.session, &params).await?;
        let (fleet, address) = (&self.desk.fleet, self.address(&params.session));
        let mut terms = fleet.record(&address).await?.terms;
        terms.fragments = params.fragments;
        fleet.keep_terms(&address, &terms).await
    }

    pub async fn close(&self, session: &SessionId) -> Result<CloseResponse> {
        let (fleet, mut closed) = (&self.desk.fleet, CloseResponse::default());
        let record = match fleet.record(&self.address(session)).await {
            Err(error) if error.is(ErrorCode::NotFound) => return Ok(closed),
            record => record?,
        };
        let has_requests =
            !query!(fleet, "SELECT FROM fleet.requests WHERE session = $1 AND outcome IS NULL", record.key)?
                .is_empty();
        if record.is_on_a_worker || record.has_work || has_requests {
            closed = self.forward(session, &CloseParams::new(session.clone())).await?;
        }
        self.subscriptions.lock().get(session).inspect(|subscription| subscription.closed.cancel());
        Ok(closed)
    }

    async fn remove(&self, session: &SessionId) -> Result {
        let began = tokio::time::Instant::now();
        loop {
            match self.locally(DeleteParams { session: Some(session.clone()), ..Default::default() }).await {
                Err(error) if error.is(ErrorCode::Busy) && began.elapsed() < RELEASE_TIME => {
                    tokio::time::sleep(RELEASE_TIME / 200).await
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    pub async fn delete(&self, DeleteParams { session, labels }: DeleteParams) -> Result<Vec<SessionId>> {
        let found = match (&session, labels.is_empty()) {
            (Some(_), true) => Vec::new(),
            (None, false) => self
                .desk
                .store
                .list(ListParams { labels, ..Default::default() })
                .await
                .map_err(store_error)?,
            _ => return Err(invalid("name either a `session` or some `labels`")),
        };
        let sessions =
            Vec::from_iter(session.into_iter().chain(found.into_iter().map(|summary| summary.session)));
        let delete = async |session: SessionId| {
            self.close(&session).await?;
            let waits = self.glance(&session).await.is_ok_and(|(_, state)| state.turn.is_some());
            self.remove(&session).await?;
            if waits {
                // Its workflow finds it gone, and ends.
                let _or_it_waits_at_no_cost =
                    self.desk.fleet.signal(&self.address(&session), CloseParams::NAME, 0).await;
            }
            Ok(())
        };
        // One that cannot be deleted spares no other.
        let outcomes: Vec<Result> =
            futures::stream::iter(sessions.clone()).map(delete).buffer_unordered(16).collect().await;
        outcomes.into_iter().collect::<Result>().map(|()| sessions)
    }

    /// The fork gets its parent's latest files, wherever its log is cut.
    pub async fn fork(&self, params: ForkParams) -> Result<SessionId> {
        let fleet = &self.desk.fleet;
        let parent = fleet.record(&self.address(&params.session)).await?;
        let fork = self.address(&self.locally(params).await?);
        fleet.register(&fork, &parent.terms).await?;
        fleet.copy_workspace(parent.key, fleet.record(&fork).await?.key).await.map(|()| fork.session)
    }

    /// Without a turn, it is the checkpoint itself, which `git apply` takes.
    pub async fn diff(&self, DiffParams { session, turn, .. }: DiffParams) -> Result<String> {
        let sql = "SELECT patch FROM fleet.workspaces WHERE session = $1 AND $2::bigint IS NULL
            UNION ALL SELECT patch FROM fleet.changes WHERE session = $1 AND turn = $2";
        let (key, turn) = (self.root_of(&session).await?.1, turn.map(|turn| turn as i64));
        Ok(query!(self.desk.fleet, sql, key, turn)?
            .iter()
            .map(|row| String::from_utf8_lossy(row.get(0)))
            .collect())
    }

    pub async fn start(&self, mut params: StartParams) -> Result<StartResponse> {
        let waits = std::mem::take(&mut params.wait);
        if !params.text.is_empty() || !params.content.is_empty() {
            // With it, the next worker can repeat what a dying one may have done.
            params.key.get_or_insert_with(|| hames_kernel::new_session_id().to_string());
        }
        let turn = self.forward(&params.session, &params).await?.turn;
        let ended = if waits { Some(self.wait(&params.session, Some(turn)).await?) } else { None };
        Ok(StartResponse::new(turn).ended(ended))
    }

    pub async fn wait(&self, session: &SessionId, turn: Option<u64>) -> Result<TurnEnded> {
        let ((seq, state), store) = (self.glance(session).await?, &self.desk.store);
        let (last, open) = (state.last_turn(), state.turn.as_ref().map(|turn| turn.number));
        let number = turn.unwrap_or(last);
        let is_promised = number == last + 1 && !state.inbox.is_empty();
        drop(state);
        if number == 0 || (number > last && !is_promised) {
            return Err(invalid(format!("there is no turn {number}; the session has started {last}")));
        } else if number <= last && open != Some(number) {
            return hames_kernel::end_of(store, session, number).await.map_err(failed);
        }
        let mut news = store.follow(session, seq).ok_or_else(|| failed("this store cannot be followed"))?;
        let lost = || RpcError::new(ErrorCode::Lost, "the connection ended before the turn did");
        while let Some(notification) =
            self.peer.gone.run_until_cancelled(news.next()).await.ok_or_else(lost)?
        {
            if let Notification::Event { event, .. } = notification
                && event.kind == TurnEnded::KIND
                && let Ok(Some(Payload::TurnEnded(ended))) = event.payload()
                && ended.turn == number
            {
                return Ok(ended);
            }
        }
        Err(store_error(StoreError::NotFound(session.to_string())))
    }

    pub async fn answer(&self, mut params: AnswerParams) -> Result {
        // A workspace is one session's, and a rule saved for it would stay on one worker.
        if params.answer.lasting == Lasting::Project {
            params.answer.lasting = Lasting::Session;
        }
        self.forward(&params.session, &params).await
    }
}
