//! `hames serve`.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use hames_models::KeyFiles;
use hames_protocol::methods::Setup;
use hames_server::transport::{self, Guard, HttpOptions};
use hames_server::{Server, ServerOptions};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, progress};
use super::signals::Signals;
use super::{Failure, host};

const SHORTEST_TOKEN: usize = 16;

#[derive(Args)]
pub struct ServeArgs {
    /// Serve the client on standard input and output, and stop when that ends. This is the default
    #[arg(long)]
    stdio: bool,
    /// Serve your own processes on this Unix socket
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Serve HTTP and WebSocket on this port of loopback, or this address. The token is HAMES_TOKEN, or is made for you
    #[arg(long, value_name = "[IP:]PORT", value_parser = address)]
    http: Option<SocketAddr>,
    /// Answer to this name too, as behind a proxy; may be repeated
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    /// Let pages of this origin use the server's own token; may be repeated
    #[arg(long, value_name = "ORIGIN", requires = "http", value_parser = transport::origin)]
    allow_origin: Vec<String>,
    /// Unload a session that nobody has used or watched for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    idle: u32,
    /// At a signal, give running turns this long to end
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    drain: u32,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "expected a port, or such as 127.0.0.1:8080")
}

/// A server for many sessions, each of which holds a few files open.
pub fn server(setup: &Setup, options: ServerOptions) -> Result<Arc<Server>, Failure> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(65_536).max(current.unwrap_or(0));
    let _then_fewer_fit = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    let runtime = host::runtime(setup)?;
    let store = runtime.store(setup)?;
    Ok(Server::new(store, Box::new(runtime), ServerOptions { build: host::build(), ..options }))
}

pub async fn run(args: ServeArgs) -> Result<(), Failure> {
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let setup = Setup { entry: "serve".into(), ..host::setup(&args.config, &args.agent)? };
    let token = args.http.map(|_| token(&setup, "hames-serve", false)).transpose()?;
    let server = server(&setup, ServerOptions { defaults: setup.clone(), token, ..Default::default() })?;
    let (mut transports, stdio) =
        (JoinSet::new(), args.stdio || (args.socket.is_none() && args.http.is_none()));
    let announce = |line: String| stdio.then(|| progress(&line)).map_or_else(|| print(&line), Ok);
    let socket = args.socket.as_deref().map(listen).transpose()?;
    if let Some(address) = args.http {
        let listener = bind(address).await?;
        if !address.ip().is_loopback() {
            progress(
                "hames: this address is open to the network, and HTTP is not encrypted; put a proxy with TLS before it",
            );
        }
        announce(format!("http://{}", listener.local_addr().map_err(Failure::failed)?))?;
        transports.spawn(transport::serve_http(
            server.clone(),
            listener,
            HttpOptions {
                guard: Guard { hosts: args.allow_host, origins: args.allow_origin },
                ..Default::default()
            },
        ));
    }
    if let Some((listener, path)) = socket.zip(args.socket.as_ref()) {
        transports.spawn(transport::serve_socket(
            server.clone(),
            listener,
            rustix::process::geteuid().as_raw(),
        ));
        announce(format!("unix:{}", path.display()))?;
    }
    if stdio {
        transports.spawn(transport::serve_stream(server.clone(), tokio::io::stdin(), tokio::io::stdout()));
    }
    let drain = tokio::select! {
        () = server.run(Duration::from_secs(args.idle.into()), None) => args.drain,
        _ = signals.next() => args.drain,
        // Only standard input ends by itself, and then its host is gone.
        _ = transports.join_next() => 0,
    };
    tokio::select! {
        _ = tokio::time::timeout(Duration::from_secs(drain.into()), server.drain()) => {}
        _ = signals.next() => {}
    }
    server.stop().await;
    args.socket.iter().for_each(|path| drop(fs::remove_file(path)));
    transports.join_all().await;
    Ok(())
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener, Failure> {
    TcpListener::bind(address).await.map_err(|error| {
        Failure::usage(format!("cannot listen on {address}: {error}; choose another port, or 0 for any"))
    })
}

/// A socket that a killed server left behind is taken over.
pub fn listen(path: &Path) -> Result<UnixListener, Failure> {
    let is_stale = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
    if is_stale {
        let _ = fs::remove_file(path);
    }
    let listener = UnixListener::bind(path)
        .and_then(|listener| fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map(|()| listener));
    listener.map_err(|error| {
        Failure::usage(format!(
            "cannot listen on {}: {error}; name a short path that nothing else has",
            path.display()
        ))
    })
}

/// `HAMES_TOKEN`, or else the token that is kept under `name`. With `renew`, that is replaced first.
pub fn token(setup: &Setup, name: &str, renew: bool) -> Result<String, Failure> {
    if let Some(token) = setup.env.get("HAMES_TOKEN").map(|token| token.trim()) {
        if renew {
            return Err(Failure::usage("the token is HAMES_TOKEN, so change that to unpair the browsers"));
        }
        // These are the characters that a browser's WebSocket can send.
        let is_fit = token.len() >= SHORTEST_TOKEN
            && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+".contains(&byte));
        let unfit = || {
            format!(
                "HAMES_TOKEN needs {SHORTEST_TOKEN} or more letters, digits or -._~+; `openssl rand -hex 32` makes one"
            )
        };
        return is_fit.then(|| token.into()).ok_or_else(|| Failure::usage(unfit()));
    }
    let files = KeyFiles::new(&host::host(setup)?.data_folder);
    let path = files.path(name);
    let token = match files.get(name).map_err(Failure::failed)?.filter(|_| !renew) {
        Some(token) => token,
        None => {
            let token = hames_kernel::new_session_id().to_string();
            files
                .set(name, &token)
                .map_err(|error| Failure::failed(format!("cannot write {}: {error}", path.display())))?;
            token
        }
    };
    progress(&format!("hames: the token is in {}", path.display()));
    Ok(token)
}
