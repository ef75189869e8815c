//! An HTTP proxy that lets allowed hosts through. A name is resolved only once it is allowed, and the
//! connection goes to the very addresses that were judged.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hames_protocol::{Rule, RuleKind};
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use reqwest::{Body, ClientBuilder, Url};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::Network;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: u64 = 64 << 10;
/// These are about one connection, or name its host.
const NOT_PASSED_ON: [&str; 8] = [
    "connection",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub type Refusal = (StatusCode, String);

pub fn unreachable(error: impl std::error::Error + 'static) -> Refusal {
    let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
    (
        StatusCode::BAD_GATEWAY,
        format!("the proxy cannot reach it: {}", cause.map(ToString::to_string).unwrap_or_default()),
    )
}

pub fn passed_on(mut headers: HeaderMap) -> HeaderMap {
    NOT_PASSED_ON.into_iter().for_each(|name| drop(headers.remove(name)));
    headers
}

pub async fn serve(network: Arc<Network>, stream: TcpStream) -> io::Result<()> {
    let (tunnel, port) = (parking_lot::Mutex::new(None), stream.local_addr()?.port());
    let handle = async |mut request: Request<Incoming>| match (
        request.method() == Method::CONNECT,
        request.uri().host(),
    ) {
        (true, _) => {
            let server = network.connect(&format!("https://{}", request.uri())).await?;
            *tunnel.lock() = Some((hyper::upgrade::on(&mut request), server));
            Ok(Response::new(Body::from("")))
        }
        (false, Some(host))
            if !request.uri().path().contains(&network.service_key) || host != "127.0.0.1" =>
        {
            network.pass_on(request).await
        }
        _ => network.serve_service(request, port).await,
    };
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(handle(request).await.unwrap_or_else(|(status, reason): Refusal| {
            let mut response = Response::new(Body::from(format!("hames: {reason}\n")));
            *response.status_mut() = status;
            response
        }))
    });
    stream.set_nodelay(true)?;
    hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
        .map_err(io::Error::other)?;
    let Some((upgrade, mut server)) = tunnel.into_inner() else { return Ok(()) };
    tokio::io::copy_bidirectional(&mut TokioIo::new(upgrade.await.map_err(io::Error::other)?), &mut server)
        .await
        .map(drop)
}

/// Whether an address is on the internet, and not on this machine or a network around it.
fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_special = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..]
            );
            !(is_special || v4.is_private() || v4.is_loopback() || v4.is_link_local())
        }
        // Teredo and 6to4 wrap an IPv4 address, which may be any.
        IpAddr::V6(v6) => {
            matches!(v6.segments(), [0x2000..=0x3fff, ..])
                && !matches!(v6.segments(), [0x2001, 0, ..] | [0x2002, ..])
        }
    }
}

enum Route {
    Direct(Vec<SocketAddr>),
    /// The company's proxy resolves the name, and judges the result by its own rules.
    Upstream(Intercept),
}

impl Network {
    async fn route(&self, url: &Url) -> Result<Route, Refusal> {
        let (host, port) = url
            .host_str()
            .zip(url.port_or_known_default())
            .ok_or((StatusCode::BAD_REQUEST, "no host is named".into()))?;
        let routed = self.judge(url, host, port).await;
        self.tell(format!("{host}:{port}"), !matches!(routed, Err((StatusCode::FORBIDDEN, _))));
        routed
    }

    async fn judge(&self, url: &Url, host: &str, port: u16) -> Result<Route, Refusal> {
        let named = |host: &str| {
            Rule::new(
                RuleKind::Host,
                if matches!(port, 80 | 443) { host.into() } else { format!("{host}:{port}") },
            )
        };
        let refuse = |need: Rule| Err((StatusCode::FORBIDDEN, format!("the sandbox does not allow {need}")));
        let (literal, name) =
            (host.trim_matches(['[', ']']).parse::<IpAddr>().ok(), named(host.trim_end_matches('.')));
        let is_local =
            |address: IpAddr| address.to_canonical().is_loopback() || address.to_canonical().is_unspecified();
        if !literal.map_or(host == "localhost", is_local) {
            // An address may hold a `*`, which in a saved rule would stand for any host.
            if host.contains('*')
                || name.to_string().parse::<Rule>().is_err()
                || !self.permits(name.clone()).await
            {
                return refuse(name);
            }
            if let Some(proxy) = self.upstream_for(url) {
                return Ok(Route::Upstream(proxy));
            }
        }
        let found =
            tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await.map_err(unreachable)?;
        let addresses: Vec<_> = found.collect();
        for address in addresses.iter().map(|address| address.ip().to_canonical()) {
            let need = match address {
                _ if is_local(address) => Rule::new(RuleKind::Port, port),
                IpAddr::V4(v4) => named(&v4.to_string()),
                IpAddr::V6(v6) => named(&format!("[{v6}]")),
            };
            if self.is_denied(&need) || (!is_public(address) && !self.permits(need.clone()).await) {
                return refuse(need);
            }
        }
        Ok(Route::Direct(addresses))
    }

    pub(super) fn upstream_for(&self, url: &Url) -> Option<Intercept> {
        self.upstream.intercept(&url.as_str().parse().ok()?)
    }

    async fn connect(&self, address: &str) -> Result<BufReader<TcpStream>, Refusal> {
        let url = Url::parse(address).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let route = self.route(&url).await?;
        let connected = async {
            match route {
                Route::Direct(addresses) => TcpStream::connect(&addresses[..]).await.map(BufReader::new),
                Route::Upstream(proxy) => through(&proxy, &url).await,
            }
        };
        let server = tokio::time::timeout(CONNECT_TIMEOUT, connected)
            .await
            .map_err(unreachable)?
            .map_err(unreachable)?;
        server.get_ref().set_nodelay(true).map(|()| server).map_err(unreachable)
    }

    /// Judges `url`, and returns a client that goes where that allows.
    pub(super) async fn client_for(&self, url: &Url) -> Result<reqwest::Client, Refusal> {
        let client = match self.route(url).await? {
            Route::Direct(addresses) => {
                client(url, None)?.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses)
            }
            Route::Upstream(proxy) => client(url, Some(proxy))?,
        };
        client.build().map_err(unreachable)
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let url = Url::parse(&request.uri().to_string())
            .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        let (client, (head, body)) = (self.client_for(&url).await?, request.into_parts());
        let request = client.request(head.method, url).headers(passed_on(head.headers));
        let mut response = Response::from(request.body(Body::wrap(body)).send().await.map_err(unreachable)?);
        *response.headers_mut() = passed_on(std::mem::take(response.headers_mut()));
        Ok(response)
    }
}

/// A client that follows no redirect, so that each host is judged.
pub fn client(url: &Url, proxy: Option<Intercept>) -> Result<ClientBuilder, Refusal> {
    #[allow(deprecated, reason = "the other provider adds minutes to every build")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT);
    let Some(proxy) = proxy else {
        return Ok(if url.scheme() == "https" { builder } else { builder.tls_certs_only([]) });
    };
    let address = reqwest::Proxy::all(proxy.uri().to_string()).map_err(unreachable)?;
    Ok(builder.proxy(proxy.basic_auth().cloned().into_iter().fold(address, reqwest::Proxy::custom_http_auth)))
}

/// A tunnel through the company's proxy.
async fn through(proxy: &Intercept, url: &Url) -> io::Result<BufReader<TcpStream>> {
    let address = proxy.uri();
    if address.scheme_str() != Some("http") {
        return Err(io::Error::other("only an http:// proxy can be chained to"));
    }
    let host = address.host().unwrap_or_default().trim_matches(['[', ']']);
    let mut stream = BufReader::new(TcpStream::connect((host, address.port_u16().unwrap_or(80))).await?);
    let target =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(443));
    let credentials = proxy
        .basic_auth()
        .and_then(|value| value.to_str().ok())
        .map(|value| format!("Proxy-Authorization: {value}\r\n"));
    stream
        .write_all(
            format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{}\r\n", credentials.unwrap_or_default())
                .as_bytes(),
        )
        .await?;
    let mut head = (&mut stream).take(MAX_HEAD_BYTES).lines();
    let status = head.next_line().await?.unwrap_or_default();
    if status.split(' ').nth(1) != Some("200") {
        return Err(io::Error::other(format!("your own proxy answered {status}")));
    }
    while head.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_internet_is_public() {
        let public = |address: &str| is_public(address.parse().unwrap());
        assert!(["8.8.8.8", "100.128.0.1", "2606:4700::1"].into_iter().all(public));
        let others = [
            "0.0.0.0",
            "127.0.0.2",
            "10.0.0.1",
            "172.16.0.1",
            "192.168.0.1",
            "169.254.0.1",
            "100.64.0.1",
            "::1",
            "fd00::1",
            "fe80::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2002:a00:1::",
        ];
        assert!(!others.into_iter().any(public));
    }
}
