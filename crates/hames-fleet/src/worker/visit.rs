//! One stay of a session on this worker: from taking its lease until nothing is owed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use hames::Part;
use hames_kernel::parts::{Driver, Store, StoreError};
use hames_kernel::{Halt, Opening, Turn};
use hames_protocol::methods::*;
use hames_protocol::{Client, ErrorCode, Fragment, Method, SessionId};
use hames_server::{Connection, Server, ServerOptions};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::custody::Custody;
use super::requests::Request;
use super::seats::Seat;
use super::workspace::Workspace;
use super::{Worker, relay, remote};
use crate::batch::BATCH;
use crate::fleet::{Address, Result, failed, query, store_error, tell};
use crate::mailbox::{self, OPEN};
use crate::registry::{Portrait, Record};
use crate::terms::Terms;
use crate::workflow::Pause;

/// In case the news of a request gets lost.
const POLL: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_secs(1);
/// Background jobs keep a session on its worker for this long after its last turn.
const JOBS_LAST: Duration = Duration::from_secs(600);

/// An error has Temporal try again. Its message reaches Temporal, so it never holds a session's own words.
pub async fn run(worker: Arc<Worker>, address: Address) -> Result<Pause> {
    let (fleet, Address { tenant, session }) = (&worker.fleet, &address);
    let record = match fleet.record(&address).await {
        Err(error) if error.is(ErrorCode::NotFound) => return Ok(Pause::Done),
        _ if worker.draining.is_cancelled() => return Ok(Pause::Moved),
        record => record.inspect_err(|error| tell(&format!("{address}: {error}")))?,
    };
    // During a change of the fleet's file, another worker may know it.
    fleet.tenant(tenant).inspect_err(|error| tell(&format!("{address}: {error}")))?;
    let store = fleet.store(tenant);
    let lease = store.acquire(session).await.map_err(store_error)?;
    let custody = Custody::new(worker.clone(), address.clone(), record, lease.epoch);
    // A task of its own, so that the lease is released even after a panic.
    let outcome = tokio::spawn(hold(custody.clone())).await.unwrap_or_else(|panic| Err(failed(panic)));
    let fault = custody.fault.lock().take();
    let outcome = match (fault, outcome) {
        (Some(StoreError::Stale(_)), _) => {
            fleet.metrics.count("stale_writers", tenant);
            tell(&format!("{address}: refused as a stale writer, with epoch {}", lease.epoch));
            Err(failed("another worker has taken over"))
        }
        (Some(fault), _) => note_failure(&custody, &fault.to_string()).await,
        (None, Err(error)) => note_failure(&custody, &error.message).await,
        (None, Ok(pause)) => leave(&custody, pause).await,
    };
    store.release(session, lease.epoch).await;
    outcome
}

async fn note_failure(custody: &Custody, why: &str) -> Result<Pause> {
    let (fleet, sql) = (&custody.worker.fleet, "UPDATE fleet.sessions SET failure = $2 WHERE key = $1");
    fleet.metrics.count("failed_visits", &custody.address.tenant);
    tell(&format!("{}: {why}", custody.address));
    query!(fleet, sql, custody.key, why.replace('\0', ""))?;
    Err(failed("the visit failed; the worker's log says why"))
}

async fn leave(custody: &Custody, pause: Pause) -> Result<Pause> {
    let sql = "UPDATE fleet.sessions own SET attempts = 0, failure = NULL, wants = CASE WHEN $3 THEN wants END
        FROM hames.sessions log WHERE own.key = $1 AND log.key = $1 AND fleet.holds($1, $2) RETURNING parked <> '{}'";
    let rows = query!(custody.worker.fleet, sql, custody.key, custody.fence(), pause == Pause::Queued)?;
    if pause != Pause::Moved {
        custody.make_room(Seat::None).await?;
    }
    if pause == Pause::Done {
        custody.wake_root().await?;
    }
    Ok(if pause == Pause::Done && rows.iter().any(|row| row.get(0)) { Pause::Waiting } else { pause })
}

async fn hold(custody: Arc<Custody>) -> Result<Pause> {
    let (fleet, tenant) = (&custody.worker.fleet, &custody.address.tenant);
    let mut news = fleet.database.listen(&mailbox::topic(custody.key));
    // Read again, now that no other writer can change it.
    let Record { terms, has_work, .. } = fleet.record(&custody.address).await?;
    let requests = custody.requests().await?;
    let wants_work = has_work || requests.iter().any(Request::starts_work);
    let seat = if !has_work && requests.is_empty() {
        return Ok(Pause::Done);
    } else if wants_work && custody.take_seat(Seat::Working).await? {
        Seat::Working
    } else if requests.iter().any(|request| !request.starts_work())
        && custody.take_seat(Seat::Visiting).await?
    {
        Seat::Visiting
    } else {
        return Ok(Pause::Queued);
    };
    fleet.metrics.count("visits", tenant);
    let sql = "WITH calls AS (DELETE FROM fleet.calls WHERE session = $1)
        UPDATE fleet.sessions SET attempts = attempts + 1 WHERE key = $1 RETURNING attempts, failure";
    let row = query!(fleet, sql, custody.key)?.pop().ok_or_else(|| custody.lose())?;
    let (attempts, most) = (row.get::<_, i32>(0), i32::from(fleet.config.attempts.get()));
    custody.is_on_trial.store(attempts > 1, Relaxed);
    custody.answer_what_was_done(&requests).await?;
    if attempts > most {
        let why = row.get::<_, Option<&str>>(1).unwrap_or("its worker died or fell silent");
        return give_up(&custody, format!("the fleet gave up after {most} attempts: {why}")).await;
    }
    let mut visit = match Visit::open(&custody, terms, seat, has_work).await {
        Ok(visit) => visit,
        Err(_) if custody.ended.is_cancelled() => return Ok(Pause::Moved),
        Err(error) if has_work || !error.is(ErrorCode::Invalid) => return Err(error),
        // No turn is at stake, and whoever asked can mend it.
        Err(error) => {
            for request in custody.requests().await? {
                custody.answer(&request, Err(error.clone())).await?;
            }
            tell(&format!("{}: {error}", custody.address));
            return Ok(Pause::Done);
        }
    };
    let pause = custody.ended.run_until_cancelled(visit.serve(&mut news)).await;
    if matches!(pause, None | Some(Err(_) | Ok(Pause::Waiting))) {
        // Closing would end the turn, which the next visit is to go on with.
        custody.ended.cancel();
    }
    visit.close().await;
    pause.unwrap_or(Ok(Pause::Moved))
}

async fn give_up(custody: &Arc<Custody>, why: String) -> Result<Pause> {
    custody.worker.fleet.metrics.count("given_up", &custody.address.tenant);
    tell(&format!("{}: {why}", custody.address));
    match Opening::resume(custody.clone(), custody.address.session.clone()).await {
        Ok(opening) => opening.give_up(why.clone()).await.map_err(store_error)?,
        Err(error) => tell(&format!("{}: its turn stays open: {error}", custody.address)),
    }
    for request in custody.requests().await? {
        custody.answer(&request, Err(failed(&why))).await?;
    }
    Ok(Pause::Done)
}

/// Fails each turn, for this reason.
struct Refusal(String);

#[async_trait]
impl Driver for Refusal {
    async fn run(&self, _: &Turn) -> Result<String, Halt> {
        Err(Halt::Failed(self.0.clone()))
    }
}

struct Visit {
    custody: Arc<Custody>,
    session: SessionId,
    server: Arc<Server>,
    client: Box<dyn Client>,
    workspace: Option<Arc<Workspace>>,
    /// What the model is told of changes that were lost.
    note: Option<Fragment>,
    opened: OpenResponse,
    seat: Seat,
    _relay: AbortOnDropHandle<()>,
}

impl Visit {
    async fn open(custody: &Arc<Custody>, terms: Terms, seat: Seat, has_work: bool) -> Result<Self> {
        let (worker, Address { tenant, session }) = (&custody.worker, &custody.address);
        terms.check(worker.fleet.tenant(tenant)?).map_err(crate::fleet::invalid)?;
        let (site, mut setup) = (&worker.sites[tenant], terms.setup());
        let (mut runtime, mut workspace, mut note) = (site.runtime.clone(), None, None);
        let files = async || Workspace::open(custody.clone(), site, &terms).await;
        match if terms.has_workspace() { Some(files().await) } else { None } {
            Some(Ok((own, told))) => {
                (setup.folder, workspace, note) = (own.files(), Some(own.clone()), told);
                setup.fragments.extend(note.clone());
                runtime = runtime.with("shadow", move |_, _| Ok(Part::Checkpoints(own.clone())));
                if worker.fleet.tenant(tenant)?.remote_agents && terms.root.is_none() {
                    runtime = remote::offer(custody, runtime, &mut setup)?;
                }
            }
            // Nobody waits for a batch's answer, so its turn must tell.
            Some(Err(error)) if error.is(ErrorCode::Invalid) && terms.entry == BATCH && !has_work => {
                let (driver, key) = (Arc::new(Refusal(error.message)), "parts.driver.use".into());
                setup.settings.push(Setting { key, value: "default".into(), source: "the fleet".into() });
                runtime = runtime.with("default", move |_, _| Ok(Part::Driver(driver.clone())));
            }
            Some(Err(error)) => return Err(error),
            None => {}
        }
        let options = ServerOptions { defaults: site.defaults.clone(), ..Default::default() };
        let server = Server::new(custody.clone(), Box::new(runtime), options);
        let client: Box<dyn Client> = Box::new(Connection::new(server.clone()));
        let opened = client.call(ResumeParams::new(session.clone(), setup).relocate(true)).await?;
        let _relay = AbortOnDropHandle::new(tokio::spawn(relay::run(custody.clone(), server.clone(), terms)));
        Ok(Self {
            custody: custody.clone(),
            session: session.clone(),
            server,
            client,
            workspace,
            note,
            opened,
            seat,
            _relay,
        })
    }

    async fn status(&self) -> Result<Status> {
        self.client.call(StatusParams::new(self.session.clone())).await
    }

    async fn may_work(&mut self) -> Result<bool> {
        if self.seat < Seat::Working && self.custody.take_seat(Seat::Working).await? {
            self.seat = Seat::Working;
        }
        Ok(self.seat == Seat::Working)
    }

    async fn serve(&mut self, news: &mut hames_store::postgres::Listener) -> Result<Pause> {
        let (custody, mut since) = (self.custody.clone(), Instant::now());
        let (mut has_news, mut is_queued, mut others_wait) = (true, false, false);
        let (mut has_gone_on, mut mode) = (false, self.status().await?.mode);
        loop {
            let requests = if has_news { custody.requests().await? } else { Vec::new() };
            // First, as new input would end the turn that a crash has left open.
            if !std::mem::replace(&mut has_gone_on, true)
                && self.seat == Seat::Working
                && !requests.iter().any(Request::stops_work)
            {
                self.go_on().await?;
            }
            is_queued &= !has_news;
            for (at, request) in requests.iter().enumerate() {
                since = Instant::now();
                if request.starts_work() && (is_queued || !self.may_work().await?) {
                    if requests[at..].iter().any(Request::stops_work) {
                        custody
                            .answer(request, Err(failed("it was stopped while it waited for a seat")))
                            .await?;
                    } else {
                        is_queued = true;
                    }
                    continue;
                }
                if self.carry_out(request).await? {
                    // Those behind it have been signalled already.
                    return Ok(if at + 1 < requests.len() { Pause::Moved } else { Pause::Done });
                }
            }
            let status = self.status().await?;
            // An approved plan changes it too, and the log does not keep it.
            if std::mem::replace(&mut mode, status.mode) != mode {
                let mut terms = custody.worker.fleet.record(&custody.address).await?.terms;
                terms.settings.insert("mode".into(), json!(mode));
                custody.worker.fleet.keep_terms(&custody.address, &terms).await?;
            }
            if status.turn.is_some() && status.activity == Activity::Idle {
                if !self.may_work().await? {
                    return Ok(Pause::Queued);
                }
                self.go_on().await?;
                continue;
            }
            let is_at_work = status.activity == Activity::Working || custody.has_calls();
            if is_at_work {
                since = Instant::now();
            } else if status.jobs.is_empty() && (self.seat == Seat::Working || has_news) {
                (others_wait, self.seat) = (custody.make_room(Seat::Visiting).await?, Seat::Visiting);
            }
            let linger = custody.worker.fleet.config.linger();
            // Its seat and its place on this worker may be what those agents wait for.
            if status.jobs.is_empty() && custody.only_waits(linger.max(GLANCE)) {
                return Ok(Pause::Waiting);
            }
            let stay = match custody.root {
                Some(_) => Duration::ZERO,
                None if status.jobs.is_empty() => linger,
                None => JOBS_LAST,
            };
            let is_pressed = custody.worker.draining.is_cancelled()
                || (status.jobs.is_empty() && (others_wait || is_queued));
            if !is_at_work && (is_pressed || since.elapsed() >= stay) {
                // A request that has been posted just now brings the session back with its signal.
                self.keep_portrait(Status { jobs: Vec::new(), ..status }).await?;
                return Ok(if is_queued { Pause::Queued } else { Pause::Done });
            }
            let wait = match is_at_work {
                true if custody.awaited.load(Relaxed) > 0 => GLANCE,
                true => POLL,
                false => stay.saturating_sub(since.elapsed()).min(POLL),
            };
            has_news = tokio::select! {
                _ = news.next(wait) => true,
                () = custody.changed.notified() => {
                    // The kernel folds an event in after the store has taken it, and ends the turn after that.
                    let _the_status_tells = self.settle().await;
                    since = Instant::now();
                    false
                }
                () = custody.worker.draining.cancelled(), if !is_at_work => false,
            };
        }
    }

    /// If the last turn has ended in the log, waits until the kernel has done with it.
    async fn settle(&self) -> Result {
        let status = self.status().await?;
        if status.turn.is_none() && status.activity == Activity::Working {
            self.client.call(WaitParams::new(self.session.clone())).await?;
        }
        Ok(())
    }

    /// Goes on with the turn that the last visit left open.
    async fn go_on(&self) -> Result {
        let status = self.status().await?;
        if status.turn.is_some() && status.activity == Activity::Idle {
            self.client.call(StartParams::new(self.session.clone(), "")).await?;
        }
        Ok(())
    }

    /// Says whether the session is closed.
    async fn carry_out(&self, request: &Request) -> Result<bool> {
        let (method, mut params) = (&*request.method, request.params.clone());
        if let (ContextParams::NAME, Some(fragments)) =
            (method, params.get_mut("fragments").and_then(Value::as_array_mut))
        {
            fragments.extend(self.note.iter().map(|note| json!(note)));
        }
        self.custody.take(request).await?;
        let outcome = if method == OPEN {
            Ok(json!(self.opened))
        } else {
            let params = serde_json::value::to_raw_value(&params).map_err(failed)?;
            self.client
                .request(method, &params)
                .await
                .and_then(|result| serde_json::from_str::<Value>(result.get()).map_err(failed))
        };
        if self.custody.ended.is_cancelled() {
            // The failure is this visit's and not the request's, so the next visit answers it.
            std::future::pending::<()>().await;
        }
        if [OPEN, ConfigureParams::NAME, StopJobParams::NAME].contains(&method) {
            self.keep_portrait(self.status().await?).await?;
        }
        self.custody.answer(request, outcome).await.map(|()| method == CloseParams::NAME)
    }

    async fn keep_portrait(&self, status: Status) -> Result {
        let commands = self.client.call(CommandsParams::new(self.session.clone())).await?;
        let loaded = self.client.call(LoadedParams::new(self.session.clone())).await?;
        let (custody, portrait) = (&self.custody, json!(Portrait { status, commands, loaded }).to_string());
        let sql = "UPDATE fleet.sessions SET portrait = $3 WHERE key = $1 AND fleet.holds($1, $2)";
        query!(custody.worker.fleet, sql, custody.key, custody.fence(), portrait).map(drop)
    }

    async fn close(self) {
        self.server.stop().await;
        if let Some(workspace) = &self.workspace {
            workspace.close().await;
        }
    }
}
