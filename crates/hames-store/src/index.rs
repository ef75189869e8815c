//! The SQLite index behind lists and search.
//!
//! Nothing writes to it during a turn. Each query first catches up with the logs that have grown,
//! so a lost or damaged index is simply built again.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hames_kernel::parts::StoreError;
use hames_protocol::SessionId;
use hames_protocol::methods::{SearchHit, SessionSummary};
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, Result, Row, TransactionBehavior, params, params_from_iter,
};

use crate::files::{self, failure};
use crate::reader::{self, Page};
use crate::summary::{self, Parked};

/// A new schema takes a new name, so that two versions of hames do not fight over one file.
const FILE: &str = "index-1.sqlite";

/// Trigrams find parts of identifiers, and words in scripts that have no spaces.
const SCHEMA: &str = "
    CREATE TABLE sessions (id TEXT PRIMARY KEY, folder TEXT, title TEXT, updated INTEGER, events INTEGER, bytes INTEGER, labels TEXT, parked TEXT);
    CREATE VIRTUAL TABLE texts USING fts5(text, session UNINDEXED, seq UNINDEXED, tokenize = 'trigram');
    INSERT INTO texts (texts, rank) VALUES ('secure-delete', 1);
    PRAGMA user_version = 1;";

/// Runs `query` on an index that is up to date with `logs`.
pub fn query<T>(
    root: &Path,
    logs: &[(SessionId, PathBuf)],
    query: impl Fn(&Connection) -> Result<T>,
) -> Result<T, StoreError> {
    let path = root.join(FILE);
    files::create_folder(root).map_err(failure("create", root))?;
    let attempt = || {
        // Made here, as SQLite would let everyone read it.
        let _ = files::private().create_new(true).open(&path);
        let mut db = open(&path)?;
        catch_up(&mut db, logs)?;
        query(&db)
    };
    let result = attempt().or_else(|error| {
        if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) {
            return Err(error);
        }
        let _ = fs::remove_file(&path);
        attempt()
    });
    result.map_err(|error| {
        StoreError::Failed(format!("cannot use the index {}: {error}; the logs are unharmed", path.display()))
    })
}

/// Takes a deleted session's text out of the index.
pub fn forget(root: &Path, session: &SessionId) {
    let path = root.join(FILE);
    if path.exists() && open(&path).and_then(|db| remove(&db, session.as_str())).is_err() {
        let _ = fs::remove_file(path);
    }
}

fn open(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(60))?;
    db.execute_batch("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;")?;
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if transaction.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0))? == 0 {
        transaction.execute_batch(SCHEMA)?;
    }
    transaction.commit()?;
    Ok(db)
}

fn remove(db: &Connection, session: &str) -> Result<()> {
    db.execute("DELETE FROM texts WHERE session = ?", [session])?;
    db.execute("DELETE FROM sessions WHERE id = ?", [session]).map(drop)
}

fn catch_up(db: &mut Connection, logs: &[(SessionId, PathBuf)]) -> Result<()> {
    let db = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut known: HashMap<String, i64> = db
        .prepare("SELECT id, bytes FROM sessions")?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_>>()?;
    for (session, path) in logs {
        let Ok(bytes) = fs::metadata(path).map(|metadata| metadata.len() as i64) else { continue };
        match known.remove(session.as_str()) {
            Some(indexed) if indexed == bytes => continue,
            Some(indexed) if indexed > bytes => remove(&db, session.as_str())?,
            _ => {}
        }
        let Ok(file) = File::open(path) else { continue };
        let indexed = |row: &Row| Ok((summary_of(row)?, parked_of(row)?));
        let row =
            db.query_row("SELECT * FROM sessions WHERE id = ?", [session.as_str()], indexed).optional()?;
        let (mut summary, mut parked) = row.unwrap_or_else(|| (summary::empty(session), Parked::new()));
        while let Ok(Page::Events(events)) = reader::page(&file, summary.events)
            && !events.is_empty()
        {
            for event in events {
                if let Some(text) = summary::absorb(&mut summary, &mut parked, &event) {
                    db.prepare_cached("INSERT INTO texts VALUES (?, ?, ?)")?.execute(params![
                        text,
                        session.as_str(),
                        event.seq as i64
                    ])?;
                }
            }
        }
        let SessionSummary { folder, title, updated, events, labels, .. } = summary;
        let labels = serde_json::json!(labels).to_string();
        let values = params![
            session.as_str(),
            folder.to_string_lossy(),
            title,
            updated as i64,
            events as i64,
            bytes,
            labels,
            serde_json::json!(parked).to_string()
        ];
        db.execute("INSERT OR REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)?;
    }
    // Another process may have indexed a session that is newer than `logs`. It will be indexed again.
    known.keys().try_for_each(|gone| remove(&db, gone))?;
    db.commit()
}

fn session_of(row: &Row, column: usize) -> Result<SessionId> {
    SessionId::try_from(row.get::<_, String>(column)?).map_err(|_| rusqlite::Error::InvalidQuery)
}

fn parked_of(row: &Row) -> Result<Parked> {
    Ok(serde_json::from_str(&row.get::<_, String>(7)?).unwrap_or_default())
}

fn summary_of(row: &Row) -> Result<SessionSummary> {
    Ok(SessionSummary::new(session_of(row, 0)?, row.get::<_, String>(1)?.into())
        .title(row.get(2)?)
        .updated(row.get::<_, i64>(3)? as u64)
        .events(row.get::<_, i64>(4)? as u64)
        .labels(serde_json::from_str(&row.get::<_, String>(6)?).unwrap_or_default())
        .activity(summary::activity(&parked_of(row)?)))
}

/// All sessions, the most recently used first.
pub fn list(db: &Connection) -> Result<Vec<SessionSummary>> {
    db.prepare("SELECT * FROM sessions ORDER BY updated DESC, id")?.query_map([], summary_of)?.collect()
}

pub fn search(db: &Connection, query: &str, limit: u32) -> Result<Vec<SearchHit>> {
    let (long, mut values): (Vec<_>, Vec<_>) =
        query.split_whitespace().map(str::to_owned).partition(|word| word.chars().count() >= 3);
    // A word too short for a trigram is looked for in the text itself.
    let mut conditions = vec!["instr(lower(text), lower(?))"; values.len()];
    if !long.is_empty() {
        conditions.push("texts MATCH ?");
        values.push(long.iter().map(|word| format!("\"{}\" ", word.replace('"', "\"\""))).collect());
    }
    if conditions.is_empty() {
        return Ok(Vec::new());
    }
    let order = if long.is_empty() { "rowid DESC" } else { "rank" };
    let sql = format!(
        "SELECT session, seq, text FROM texts WHERE {} ORDER BY {order} LIMIT {limit}",
        conditions.join(" AND ")
    );
    let hit = |row: &Row| {
        let excerpt = summary::excerpt(&row.get::<_, String>(2)?, query);
        Ok(SearchHit::new(session_of(row, 0)?, row.get::<_, i64>(1)? as u64, excerpt))
    };
    db.prepare(&sql)?.query_map(params_from_iter(values), hit)?.collect()
}
