//! The store on local files.
//!
//! ```text
//! sessions/<id>/log.jsonl   the log
//! sessions/<id>/lock        the writer's lock and epoch
//! sessions/<id>/blobs/      links into blobs/
//! blobs/<hash>              each blob, once
//! budgets/<account>         what is spent and reserved under a cap
//! latest/<folder's hash>    the session that last worked in that folder
//! index-1.sqlite            disposable
//! ```

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::parts::{Claim, Epoch, Grant, Lease, Store, StoreError};
use hames_protocol::methods::{ListParams, SearchHit, SessionSummary};
use hames_protocol::{Event, Hash, SessionId};
use parking_lot::Mutex;
use rusqlite::Connection;

use crate::accounts::SharedAccounts;
use crate::files::{self, failure};
use crate::reader::{self, Page};
use crate::writer::{self, LOG, Writer};
use crate::{blobs, index, summary};

/// Keeps each session as a JSONL file under one folder.
pub struct JsonlStore {
    root: PathBuf,
    accounts: SharedAccounts,
    writers: Mutex<HashMap<SessionId, Arc<Mutex<Writer>>>>,
}

/// Runs what may wait long for the disk without holding up other sessions.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| StoreError::Failed(panic.to_string()))?
}

impl JsonlStore {
    /// A store under `root`, which is created on first use.
    pub fn new(root: PathBuf) -> Self {
        Self { accounts: SharedAccounts::new(root.join("budgets")), root, writers: Mutex::default() }
    }

    fn folder(&self, session: &SessionId) -> PathBuf {
        self.root.join("sessions").join(session.as_str())
    }

    fn pointer(&self, folder: &Path) -> PathBuf {
        self.root.join("latest").join(Hash::of(folder.as_os_str().as_encoded_bytes()).to_string())
    }

    fn keep(&self, session: &SessionId, writer: Writer) -> Epoch {
        let epoch = writer.epoch;
        self.writers.lock().insert(session.clone(), Arc::new(Mutex::new(writer)));
        epoch
    }

    fn read_log<T>(
        &self,
        session: &SessionId,
        read: impl FnOnce(&File) -> std::io::Result<T>,
    ) -> Result<T, StoreError> {
        let path = self.folder(session).join(LOG);
        File::open(&path).and_then(|file| read(&file)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => StoreError::NotFound(session.to_string()),
            _ => failure("read", &path)(error),
        })
    }

    fn ids(&self) -> Result<Vec<SessionId>, StoreError> {
        let path = self.root.join("sessions");
        match fs::read_dir(&path) {
            Ok(entries) => Ok(entries
                .filter_map(|entry| entry.ok()?.file_name().into_string().ok()?.try_into().ok())
                .collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(failure("read", &path)(error)),
        }
    }

    async fn indexed<T: Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let logs: Vec<_> =
            self.ids()?.into_iter().map(|id| (id.clone(), self.folder(&id).join(LOG))).collect();
        let root = self.root.clone();
        blocking(move || index::query(&root, &logs, query)).await
    }
}

#[async_trait]
impl Store for JsonlStore {
    async fn create(&self, session: &SessionId) -> Result<Epoch, StoreError> {
        let folder = self.folder(session);
        files::create_folder(&folder).map_err(failure("create", &folder))?;
        files::private().create_new(true).open(folder.join(LOG)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => StoreError::Exists(session.clone()),
            _ => failure("create a log in", &folder)(error),
        })?;
        Ok(self.keep(session, Writer::open(&folder, session)?))
    }

    async fn acquire(&self, session: &SessionId) -> Result<Lease, StoreError> {
        let mut writer = Writer::open(&self.folder(session), session)?;
        let notice = writer.mend()?;
        Ok(Lease::new(self.keep(session, writer)).notice(notice))
    }

    async fn append(
        &self,
        session: &SessionId,
        epoch: Epoch,
        events: &[Event],
        durable: bool,
    ) -> Result<(), StoreError> {
        let writer =
            self.writers.lock().get(session).cloned().ok_or_else(|| StoreError::Stale(session.clone()))?;
        let lines = writer::lines(events)?;
        let append = move || writer.lock().append(epoch, &lines, durable);
        if durable { blocking(append).await } else { append() }
    }

    async fn release(&self, session: &SessionId, epoch: Epoch) {
        let mut writers = self.writers.lock();
        if writers.get(session).is_some_and(|writer| writer.lock().epoch == epoch) {
            writers.remove(session);
        }
    }

    async fn read(&self, session: &SessionId, after: u64) -> Result<Vec<Event>, StoreError> {
        match self.read_log(session, |file| reader::page(file, after))? {
            Page::Events(events) => Ok(events),
            Page::Damaged => Err(StoreError::Failed(format!(
                "{} is damaged after event {after}; `hames sessions fork {session} --at {after}` keeps all up to there",
                self.folder(session).join(LOG).display()
            ))),
        }
    }

    async fn last_compaction(&self, session: &SessionId, at: u64) -> Result<Option<u64>, StoreError> {
        self.read_log(session, |file| reader::last_compaction(file, at))
    }

    async fn put_blob(&self, session: &SessionId, bytes: &[u8]) -> Result<Hash, StoreError> {
        let (pool, own, bytes) =
            (self.root.join("blobs"), self.folder(session).join("blobs"), bytes.to_vec());
        blocking(move || blobs::put(&pool, &own, &bytes).map_err(failure("write a blob in", &own))).await
    }

    async fn blob(&self, session: &SessionId, blob: Hash) -> Result<Vec<u8>, StoreError> {
        let path = self.folder(session).join("blobs").join(blob.to_string());
        fs::read(&path).map_err(failure("read", &path))
    }

    async fn delete(&self, session: &SessionId) -> Result<(), StoreError> {
        let accounts = format!("{session}.");
        let (root, folder, session) = (self.root.clone(), self.folder(session), session.clone());
        blocking(move || {
            let _lock = writer::lock(&folder, &session)?;
            let removed = blobs::release(&root.join("blobs"), &folder.join("blobs"))
                .and_then(|()| fs::remove_dir_all(&folder));
            index::forget(&root, &session);
            removed.map_err(failure("delete", &folder))
        })
        .await
        .inspect(|()| self.accounts.remove(&accounts))
    }

    async fn reserve(&self, claim: Claim<'_>) -> Result<Grant, StoreError> {
        self.accounts.reserve(claim).map_err(failure("reserve in", &self.root.join("budgets")))
    }

    async fn settle(&self, account: &str, id: &str, used: u64) -> Result<(), StoreError> {
        self.accounts
            .change(account, |account| account.settle(id, used))
            .map_err(failure("book a cost in", &self.root.join("budgets")))
    }

    async fn mark_latest(&self, folder: &Path, session: &SessionId) -> Result<(), StoreError> {
        let path = self.pointer(folder);
        // Renaming over a file makes ext4 flush the new one, which would slow every start. A link has no data to flush.
        let staged = self.folder(session).join("latest");
        let _ = fs::remove_file(&staged);
        let linked = files::create_folder(&self.root.join("latest"))
            .and_then(|()| std::os::unix::fs::symlink(session.as_str(), &staged));
        linked.and_then(|()| fs::rename(&staged, &path)).map_err(failure("write", &path))
    }

    async fn latest(&self, folder: &Path) -> Result<Option<SessionId>, StoreError> {
        let marked = fs::read_link(self.pointer(folder))
            .ok()
            .and_then(|id| SessionId::try_from(id.to_str()?.to_owned()).ok());
        if let Some(session) = marked.filter(|session| self.folder(session).exists()) {
            return Ok(Some(session));
        }
        let mut sessions = self.indexed(index::list).await?.into_iter();
        Ok(sessions
            .find(|summary| {
                summary.folder == folder && !summary.labels.contains_key(hames_protocol::AGENT_OF)
            })
            .map(|summary| summary.session))
    }

    async fn find(&self, prefix: &str) -> Result<Vec<SessionId>, StoreError> {
        if let Some(exact) = SessionId::try_from(prefix.to_owned()).ok().filter(|id| self.folder(id).exists())
        {
            return Ok(vec![exact]);
        }
        Ok(self.ids()?.into_iter().filter(|id| id.as_str().starts_with(prefix)).collect())
    }

    async fn list(&self, filter: ListParams) -> Result<Vec<SessionSummary>, StoreError> {
        Ok(summary::page(&filter, self.indexed(index::list).await?.into_iter()))
    }

    async fn search(&self, query: &str, limit: u32) -> Result<Vec<SearchHit>, StoreError> {
        let query = query.to_owned();
        self.indexed(move |db| index::search(db, &query, limit)).await
    }
}
