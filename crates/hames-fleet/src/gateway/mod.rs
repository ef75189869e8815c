//! The gateway: it speaks the protocol, and keeps nothing but its open connections.
//!
//! What the log can answer, it answers itself. The rest goes through the mailbox to a worker.

mod connection;
mod sessions;
mod subscription;
mod tools;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_server::transport::{self, Access, Guard, HttpOptions, Link, Service};
use hames_server::{Server, ServerOptions};
use hames_store::postgres::PostgresStore;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
pub use tools::{calls_topic, offers_topic};

use crate::config::Tenant;
use crate::fleet::{Fleet, Result, failed, tell};
use crate::site::Site;
use crate::vault::Vault;

const SWEEP_EVERY: Duration = Duration::from_secs(5);

/// All that one tenant's connections can reach.
struct Desk {
    name: String,
    fleet: Arc<Fleet>,
    site: Site,
    store: PostgresStore,
    /// Answers from the store and checks tokens. No session is ever opened on it.
    server: Arc<Server>,
}

struct Gateway {
    desks: BTreeMap<String, Arc<Desk>>,
    stopped: CancellationToken,
}

/// A token is its tenant's name, a dot, and this or a token minted with it.
pub fn secret(vault: &Vault, name: &str, tenant: &Tenant) -> String {
    vault.derive(&format!("token {name} {}", tenant.generation))
}

#[async_trait]
impl Service for Gateway {
    async fn admit(&self, token: &str) -> Option<Access> {
        let (tenant, rest) = token.split_once('.')?;
        Some(Access { tenant: tenant.into(), ..self.desks.get(tenant)?.server.admit(rest).await? })
    }

    async fn connect(self: Arc<Self>, access: &Access) -> Result<Box<dyn Link>> {
        let desk = self.desks.get(&access.tenant).ok_or_else(|| failed("the token has no tenant"))?;
        Ok(Box::new(connection::Connection::new(desk.clone(), access.clone()).await?))
    }

    fn stopped(&self) -> &CancellationToken {
        &self.stopped
    }
}

pub async fn run(
    fleet: Arc<Fleet>,
    listener: TcpListener,
    guard: Guard,
    stop: impl Future<Output = ()>,
) -> Result {
    let mut desks = BTreeMap::new();
    for (name, tenant) in &fleet.config.tenants {
        let (site, store) = (Site::new(&fleet, name)?, fleet.store(name));
        let token = Some(secret(&fleet.vault, name, tenant));
        let options =
            ServerOptions { defaults: site.defaults.clone(), build: env!("CARGO_PKG_VERSION").into(), token };
        let server = Server::new(Arc::new(store.clone()), Box::new(site.runtime.clone()), options);
        desks.insert(
            name.clone(),
            Arc::new(Desk { name: name.clone(), fleet: fleet.clone(), site, store, server }),
        );
    }
    let (gateway, address) = (
        Arc::new(Gateway { desks, stopped: CancellationToken::new() }),
        listener.local_addr().map_err(failed)?,
    );
    if !address.ip().is_loopback() {
        tell(
            "this address is open to the network, and HTTP is not encrypted; put a proxy with TLS before it",
        );
    }
    println!("http://{address}");
    let sweep = async {
        loop {
            let _an_outage_is_told_once = fleet.sweep().await;
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    let stop = async {
        tokio::select! {
            () = stop => gateway.stopped.cancel(),
            () = sweep => {}
        }
    };
    tokio::join!(
        transport::serve_http(
            gateway.clone(),
            listener,
            HttpOptions { guard, pages: Some(hames_web::routes()), tls: None }
        ),
        stop
    );
    Ok(())
}
