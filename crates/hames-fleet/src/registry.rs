//! The fleet's own row for each session.

use hames_kernel::parts::{Store, StoreError};
use hames_protocol::methods::{CommandListing, Loaded, Status};
use serde::{Deserialize, Serialize};

use crate::fleet::{Address, Fleet, Result, failed, query, store_error};
use crate::terms::Terms;

/// What only a worker can tell of a session. It is kept, so that looking at one takes no worker.
#[derive(Serialize, Deserialize)]
pub struct Portrait {
    pub status: Status,
    pub commands: Vec<CommandListing>,
    pub loaded: Vec<Loaded>,
}

pub struct Record {
    pub key: i64,
    pub terms: Terms,
    /// `None` until a worker has opened it.
    pub portrait: Option<Portrait>,
    pub is_on_a_worker: bool,
    /// A turn is open, and waits for no person.
    pub has_work: bool,
}

impl Fleet {
    /// Makes a session, unless it is there. A worker writes its first event.
    pub async fn register(&self, address: &Address, terms: &Terms) -> Result {
        let (Address { tenant, session }, store) = (address, self.store(&address.tenant));
        match store.create(session).await {
            Ok(epoch) => store.release(session, epoch).await,
            Err(StoreError::Exists(_)) => {}
            Err(error) => return Err(store_error(error)),
        }
        let sql = "INSERT INTO fleet.sessions (key, tenant, id, terms, root)
            SELECT key, tenant, id, $3, (SELECT key FROM fleet.sessions WHERE tenant = $1 AND id = $4)
            FROM hames.sessions WHERE tenant = $1 AND id = $2 ON CONFLICT DO NOTHING";
        let root = terms.root.as_ref().map(|root| root.as_str());
        query!(self, sql, tenant, session.as_str(), self.vault.encrypt(tenant, terms).map_err(failed)?, root)
            .map(drop)
    }

    /// Gives a session that has no files yet those of another's last checkpoint.
    pub async fn copy_workspace(&self, from: i64, to: i64) -> Result {
        let sql = "INSERT INTO fleet.workspaces (session, base, patch, unsaved, left_out)
            SELECT $2, base, patch, unsaved, left_out FROM fleet.workspaces WHERE session = $1 ON CONFLICT DO NOTHING";
        query!(self, sql, from, to).map(drop)
    }

    pub async fn record(&self, Address { tenant, session }: &Address) -> Result<Record> {
        let sql = "SELECT key, terms, portrait, hames.lives(writer), in_turn AND parked = '{}'
            FROM fleet.sessions own JOIN hames.sessions USING (key) WHERE own.tenant = $1 AND own.id = $2";
        let row = query!(self, sql, tenant, session.as_str())?.pop();
        let row = row.ok_or_else(|| store_error(StoreError::NotFound(session.to_string())))?;
        Ok(Record {
            key: row.get(0),
            terms: self.vault.decrypt(tenant, row.get(1)).map_err(failed)?,
            portrait: row.get::<_, Option<&str>>(2).and_then(|text| serde_json::from_str(text).ok()),
            is_on_a_worker: row.get(3),
            has_work: row.get(4),
        })
    }

    /// From the session's next visit on.
    pub async fn keep_terms(&self, Address { tenant, session }: &Address, terms: &Terms) -> Result {
        let sql = "UPDATE fleet.sessions SET terms = $3 WHERE tenant = $1 AND id = $2";
        query!(self, sql, tenant, session.as_str(), self.vault.encrypt(tenant, terms).map_err(failed)?)
            .map(drop)
    }
}
