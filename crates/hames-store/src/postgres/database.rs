//! A process's connections to the database. A statement is tried again until the database is back,
//! so each must be safe to run twice.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use hames_kernel::parts::StoreError;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::bus::Bus;
use super::keeper::Keeper;

/// A released migration never changes. Add the next, and a dump of its predecessor to the tests' fixtures.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How a process uses the database.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most connections for statements. One more is held for the lease and for notifications.
    pub connections: usize,
    /// A writer that is silent for this long can be replaced.
    pub lease: Duration,
    /// How long a statement waits for a database that is down.
    pub patience: Duration,
    /// Tells a person that work has paused or goes on. The log cannot, as it is what is out of reach.
    pub tell: fn(&str),
}

/// The connections, which the stores of all tenants share. None is made before the first use.
pub struct Database {
    pool: Pool,
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    pub(super) options: Options,
    pub(super) bus: Arc<Bus>,
    process: i64,
    keeper: OnceCell<Keeper>,
    is_down: AtomicBool,
}

pub(super) enum Fault {
    /// The database is out of reach, or asks for another try.
    Passing(String),
    Lasting(String),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            let is_io = error.source().is_none_or(|cause| cause.is::<std::io::Error>());
            return if is_io { Self::Passing } else { Self::Lasting }(format!("{error}{cause}"));
        };
        // A lost connection, a conflict, a lack of room, a shutdown, or a primary that has become a standby.
        let passes = ["08", "40", "53", "57P"].iter().any(|class| refusal.code().code().starts_with(class))
            || *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION;
        (if passes { Self::Passing } else { Self::Lasting })(refusal.message().into())
    }
}

impl From<PoolError> for Fault {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self::Passing(other.to_string()),
        }
    }
}

pub(super) fn random() -> i64 {
    let digits = hames_protocol::Hash::of(hames_kernel::new_session_id().as_str()).to_string();
    i64::from_str_radix(&digits[..15], 16).unwrap_or_default()
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

/// What leaves the machine is encrypted and verified, unless the address says `sslmode=disable`.
#[allow(deprecated, reason = "the other provider adds minutes to every build")]
fn secure(config: &mut Config) -> Result<MakeRustlsConnect, rustls::Error> {
    if config.get_ssl_mode() == SslMode::Prefer {
        let stays = config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_local);
        config.ssl_mode(if stays { SslMode::Disable } else { SslMode::Require });
    }
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?;
    let builder = match config.get_ssl_mode() {
        SslMode::Disable => builder.with_root_certificates(rustls::RootCertStore::empty()),
        _ => builder.with_platform_verifier()?,
    };
    Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
}

impl Database {
    /// `url` is as for `psql`. No error repeats it, as it may hold a password.
    pub fn new(url: &str, options: Options) -> Result<Arc<Self>, String> {
        let mut config = url.trim().parse::<Config>().ok().filter(|config| !config.get_hosts().is_empty()).ok_or(
            "HAMES_DATABASE_URL cannot be read; it looks like postgres://USER:PASSWORD@HOST/DATABASE, and its sslmode is `require` or `disable`",
        )?;
        config.application_name("hames").connect_timeout(Duration::from_secs(10));
        let tls = secure(&mut config).map_err(|error| {
            format!("cannot set up TLS for the database: {error}; install your system's CA certificates")
        })?;
        let pool = Pool::builder(Manager::new(config.clone(), tls.clone())).max_size(options.connections);
        let (pool, process) = (pool.build().map_err(|error| error.to_string())?, random());
        let (bus, keeper, is_down) = Default::default();
        Ok(Arc::new(Self { pool, config, tls, options, bus, process, keeper, is_down }))
    }

    /// Names this process to the function `hames.lives`.
    #[doc(hidden)]
    pub fn process(&self) -> i64 {
        self.process
    }

    /// Whether the last statement found the database out of reach.
    #[doc(hidden)]
    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    /// The first connection is not tried again, as its failure more likely means a wrong address.
    async fn start(&self) -> Result<(), StoreError> {
        let start = async || {
            self.upgrade("store", MIGRATIONS).await?;
            Keeper::start(self).await
        };
        self.keeper.get_or_try_init(start).await.map(drop).map_err(
            |(Fault::Passing(why) | Fault::Lasting(why))| {
                StoreError::Failed(format!(
                    "cannot use the database: {why}; check HAMES_DATABASE_URL, and that PostgreSQL is running"
                ))
            },
        )
    }

    /// Brings the tables of another `component` up to date.
    #[doc(hidden)]
    pub async fn migrate(&self, component: &str, migrations: &[&str]) -> Result<(), StoreError> {
        self.start().await?;
        self.upgrade(component, migrations).await.map_err(|(Fault::Passing(why) | Fault::Lasting(why))| {
            StoreError::Failed(format!("cannot use the database: {why}"))
        })
    }

    async fn upgrade(&self, component: &str, migrations: &[&str]) -> Result<(), Fault> {
        const ALONE: &str = "SELECT pg_advisory_xact_lock(1751215461, 0)";
        let client = self.pool.get().await?;
        let found = "SELECT count(*) FROM hames.migrations WHERE component = $1";
        let version = match client.query_one(found, &[&component]).await {
            Ok(row) => row.get::<_, i64>(0) as usize,
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => 0,
            Err(error) => return Err(error.into()),
        };
        if version > migrations.len() {
            let known = migrations.len();
            return Err(Fault::Lasting(format!(
                "the tables of its {component} have version {version}, and this hames knows up to {known}; update hames"
            )));
        }
        for (migration, number) in migrations.iter().zip(1..).skip(version) {
            // Statements that are sent together are one transaction.
            let batch = format!(
                "{ALONE}; CREATE SCHEMA IF NOT EXISTS hames;
                CREATE TABLE IF NOT EXISTS hames.migrations (component text, version int, PRIMARY KEY (component, version));
                INSERT INTO hames.migrations VALUES ('{component}', {number}); {migration}"
            );
            let is_done_by_another = |error: &tokio_postgres::Error| {
                error.as_db_error().is_some_and(|error| error.constraint() == Some("migrations_pkey"))
            };
            client
                .batch_execute(&batch)
                .await
                .or_else(|error| if is_done_by_another(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    async fn attempt(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, Fault> {
        let client = self.pool.get().await?;
        let run = async { Ok(client.query(&client.prepare_cached(sql).await?, values).await?) };
        let silent = |_| Err(Fault::Passing(format!("it did not answer within {ANSWER_TIME:?}")));
        let outcome = timeout(ANSWER_TIME, run).await.unwrap_or_else(silent);
        if matches!(outcome, Err(Fault::Passing(_))) {
            drop(Object::take(client));
        }
        outcome
    }

    /// Runs one statement, which is its own transaction.
    #[doc(hidden)]
    pub async fn query(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, StoreError> {
        self.start().await?;
        let (Options { patience, tell, .. }, began, mut pause) =
            (self.options, Instant::now(), Duration::ZERO);
        loop {
            let why = match self.attempt(sql, values).await {
                Ok(rows) => {
                    if self.is_down.swap(false, Relaxed) {
                        tell("the database is back, and work goes on");
                    }
                    return Ok(rows);
                }
                Err(Fault::Lasting(why)) => {
                    return Err(StoreError::Failed(format!("the database refuses: {why}")));
                }
                Err(Fault::Passing(why)) => why,
            };
            // One failure may only be a connection that had gone stale.
            if !pause.is_zero() {
                if !self.is_down.swap(true, Relaxed) {
                    tell(&format!("work is paused, as the database cannot be reached: {why}"));
                }
                if began.elapsed() >= patience {
                    return Err(StoreError::Failed(format!(
                        "the database has been out of reach for {patience:?} ({why}); nothing has run unlogged, so try again once it is back"
                    )));
                }
            }
            sleep(pause).await;
            pause = (pause * 2).clamp(LONGEST_PAUSE / 20, LONGEST_PAUSE);
        }
    }
}
