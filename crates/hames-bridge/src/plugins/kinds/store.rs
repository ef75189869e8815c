use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hames_kernel::parts::{Claim, Epoch, Grant, Lease, Store, StoreError};
use hames_protocol::foreign::{field, invalid, optional};
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};
use hames_protocol::{ErrorCode, Event, Hash, RpcError, SessionId};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::plugins::callbacks::Scope;
use crate::plugins::link::Fault;
use crate::plugins::remote::{answer, failed, wrapped};
use crate::plugins::{Remote, code};

const NOT_FOUND: i32 = ErrorCode::NotFound as i32;
const BUSY: i32 = ErrorCode::Busy as i32;

/// Lists and searches a store that has no index, by reading its logs.
#[allow(missing_docs, clippy::type_complexity)]
pub struct Scans {
    pub list: for<'a> fn(&'a dyn Store, ListParams) -> BoxFuture<'a, Result<Vec<SessionSummary>, StoreError>>,
    pub search: for<'a> fn(&'a dyn Store, &'a str, u32) -> BoxFuture<'a, Result<Vec<SearchHit>, StoreError>>,
}

/// A plugin's store.
pub struct RemoteStore {
    remote: Remote,
    inner: Option<Arc<dyn Store>>,
    scans: Scans,
    /// Writers of whose last append nobody knows whether it was kept. Another could put two events in one place.
    unsure: Mutex<HashSet<(SessionId, Epoch)>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Granted {
    Reserved(u64),
    Wait(#[expect(dead_code, reason = "only its key says something")] bool),
    Spent(u64),
}

fn lines(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| serde_json::to_string(event).unwrap_or_default()).collect()
}

fn refusal(error: StoreError) -> RpcError {
    let code = match error {
        StoreError::NotFound(_) => NOT_FOUND,
        StoreError::Locked(_) => BUSY,
        StoreError::Exists(_) => code::EXISTS,
        StoreError::Stale(_) => code::STALE,
        _ => return failed(error),
    };
    RpcError { code, message: error.to_string() }
}

/// Carries out a request on the wrapped store.
async fn serve(store: &dyn Store, method: &str, params: &Value) -> Result<Value, RpcError> {
    let (session, text) = (|| field::<SessionId>(params, "session"), |name| field::<String>(params, name));
    let (number, folder) = (|name| field::<u64>(params, name), || field::<PathBuf>(params, "folder"));
    match method {
        "create" => answer(store.create(&session()?).await.map_err(refusal)?),
        "acquire" => answer(store.acquire(&session()?).await.map_err(refusal)?.epoch),
        "append" => {
            let event =
                |one: &Value| serde_json::from_str(one["line"].as_str().unwrap_or_default()).map_err(invalid);
            let events =
                field::<Vec<Value>>(params, "events")?.iter().map(event).collect::<Result<Vec<_>, _>>()?;
            answer(
                store
                    .append(&session()?, number("epoch")?, &events, params["durable"] != false)
                    .await
                    .map_err(refusal)?,
            )
        }
        "release" => {
            store.release(&session()?, number("epoch")?).await;
            Ok(Value::Null)
        }
        "read" => answer(lines(&store.read(&session()?, number("after")?).await.map_err(refusal)?)),
        "last_compaction" => {
            answer(store.last_compaction(&session()?, number("at")?).await.map_err(refusal)?)
        }
        "put_blob" => {
            let bytes = BASE64_STANDARD.decode(text("base64")?).map_err(invalid)?;
            store.put_blob(&session()?, &bytes).await.map_err(refusal).map(|_| Value::Null)
        }
        "blob" => answer(
            BASE64_STANDARD.encode(store.blob(&session()?, field(params, "hash")?).await.map_err(refusal)?),
        ),
        "delete" => answer(store.delete(&session()?).await.map_err(refusal)?),
        "reserve" => {
            let (account, id, spent) = (&text("account")?, &text("id")?, optional(params, "spent")?);
            let claim = Claim {
                account,
                id,
                spent,
                cap: number("cap")?,
                least: number("least")?,
                most: number("most")?,
            };
            Ok(match store.reserve(claim).await.map_err(refusal)? {
                Grant::Reserved(amount) => json!({"reserved": amount}),
                Grant::Wait => json!({"wait": true}),
                Grant::Spent(amount) => json!({"spent": amount}),
            })
        }
        "settle" => {
            answer(store.settle(&text("account")?, &text("id")?, number("used")?).await.map_err(refusal)?)
        }
        "mark_latest" => answer(store.mark_latest(&folder()?, &session()?).await.map_err(refusal)?),
        "latest" => answer(store.latest(&folder()?).await.map_err(refusal)?),
        _ => answer(store.find(&text("prefix")?).await.map_err(refusal)?),
    }
}

/// The largest whole number that JavaScript and SQL both hold.
fn portable(number: u64) -> u64 {
    number.min((1 << 53) - 1)
}

impl RemoteStore {
    /// Lists and searches are the wrapped store's, or else `scans`.
    pub fn new(remote: Remote, inner: Option<Arc<dyn Store>>, scans: Scans) -> Self {
        Self { remote, inner, scans, unsure: Mutex::default() }
    }

    async fn ask<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, StoreError> {
        let (session, epoch) = (field::<SessionId>(&params, "session").ok(), params["epoch"].as_u64());
        let next = |params: Value| async move { serve(wrapped(&self.inner)?, method, &params).await }.boxed();
        self.remote.ask(method, params, &Scope::default(), &next).await.map_err(|fault| {
            match (&fault, session) {
                (Fault::Refused(RpcError { code: NOT_FOUND, .. }), Some(id)) if method != "blob" => {
                    StoreError::NotFound(id.to_string())
                }
                (Fault::Refused(RpcError { code: BUSY, .. }), Some(id)) => StoreError::Locked(id),
                (Fault::Refused(RpcError { code: code::EXISTS, .. }), Some(id)) => StoreError::Exists(id),
                (Fault::Refused(RpcError { code: code::STALE, .. }), Some(id)) => StoreError::Stale(id),
                (_, session) => {
                    self.unsure.lock().extend(session.zip(epoch).filter(|_| matches!(fault, Fault::Lost(_))));
                    StoreError::Failed(self.remote.explain(&fault))
                }
            }
        })
    }

    async fn tell(&self, method: &str, params: Value) -> Result<(), StoreError> {
        self.ask::<Value>(method, params).await.map(drop)
    }

    fn misshapen(&self, method: &str, why: impl std::fmt::Display) -> StoreError {
        StoreError::Failed(self.remote.misshapen(method, why).to_string())
    }
}

#[async_trait]
impl Store for RemoteStore {
    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        self.ask("create", json!({"session": session})).await
    }

    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError> {
        match &self.inner {
            Some(inner) if !self.remote.part.has("acquire") => inner.acquire(session).await,
            _ => Ok(Lease::new(self.ask("acquire", json!({"session": session})).await?)),
        }
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        durable: bool,
    ) -> Result<(), StoreError> {
        if self.unsure.lock().contains(&(session.clone(), epoch)) {
            let name = self.remote.name();
            return Err(StoreError::Failed(format!(
                "the plugin {name} was lost during an append; resume the session to go on"
            )));
        }
        let events = events
            .iter()
            .zip(lines(events))
            .map(|(event, line)| json!({"seq": event.seq, "type": event.kind, "line": line}));
        self.tell(
            "append",
            json!({"session": session, "epoch": epoch, "events": Vec::from_iter(events), "durable": durable}),
        )
        .await
    }

    async fn release(&self, session: &SessionId, epoch: Epoch) {
        let _otherwise_its_end_frees_it =
            self.tell("release", json!({"session": session, "epoch": epoch})).await;
        self.unsure.lock().remove(&(session.clone(), epoch));
    }

    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError> {
        let lines: Vec<String> =
            self.ask("read", json!({"session": session, "after": portable(after)})).await?;
        let event = |line: &String| match serde_json::from_str::<Event>(line) {
            Ok(event) if event.seq > after => Ok(event),
            // A reader would go round for ever.
            Ok(event) => Err(self.misshapen("read", format!("event {} does not follow {after}", event.seq))),
            Err(error) => Err(self.misshapen("read", error)),
        };
        lines.iter().map(event).collect()
    }

    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError> {
        if self.inner.is_none() && !self.remote.part.has("last_compaction") {
            return Ok(None);
        }
        self.ask("last_compaction", json!({"session": session, "at": portable(at)})).await
    }

    async fn put_blob(&self, session: &SessionId, bytes: &[u8]) -> Result<Hash, StoreError> {
        let hash = Hash::of(bytes);
        self.tell(
            "put_blob",
            json!({"session": session, "hash": hash, "base64": BASE64_STANDARD.encode(bytes)}),
        )
        .await
        .map(|()| hash)
    }

    async fn blob(&self, session: &SessionId, hash: Hash) -> Result<Vec<u8>, StoreError> {
        let bytes = BASE64_STANDARD
            .decode(self.ask::<String>("blob", json!({"session": session, "hash": hash})).await?);
        bytes
            .ok()
            .filter(|bytes| Hash::of(bytes) == hash)
            .ok_or_else(|| self.misshapen("blob", "these are other bytes"))
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        self.tell("delete", json!({"session": session})).await
    }

    async fn reserve(
        &self,
        Claim { account, id, cap, spent, least, most }: Claim<'_>,
    ) -> Result<Grant, StoreError> {
        let params = json!({"account": account, "id": id, "cap": portable(cap), "spent": spent, "least": least, "most": most});
        Ok(match self.ask("reserve", params).await? {
            Granted::Reserved(amount) => Grant::Reserved(amount),
            Granted::Wait(_) => Grant::Wait,
            Granted::Spent(amount) => Grant::Spent(amount),
        })
    }

    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError> {
        self.tell("settle", json!({"account": account, "id": id, "used": used})).await
    }

    async fn mark_latest(&self, folder: &Path, session: &SessionId) -> Result<(), StoreError> {
        self.tell("mark_latest", json!({"folder": folder.to_string_lossy(), "session": session})).await
    }

    async fn latest(&self, folder: &Path) -> Result<Option<SessionId>, StoreError> {
        self.ask("latest", json!({"folder": folder.to_string_lossy()})).await
    }

    async fn find(&self, prefix: &str) -> Result<Vec<SessionId>, StoreError> {
        self.ask("find", json!({"prefix": prefix})).await
    }

    async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
        if let Some(inner) = &self.inner { inner.list(filter) } else { (self.scans.list)(self, filter) }.await
    }

    async fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError> {
        if let Some(inner) = &self.inner {
            inner.search(query, limit)
        } else {
            (self.scans.search)(self, query, limit)
        }
        .await
    }
}
