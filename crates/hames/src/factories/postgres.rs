//! The row `store` with `use = "postgres"`.

use std::io::Write;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use hames_store::postgres::{Database, Options, PostgresStore};
use serde::Deserialize;

use crate::{Part, Row, Wiring};

/// Not a setting, as settings are logged and shown.
pub const URL_VARIABLE: &str = "HAMES_DATABASE_URL";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// In a fleet's database: whose sessions these are.
    tenant: String,
    /// The most connections for statements.
    connections: Option<NonZeroU16>,
    /// After this many seconds of silence, another process may take over this one's sessions.
    lease: Option<NonZeroU16>,
    /// For this many seconds, work waits for a database that is down.
    patience: Option<u32>,
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let Settings { tenant, connections, lease, patience } = row.settings()?;
    let url = wiring.setup.env.get(URL_VARIABLE).ok_or_else(|| {
        format!(
            "{}: the store `postgres` needs {URL_VARIABLE}, such as postgres://USER:PASSWORD@HOST/DATABASE",
            row.origin
        )
    })?;
    if !tenant.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(format!("{}: `parts.store.tenant` has only letters, digits, '-' and '_'", row.origin));
    }
    let options = Options {
        connections: connections.map_or(8, NonZeroU16::get).into(),
        lease: Duration::from_secs(lease.map_or(30, NonZeroU16::get).into()),
        patience: Duration::from_secs(patience.unwrap_or(300).into()),
        tell: |news| drop(writeln!(std::io::stderr(), "hames: {news}")),
    };
    Ok(Part::Store(Arc::new(PostgresStore::new(Database::new(url, options)?, &tenant))))
}
