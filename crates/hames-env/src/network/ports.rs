//! The listeners of a running sandbox: the proxy, granted ports of this machine, and forwarded ports of its own.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hames_protocol::{Rule, RuleKind};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Network, proxy};
use crate::Protection;
use crate::sandbox::Outer;

/// For each listener. Further connections wait.
const MAX_CONNECTIONS: usize = 256;
const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(PartialEq, Eq, Hash)]
enum Listener {
    Proxy,
    Relay(u16),
    Forward(u16),
}

pub struct Running {
    pub outer: Arc<Outer>,
    pub proxy_port: Option<u16>,
    network: Arc<Network>,
    own_loopback: bool,
    /// Each with the port that it listens on.
    listeners: Mutex<HashMap<Listener, (u16, AbortOnDropHandle<()>)>>,
}

fn listen(socket: TcpSocket, port: u16) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(1_024)
}

fn serve<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    handle: impl Fn(TcpStream) -> F + Send + 'static,
) -> io::Result<(u16, AbortOnDropHandle<()>)> {
    let port = listener.local_addr()?.port();
    let accepting = async move {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, _)) => drop(connections.spawn(handle(stream))),
                // Most likely out of descriptors, for now.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    Ok((port, AbortOnDropHandle::new(tokio::spawn(accepting))))
}

/// Joins a connection to `port` of the loopback that `socket` makes sockets for.
async fn join(
    mut stream: TcpStream,
    port: u16,
    socket: impl Fn(bool) -> io::Result<TcpSocket>,
) -> io::Result<()> {
    for address in LOOPBACKS {
        if let Ok(mut other) = socket(address.is_ipv6())?.connect(SocketAddr::new(address, port)).await {
            [&stream, &other].into_iter().try_for_each(|end| end.set_nodelay(true))?;
            return tokio::io::copy_bidirectional(&mut stream, &mut other).await.map(drop);
        }
    }
    Ok(())
}

impl Running {
    pub fn start(outer: Outer, network: &Arc<Network>, protection: &Protection) -> io::Result<Arc<Self>> {
        let (served, mut listeners) = (network.clone(), HashMap::new());
        if protection.has_proxy {
            listeners.insert(
                Listener::Proxy,
                serve(listen(outer.socket(false)?, 0)?, move |stream| proxy::serve(served.clone(), stream))?,
            );
        }
        let (proxy_port, own_loopback) =
            (listeners.get(&Listener::Proxy).map(|(port, _)| *port), protection.own_loopback);
        Ok(Arc::new(Self {
            outer: Arc::new(outer),
            proxy_port,
            network: network.clone(),
            own_loopback,
            listeners: listeners.into(),
        }))
    }

    /// Makes these ports of this machine appear on the sandbox's loopback, and withdraws those no longer granted.
    pub fn relay(&self, ports: &[u16]) {
        let is_granted =
            |network: &Network, port: u16| network.verdict(&Rule::new(RuleKind::Port, port)) == Some(true);
        let mut listeners = self.listeners.lock();
        listeners.retain(
            |listener, _| !matches!(listener, Listener::Relay(port) if !is_granted(&self.network, *port)),
        );
        for &port in ports.iter().filter(|port| self.own_loopback && **port != super::ANY_PORT) {
            let network = self.network.clone();
            let handle = move |stream| {
                let allowed = is_granted(&network, port);
                network.tell(format!("localhost:{port}"), allowed);
                async move {
                    if allowed {
                        join(stream, port, |v6| if v6 { TcpSocket::new_v6() } else { TcpSocket::new_v4() })
                            .await
                    } else {
                        Ok(())
                    }
                }
            };
            // If a command's own server has the port, that is what it reaches.
            if !listeners.contains_key(&Listener::Relay(port))
                && let Ok(relay) =
                    self.outer.socket(false).and_then(|socket| serve(listen(socket, port)?, handle))
            {
                listeners.insert(Listener::Relay(port), relay);
            }
        }
    }

    /// Makes a port of the sandbox appear on this machine's loopback, under the same number if that is free.
    pub fn forward(&self, port: u16) -> io::Result<u16> {
        let mut listeners = self.listeners.lock();
        if let Some((local, _)) = listeners.get(&Listener::Forward(port)) {
            return Ok(*local);
        }
        let (listener, outer) = (
            listen(TcpSocket::new_v4()?, port).or_else(|_| listen(TcpSocket::new_v4()?, 0))?,
            self.outer.clone(),
        );
        let handle = move |stream| {
            let outer = outer.clone();
            join(stream, port, move |v6| outer.socket(v6))
        };
        Ok(listeners.entry(Listener::Forward(port)).or_insert(serve(listener, handle)?).0)
    }

    pub fn stop(&self) {
        self.listeners.lock().clear();
    }
}
