use std::path::Path;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};
use hames_protocol::{Delta, Event, Hash, ModelProfile, Notification, SessionId, builder};

/// Counts a session's writers. Only the latest may append.
pub type Epoch = u64;

/// Keeps logs and blobs. It stores each payload's bytes verbatim.
#[async_trait]
pub trait Store: Send + Sync {
    /// Makes an empty log, and the caller its writer.
    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError>;

    /// Makes the caller the writer of an existing log.
    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError>;

    /// Appends all of the events or none. With `durable`, the whole log survives a power cut.
    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        durable: bool,
    ) -> Result<(), StoreError>;

    /// Lets another writer in.
    async fn release(&self, session: &SessionId, epoch: Epoch);

    /// Reads some of the events that follow `after`: none only at the log's end.
    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError>;

    /// The number of the last `history.compacted` event up to `at`, from which a reader can start.
    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError>;

    /// Keeps bytes for as long as the session exists. Equal bytes are stored once.
    async fn put_blob(&self, session: &SessionId, bytes: &[u8]) -> Result<Hash, StoreError>;

    /// Reads a session's blob.
    async fn blob(&self, session: &SessionId, blob: Hash) -> Result<Vec<u8>, StoreError>;

    /// Removes a session that has no writer, and the blobs that only it used.
    async fn delete(&self, session: &SessionId) -> Result<(), StoreError>;

    /// Sets aside part of what an account has left, for all who share the store to see.
    async fn reserve(&self, claim: Claim<'_>) -> Result<Grant, StoreError>;

    /// Ends the claim `id`, if there is one, and books what was used.
    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError>;

    /// Notes that `session` began a turn in `folder`.
    async fn mark_latest(&self, folder: &Path, session: &SessionId) -> Result<(), StoreError>;

    /// The session that last worked in `folder`.
    async fn latest(&self, folder: &Path) -> Result<Option<SessionId>, StoreError>;

    /// The sessions whose id starts with `prefix`.
    async fn find(&self, prefix: &str) -> Result<Vec<SessionId>, StoreError>;

    /// The sessions that pass a filter, the most recently used first. Without a limit, all of them.
    async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError>;

    /// Events that hold every word of `query`, the best first.
    async fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError>;

    /// The events after `after` as any process writes them, and the deltas that it [shares](Self::share). It yields
    /// `Closed` whenever the log has no writer, and ends with the session. `None` if the store cannot do that.
    fn follow(&self, _session: &SessionId, _after: u64) -> Option<BoxStream<'static, Notification>> {
        None
    }

    /// Passes a piece of a reply on to those who [follow](Self::follow) the session. It must not wait.
    fn share(&self, _session: &SessionId, _delta: &Delta) {}

    /// Waits until a limit that all users of the store share admits another request to `model`.
    async fn pace(&self, _model: &ModelProfile) -> Result<(), StoreError> {
        Ok(())
    }
}

/// The right to append to a log.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lease {
    /// Goes with each append.
    pub epoch: Epoch,
    /// What had to be mended, for the person.
    pub notice: Option<String>,
}

builder! { Lease::new(epoch: Epoch).notice(Option<String>) }

/// A request's claim on one capped amount, such as a session's tokens or a day's money.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// Names the amount. It starts with the root session's id unless sessions share it.
    pub account: &'a str,
    /// Names the claim.
    pub id: &'a str,
    /// The cap.
    pub cap: u64,
    /// At least this much is spent, as the session's log shows. An account that sessions share has no such log.
    pub spent: Option<u64>,
    /// Less than this is of no use.
    pub least: u64,
    /// The request's worst case.
    pub most: u64,
}

/// The answer to a [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// This much is set aside.
    Reserved(u64),
    /// Other claims are in the way, and may yet give something back.
    Wait,
    /// Too little is left, with this much spent.
    Spent(u64),
}

/// A store's failure.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// There is no such session.
    #[error("there is no session {0}; `hames sessions list --all` shows those that exist")]
    NotFound(String),
    /// That id is taken.
    #[error("session {0} already exists; `hames sessions delete {0}` removes it")]
    Exists(SessionId),
    /// Another writer has it.
    #[error(
        "session {0} is open in another process; if that is the daemon, `hames attach {0}` joins it. Otherwise watch it with `hames sessions show --follow {0}`, or work on a copy made by `hames sessions fork {0}`"
    )]
    Locked(SessionId),
    /// A later writer took over.
    #[error("another writer has taken over session {0}, so this one may no longer append to it")]
    Stale(SessionId),
    /// Anything else, with its cause and remedy.
    #[error("{0}")]
    Failed(String),
}
