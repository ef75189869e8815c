//! Runs hames sessions on many machines.
//!
//! A gateway speaks the protocol and keeps nothing. Temporal decides which worker has a session, and when a worker is
//! dead. The log in PostgreSQL and its writer's epoch decide what has happened, and so keep a retry from repeating it.

mod batch;
mod config;
mod fleet;
mod gateway;
mod mailbox;
mod metrics;
mod registry;
mod results;
mod site;
mod terms;
mod vault;
mod worker;
mod workflow;

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use hames_server::transport::{self, Guard};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::fleet::{Fleet, Variables, tell};

/// A client is told of an outage. A worker waits it out.
const CLIENT_PATIENCE: Duration = Duration::from_secs(15);

/// Runs hames sessions on many machines. It reads HAMES_DATABASE_URL, HAMES_FLEET_SECRET and TEMPORAL_ADDRESS
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The fleet's file
    #[arg(long, global = true, value_name = "FILE", default_value = "/etc/hames/fleet.toml")]
    fleet: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the protocol over HTTP and WebSocket. The first line on stdout is the address
    Gateway {
        /// Listen on this port of loopback, or this address
        #[arg(long, value_name = "[IP:]PORT", value_parser = address, default_value = "8080")]
        http: SocketAddr,
        /// Answer to this name too, as behind a proxy; may be repeated
        #[arg(long, value_name = "NAME")]
        allow_host: Vec<String>,
        /// Let pages of this origin use tenants' tokens; may be repeated
        #[arg(long, value_name = "ORIGIN", value_parser = transport::origin)]
        allow_origin: Vec<String>,
        /// Serve /metrics here
        #[arg(long, value_name = "[IP:]PORT", value_parser = address)]
        metrics: Option<SocketAddr>,
    },
    /// Run sessions
    Worker {
        /// The most that it has at one time
        #[arg(long, value_name = "COUNT", default_value = "100")]
        sessions: NonZeroUsize,
        /// At a signal, give calls this long to end before their sessions move on
        #[arg(long, value_name = "SECONDS", default_value_t = 60)]
        drain: u32,
        /// Keep commands from reading this file or folder, such as one with the fleet's secret; may be repeated
        #[arg(long, value_name = "PATH", value_parser = existing)]
        hide: Vec<PathBuf>,
        /// Serve /metrics here
        #[arg(long, value_name = "[IP:]PORT", value_parser = address)]
        metrics: Option<SocketAddr>,
    },
    /// Print a tenant's token
    Token { tenant: String },
    /// Print the public keys that logs are signed with, for `hames audit verify --jwks`
    Keys,
    /// Run one task over many repositories, now or on a schedule
    Batch(batch::BatchArgs),
    /// Print each session of a batch, its outcome and its repository. Fails unless all are done
    Results { tenant: String, name: String },
    #[command(name = hames_env::HELPER_COMMAND, hide = true)]
    Helper {
        #[arg(long)]
        duplex: bool,
    },
    #[command(name = hames_env::OUTER_COMMAND, hide = true)]
    Outer,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.parse::<u16>().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    port.or_else(|_| text.parse()).map_err(|_| "expected a port, or such as 127.0.0.1:8080")
}

/// A sandbox can hide only what is there when it starts.
fn existing(path: &str) -> std::io::Result<PathBuf> {
    std::fs::canonicalize(path)
}

async fn bind(address: SocketAddr) -> Result<TcpListener, String> {
    let listener = TcpListener::bind(address).await;
    listener
        .map_err(|error| format!("cannot listen on {address}: {error}; choose another port, or 0 for any"))
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn run(Cli { fleet: file, command }: Cli) -> Result<(), Box<dyn std::error::Error>> {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let (config, variables) =
        (Config::load(&file)?, Variables::from_iter(std::env::vars_os().filter_map(text)));
    let join = async |config, patience, metrics: Option<SocketAddr>| {
        let fleet = Fleet::join(config, variables.clone(), patience).await?;
        if let Some(address) = metrics {
            tokio::spawn(metrics::serve(fleet.clone(), bind(address).await?, patience == CLIENT_PATIENCE));
        }
        Ok::<_, String>(fleet)
    };
    match command {
        Command::Gateway { http, allow_host, allow_origin, metrics } => {
            let (fleet, guard) = (
                join(config, CLIENT_PATIENCE, metrics).await?,
                Guard { hosts: allow_host, origins: allow_origin },
            );
            gateway::run(fleet, bind(http).await?, guard, stop_signal()?).await?;
        }
        Command::Worker { sessions, drain, hide, metrics } => {
            let mut config = config;
            config.hidden = hide;
            let fleet = join(config, Duration::MAX, metrics).await?;
            worker::run(fleet, sessions.get(), Duration::from_secs(drain.into()), stop_signal()?).await?;
        }
        Command::Token { tenant: name } => {
            let tenant =
                config.tenants.get(&name).ok_or(format!("{} has no tenant {name:?}", file.display()))?;
            println!("{name}.{}", gateway::secret(&fleet::vault(&variables)?, &name, tenant));
        }
        Command::Keys => {
            let key = site::identity_key(&fleet::vault(&variables)?, &variables);
            println!("{:#}", hames_store::identity::Identity::open(&config.folder, Some(&key))?.jwks());
        }
        Command::Batch(args) => {
            println!("{}", join(config, CLIENT_PATIENCE, None).await?.submit(args).await?)
        }
        Command::Results { tenant, name } => {
            results::print(&*join(config, CLIENT_PATIENCE, None).await?, &tenant, &name).await?
        }
        Command::Helper { .. } | Command::Outer => {}
    }
    Ok(())
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Command::Helper { duplex } => hames_env::helper::run(duplex).map_err(Into::into),
        Command::Outer => hames_env::run_outer().map_err(Into::into),
        _ => {
            // Commands could otherwise read the fleet's secrets from this process's environment.
            hames_env::hide_memory();
            // Each session holds a few files open.
            let maximum = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
            let current = Some(maximum.unwrap_or(u64::MAX).min(65_536));
            let _then_fewer_fit = rustix::process::setrlimit(
                rustix::process::Resource::Nofile,
                rustix::process::Rlimit { current, maximum },
            );
            tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
                let outcome = runtime.block_on(run(cli));
                runtime.shutdown_background();
                outcome
            })
        }
    };
    outcome.map_or_else(
        |error| {
            tell(&error.to_string());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
