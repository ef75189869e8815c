//! The daemon: one server for each user, started by the first client that needs it.

use std::fs::{self, DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use hames_protocol::methods::*;
use hames_protocol::{Client, Hash, SessionId};
use hames_server::transport::{self, Remote};
use tokio::net::UnixStream;

use super::args::{AgentArgs, ConfigArgs};
use super::far::FarServer;
use super::output::{print, print_json, progress};
use super::signals::Signals;
use super::{Failure, host, serve};

/// Soon, so that other commands can have a detached session once its work is done.
const UNLOAD_AFTER: Duration = Duration::from_secs(1);
const LINGER_SECONDS: f64 = 60.0;
const PATIENCE: Duration = Duration::from_secs(20);
/// All that it gets of its first client's environment. Sessions get their own client's.
const VARIABLES: [&str; 9] = [
    "HOME",
    "HAMES_HOME",
    "HAMES_DAEMON_LINGER",
    "HAMES_DATABASE_URL",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

#[derive(Args)]
pub struct DaemonArgs {
    #[command(subcommand)]
    command: DaemonCommand,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum DaemonCommand {
    /// Say whether it runs, and which sessions are open or wait for approval. Exits 1 if it does not run
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop its turns and jobs, and have it exit. Approvals go on waiting in their logs
    Stop,
}

/// The daemon's files. Users of one data folder with different configuration files each get their own.
struct Place {
    folder: PathBuf,
    handle: File,
}

impl Place {
    fn of(setup: &Setup) -> Result<Self, Failure> {
        let host = host::host(setup)?;
        let name = &Hash::of(host.config_file.as_os_str().as_encoded_bytes()).to_string()[..8];
        let folder = host.data_folder.join(format!("daemon-{name}"));
        let handle =
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).and_then(|()| File::open(&folder));
        let unusable = |error| {
            Failure::failed(format!(
                "cannot use {}: {error}; set HAMES_HOME to a folder that you can write to",
                folder.display()
            ))
        };
        Ok(Self { handle: handle.map_err(unusable)?, folder })
    }

    /// A socket's path has at most about 100 bytes. On Linux, an open folder has a short name.
    fn socket(&self) -> PathBuf {
        let path = self.folder.join("socket");
        if cfg!(target_os = "linux") && path.as_os_str().len() > 100 {
            format!("/proc/self/fd/{}/socket", self.handle.as_raw_fd()).into()
        } else {
            path
        }
    }

    async fn reach(&self) -> Option<(Arc<dyn Client>, ServerStatus)> {
        let (input, output) = UnixStream::connect(self.socket()).await.ok()?.into_split();
        let client: Arc<dyn Client> = Arc::new(Remote::new(input, output));
        let status = tokio::time::timeout(PATIENCE, client.call(ServerStatusParams {})).await.ok()?.ok()?;
        Some((client, status))
    }

    /// Whether no daemon holds the lock.
    fn is_free(&self) -> bool {
        File::open(&self.folder).is_ok_and(|folder| folder.try_lock().is_ok())
    }

    #[allow(
        clippy::disallowed_methods,
        reason = "this is the one process that is meant to outlive its parent"
    )]
    fn start(&self, setup: &Setup) -> std::io::Result<tokio::process::Child> {
        let variables = setup.env.iter().filter(|(name, _)| VARIABLES.contains(&name.as_str()));
        let home = setup
            .env
            .get("HAMES_HOME")
            .filter(|home| !home.is_empty())
            .map(std::path::absolute)
            .transpose()?;
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command
            .arg("run-daemon")
            .env_clear()
            .envs(variables)
            .envs(home.map(|home| ("HAMES_HOME", home)))
            .current_dir("/");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(self.folder.join("log"))?)
            .spawn()
    }
}

/// Connects to the daemon. It is started if none runs, and one of another build is replaced if it is idle.
pub async fn connect(setup: &Setup) -> Result<Arc<dyn Client>, Failure> {
    if let Some(far) = FarServer::named(setup)? {
        return Ok(far);
    }
    let (place, since, mut started) = (Place::of(setup)?, Instant::now(), None::<tokio::process::Child>);
    let log = place.folder.join("log");
    while since.elapsed() < PATIENCE {
        let ended = started.as_mut().map(|child| child.try_wait().ok().flatten());
        match (place.reach().await, ended) {
            (Some((client, status)), _) => {
                if started.is_some()
                    || status.build == host::build()
                    || client.call(StopParams { if_idle: true }).await.is_err()
                {
                    return Ok(client);
                }
                drop(client);
                stopped(&place).await?;
            }
            (None, Some(Some(status))) if !status.success() => break,
            (None, None | Some(Some(_))) if place.is_free() => {
                started = Some(
                    place
                        .start(setup)
                        .map_err(|error| Failure::failed(format!("cannot start the daemon: {error}")))?,
                );
            }
            (None, _) => tokio::time::sleep(Duration::from_millis(1)).await,
        }
    }
    let why = fs::read_to_string(&log).unwrap_or_default();
    Err(Failure::failed(format!("the daemon does not answer; its log is {}. {}", log.display(), why.trim())))
}

/// Gives the daemon the time to unload a session at rest, so that a script's next command can open it.
pub async fn let_go(client: &dyn Client, session: &SessionId) {
    let (since, unsubscribe) = (Instant::now(), UnsubscribeParams::new(session.clone()));
    let _unless_it_has_gone = client.call(unsubscribe).await;
    while since.elapsed() < UNLOAD_AFTER * 5
        && client.call(ServerStatusParams {}).await.is_ok_and(|status| status.sessions.contains(session))
    {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn stopped(place: &Place) -> Result<(), Failure> {
    let since = Instant::now();
    while !place.is_free() {
        if since.elapsed() > PATIENCE {
            return Err(Failure::failed(
                "the daemon has not stopped yet; `hames daemon status` names its process",
            ));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

pub async fn run(DaemonArgs { command, config }: DaemonArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    let place = Place::of(&setup)?;
    match (command, place.reach().await) {
        (DaemonCommand::Status { .. }, None) => {
            Err(Failure::failed("no daemon runs; it starts when a client needs it"))
        }
        (DaemonCommand::Status { json: true }, Some((_, status))) => print_json(&status),
        (DaemonCommand::Status { .. }, Some((client, ServerStatus { pid, build, connections, .. }))) => {
            print(&format!(
                "process {pid}, build {build}, {} other client(s)",
                connections.saturating_sub(1)
            ))?;
            for summary in client.call(ListParams { limit: Some(u32::MAX), ..ListParams::default() }).await? {
                if summary.activity != Activity::Closed {
                    let activity = format!("{:?}", summary.activity).to_lowercase();
                    print(&format!("{}  {activity:<8} {}", summary.session, summary.title))?;
                }
            }
            Ok(())
        }
        (_, None) => {
            progress("no daemon runs");
            Ok(())
        }
        (_, Some((client, _))) => {
            client.call(StopParams { if_idle: false }).await?;
            stopped(&place).await
        }
    }
}

pub async fn serve() -> Result<(), Failure> {
    let setup = &host::setup(&ConfigArgs::default(), &AgentArgs::default())?;
    let place = Place::of(setup)?;
    if place.handle.try_lock().is_err() {
        return Ok(());
    }
    let _unless_it_leads_a_group = rustix::process::setsid();
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let server = serve::server(setup, Default::default())?;
    let linger = setup
        .env
        .get("HAMES_DAEMON_LINGER")
        .and_then(|seconds| seconds.parse().ok())
        .unwrap_or(LINGER_SECONDS);
    let served = tokio::spawn(transport::serve_socket(
        server.clone(),
        serve::listen(&place.socket())?,
        rustix::process::geteuid().as_raw(),
    ));
    tokio::select! {
        () = server.run(UNLOAD_AFTER, Duration::try_from_secs_f64(linger).ok()) => {}
        _ = signals.next() => {}
    }
    let _ = fs::remove_file(place.socket());
    server.stop().await;
    served.await.map_err(Failure::failed)
}
