//! `hames web`: serves the page, and relays it to the daemon.

use std::io::{self, IsTerminal};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use hames_protocol::methods::{ConfigParams, Setup};
use hames_protocol::{ErrorCode, Hash, RpcError};
use hames_server::transport::{self, Dial, Guard, HttpOptions, Relay};
use hames_web::{Pairing, tls};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::args::{AgentArgs, ConfigArgs};
use super::files;
use super::output::{print, progress};
use super::signals::Signals;
use super::{Failure, browser, daemon, host, serve};

/// A browser keeps its pairing, its drafts and the installed app for one port.
const PORT: u16 = 7420;

#[derive(Args)]
pub struct WebArgs {
    /// Only print the page's address
    #[arg(long)]
    no_open: bool,
    /// Listen on this port of loopback; by default 7420, or any if that is taken
    #[arg(long)]
    port: Option<u16>,
    /// Also serve other devices, over TLS, and show a QR code that pairs one
    #[arg(long, value_name = "[IP:]PORT", num_args = 0..=1, default_missing_value = "7421", value_parser = remote)]
    remote: Option<SocketAddr>,
    /// Show them this certificate, in PEM; by default, one that hames signs itself
    #[arg(long, value_name = "FILE", requires_all = ["remote", "key"])]
    cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Answer to this name too, as behind a proxy. The first is the one in the QR code; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Make a new token, so that every browser has to be paired again
    #[arg(long)]
    unpair: bool,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

fn remote(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map(|port: u16| (Ipv4Addr::UNSPECIFIED, port).into()).or_else(|_| serve::address(text))
}

/// The listener for other devices.
struct Remote {
    listener: TcpListener,
    /// The names that they may use. Links have the first.
    hosts: Vec<String>,
    origin: String,
    identity: tls::Identity,
}

impl Remote {
    async fn listen(address: SocketAddr, args: &WebArgs, setup: &Setup) -> Result<Self, Failure> {
        let listener = serve::bind(address).await?;
        let own = Some(address.ip()).filter(|ip| !ip.is_unspecified()).or_else(address_on_the_network);
        let names = Vec::from_iter(args.allow_host.iter().cloned().chain(own.map(|ip| ip.to_string())));
        let bracketed = |name: &String| if name.contains(':') { format!("[{name}]") } else { name.clone() };
        let hosts = Vec::from_iter(names.iter().map(bracketed));
        let nameless = || Failure::usage("this machine's address is unknown; give it as --remote IP:PORT");
        let port = listener.local_addr().map_err(Failure::failed)?.port();
        let origin = format!("https://{}:{port}", hosts.first().ok_or_else(nameless)?);
        let identity = match args.cert.as_deref().zip(args.key.as_deref()) {
            Some((chain, key)) => {
                tls::read(&files::read_text("--cert", chain)?, &files::read_text("--key", key)?)
                    .map_err(|why| Failure::usage(format!("--cert and --key: {why}")))?
            }
            None => own_certificate(&names, setup)?,
        };
        Ok(Self { listener, hosts, origin, identity })
    }
}

/// The address of the default route. Connecting a UDP socket only looks that up, and sends nothing.
fn address_on_the_network() -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((Ipv4Addr::new(192, 0, 2, 1), 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// It is kept for the year, so that a device is asked to accept it only once.
fn own_certificate(names: &[String], setup: &Setup) -> Result<tls::Identity, Failure> {
    let year = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).year();
    let name = format!("hames-web-{year}-{}", &Hash::of(names.join(" ")).to_string()[..8]);
    let path = host::host(setup)?.data_folder.join("certificates").join(name + ".pem");
    let unusable =
        |why: String| Failure::failed(format!("{}: {why}; remove it to get a new one", path.display()));
    let pem = match std::fs::read_to_string(&path) {
        Ok(pem) => pem,
        Err(_) => {
            let pem = tls::self_signed(names, year.into()).map_err(Failure::usage)?;
            hames_models::replace_file(&path, pem.as_bytes()).map_err(|error| unusable(error.to_string()))?;
            pem
        }
    };
    tls::read(&pem, &pem).map_err(unusable)
}

pub async fn run(args: WebArgs) -> Result<(), Failure> {
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let setup = Setup { entry: "web".into(), ..host::setup(&args.config, &args.agent)? };
    // A wrong setting is told here, and not at the first task.
    host::client(&setup)?.call(ConfigParams { setup: setup.clone() }).await?;
    let listener =
        match (serve::bind((Ipv4Addr::LOCALHOST, args.port.unwrap_or(PORT)).into()).await, args.port) {
            (Err(_), None) => serve::bind((Ipv4Addr::LOCALHOST, 0).into()).await?,
            (bound, _) => bound?,
        };
    let remote = match args.remote {
        Some(address) => Some(Remote::listen(address, &args, &setup).await?),
        None => None,
    };
    let token = serve::token(&setup, "hames-web", args.unpair)?;
    let origin = format!("http://{}", listener.local_addr().map_err(Failure::failed)?);
    let away = remote.as_ref().map(|remote| (remote.origin.clone(), remote.identity.fingerprint.clone()));
    let pairing = Pairing::new(token.clone(), away.as_ref().map(|(origin, _)| origin.clone()));
    let relay =
        Arc::new(Relay { dial: dial(&setup), defaults: setup.clone(), token, stopped: Default::default() });

    let (pages, mut transports) = (hames_web::routes().merge(pairing.routes()), JoinSet::new());
    let remote = remote.map(|remote| (remote.listener, remote.hosts, Some(remote.identity.config)));
    for (listener, hosts, tls) in [(listener, args.allow_host, None)].into_iter().chain(remote) {
        let options =
            HttpOptions { guard: Guard { hosts, origins: Vec::new() }, pages: Some(pages.clone()), tls };
        transports.spawn(transport::serve_http(relay.clone(), listener, options));
    }
    let invite = || -> Result<(), Failure> {
        print(&pairing.link(&origin))?;
        let Some((origin, fingerprint)) = &away else { return Ok(()) };
        let link = pairing.link(origin);
        print(&link)?;
        if io::stderr().is_terminal() {
            eprint!("{}", hames_web::picture(&link));
        }
        progress(&format!("hames: the certificate's SHA-256 is {fingerprint}"));
        Ok(())
    };
    invite()?;
    // Reading the terminal from the background would stop the process.
    let is_attended =
        rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group == rustix::process::getpgrp());
    let again = if is_attended { "; press Enter for another" } else { "" };
    progress(&format!("hames: a link pairs one browser, within ten minutes{again}"));
    if !args.no_open {
        browser::open(&pairing.link(&origin), &setup);
    }
    let mut typed = BufReader::new(tokio::io::stdin()).lines();
    loop {
        tokio::select! {
            _ = signals.next() => break,
            Ok(Some(_)) = typed.next_line(), if is_attended => invite()?,
        }
    }
    relay.stopped.cancel();
    transports.join_all().await;
    Ok(())
}

fn dial(setup: &Setup) -> Dial {
    let setup = Arc::new(setup.clone());
    Box::new(move || {
        let setup = setup.clone();
        Box::pin(async move {
            daemon::connect(&setup).await.map_err(|failure| RpcError::new(ErrorCode::Lost, failure.message))
        })
    })
}
