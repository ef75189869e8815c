//! What every process of a fleet has: its file, its secret, the database and Temporal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hames_kernel::parts::StoreError;
use hames_protocol::{ErrorCode, RpcError, SessionId};
use hames_store::postgres::{Database, Options, PostgresStore};
use serde::{Deserialize, Serialize};
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::{Client, ClientOptions, Connection};

use crate::config::{Config, Tenant};
use crate::metrics::Metrics;
use crate::vault::Vault;

/// A released migration never changes. Add the next, and a dump of its predecessor to the tests' fixtures.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

pub type Variables = BTreeMap<String, String>;
pub type Result<T = (), E = RpcError> = std::result::Result<T, E>;

pub struct Fleet {
    pub config: Config,
    pub variables: Variables,
    pub vault: Vault,
    pub database: Arc<Database>,
    pub temporal: Client,
    pub metrics: Metrics,
}

/// Names a session. It is all that Temporal learns of one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub tenant: String,
    pub session: SessionId,
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.tenant, self.session)
    }
}

/// Runs one statement, which must be safe to run twice.
macro_rules! query {
    ($fleet:expr, $sql:expr $(, $value:expr)*) => {
        $fleet.database.query($sql, &[$(&$value),*]).await.map_err($crate::fleet::store_error)
    };
}
pub(crate) use query;

pub fn tell(news: &str) {
    use std::io::Write;
    let _nobody_may_be_reading = writeln!(std::io::stderr(), "hames-fleet: {news}");
}

pub fn invalid(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Invalid, message)
}

pub fn failed(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Failed, message)
}

pub fn store_error(error: StoreError) -> RpcError {
    match error {
        StoreError::NotFound(id) => RpcError::new(
            ErrorCode::NotFound,
            format!("there is no session {id}; session/list has those that exist"),
        ),
        StoreError::Locked(id) => {
            RpcError::new(ErrorCode::Busy, format!("session {id} is on a worker; try again"))
        }
        other => failed(other),
    }
}

pub fn vault(variables: &Variables) -> Result<Vault, String> {
    Vault::new(variables.get("HAMES_FLEET_SECRET").map_or("", String::as_str))
}

async fn temporal() -> Result<Client, Box<dyn std::error::Error>> {
    let (connection, client) = ClientOptions::load_from_config(LoadClientConfigProfileOptions::default())?;
    Ok(Client::new(Connection::connect(connection).await?, client)?)
}

impl Fleet {
    /// `patience` is how long a statement waits for a database that is down.
    pub async fn join(config: Config, variables: Variables, patience: Duration) -> Result<Arc<Self>, String> {
        let vault = vault(&variables)?;
        let url = variables
            .get("HAMES_DATABASE_URL")
            .ok_or("set HAMES_DATABASE_URL, such as to postgres://USER:PASSWORD@HOST/DATABASE")?;
        let options =
            Options { connections: config.connections.get().into(), lease: config.timeout(), patience, tell };
        let database = Database::new(url, options)?;
        database.migrate("fleet", MIGRATIONS).await.map_err(|error| error.to_string())?;
        // What a process stored under another secret, no worker could read.
        let sql = "INSERT INTO fleet.secret AS old (mark) VALUES ($1)
            ON CONFLICT (is_the_only) DO UPDATE SET mark = old.mark WHERE old.mark = $1 RETURNING mark";
        if database.query(sql, &[&vault.derive("mark")]).await.map_err(|error| error.to_string())?.is_empty()
        {
            return Err(
                "this database belongs to a fleet with another HAMES_FLEET_SECRET; give all of it the same"
                    .into(),
            );
        }
        let temporal = temporal().await.map_err(|error| {
            format!("cannot reach Temporal: {error}; check TEMPORAL_ADDRESS, and that it is running")
        })?;
        Ok(Arc::new(Self { config, variables, vault, database, temporal, metrics: Metrics::default() }))
    }

    pub fn tenant(&self, name: &str) -> Result<&Tenant> {
        let unknown = || invalid(format!("{} has no tenant {name:?}", self.config.file.display()));
        self.config.tenants.get(name).ok_or_else(unknown)
    }

    pub fn store(&self, tenant: &str) -> PostgresStore {
        PostgresStore::new(self.database.clone(), tenant)
    }
}
