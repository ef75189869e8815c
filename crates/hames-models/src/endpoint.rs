//! One server, and the pooled connection to it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hames_kernel::parts::{ModelError, ModelErrorKind};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response, Url, redirect};

use crate::Variables;
use crate::failure::{cause, name};
use crate::keys::Header;
use crate::providers::variable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Paths that people paste along with a base URL.
const PATHS: [&str; 3] = ["/chat/completions", "/responses", "/messages"];

pub struct Endpoint {
    url: Url,
    headers: HeaderMap,
    proxy: Option<Proxy>,
    tls: bool,
    /// What the client is built from, besides `tls`.
    route: String,
    client: Shared,
}

type Shared = Arc<OnceLock<Result<Client, String>>>;

/// Lets sessions share connections, and one copy of the system's certificates.
#[derive(Default)]
pub struct Connections(Mutex<HashMap<(bool, String), Shared>>);

impl Endpoint {
    pub fn new(base_url: &str, headers: HeaderMap, variables: &Variables) -> Result<Self, String> {
        let wrong = |why: &str| format!("the base URL {why}; it should look like https://api.example.com/v1");
        let url = Url::parse(base_url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| wrong(&format!("{base_url:?} is not an http or https address")))?;
        let is_key = |name: &str| {
            matches!(
                &*name.to_lowercase().replace(['-', '_'], ""),
                "key" | "apikey" | "token" | "accesstoken"
            )
        };
        if !url.username().is_empty()
            || url.password().is_some()
            || url.query_pairs().any(|(name, _)| is_key(&name))
        {
            return Err(wrong(
                "holds a user name, password or key, which would be logged (put the key in HAMES_API_KEY)",
            ));
        }

        // As curl has it, the lower-case name wins.
        let setting =
            |name: &str| variable(variables, name).or_else(|| variable(variables, &name.to_uppercase()));
        let https = url.scheme() == "https";
        // A company's proxy cannot reach this machine's loopback.
        let address = setting(&format!("{}_proxy", url.scheme()))
            .or_else(|| setting("all_proxy"))
            .filter(|_| !is_loopback(&url));
        let tls = https || address.is_some_and(|address| address.starts_with("https:"));
        let proxy = address.map(Proxy::all).transpose().map_err(|_| "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an address such as http://proxy.example.com:3128")?;
        let proxy = proxy.map(|proxy| proxy.no_proxy(setting("no_proxy").and_then(NoProxy::from_string)));
        let route = format!("{address:?} {:?}", setting("no_proxy"));
        Ok(Self { url, headers, proxy, tls, route, client: Shared::default() })
    }

    pub fn sharing(self, connections: &Connections) -> Self {
        let client = connections.0.lock().entry((self.tls, self.route.clone())).or_default().clone();
        Self { client, ..self }
    }

    /// Whether it is likely served from the user's own hardware.
    pub fn is_local(&self) -> bool {
        self.url.scheme() == "http" || is_loopback(&self.url)
    }

    fn builder(&self) -> ClientBuilder {
        #[allow(
            deprecated,
            reason = "the other provider adds post-quantum key exchange, and minutes to every build"
        )]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        // A redirect would take the conversation to a host that the user never named.
        let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
        builder =
            builder.connect_timeout(CONNECT_TIMEOUT).user_agent(concat!("hames/", env!("CARGO_PKG_VERSION")));
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(proxy.clone());
        }
        if !self.tls {
            // Reading the system's certificates would take longer than all the rest of start-up.
            builder = builder.tls_certs_only([]);
        }
        builder
    }

    fn client(&self) -> Result<&Client, ModelError> {
        let build = || {
            self.builder().build().map_err(|error| {
                format!("cannot set up HTTPS: {}; install your system's CA certificates, and check that SSL_CERT_FILE, if set, names a PEM file without a BOM", cause(&error))
            })
        };
        self.client
            .get_or_init(build)
            .as_ref()
            .map_err(|message| ModelError::new(ModelErrorKind::Fatal, message))
    }

    pub fn base(&self) -> &Url {
        &self.url
    }

    /// The address of `path`, which may end in a query, below the base URL. `../` leaves a closing `/v1`.
    pub fn url(&self, path: &str) -> Url {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let base = self.url.path().trim_end_matches('/');
        let base = PATHS.iter().find_map(|pasted| base.strip_suffix(pasted)).unwrap_or(base);
        let (base, path) =
            path.strip_prefix("../").map_or((base, path), |path| (base.trim_end_matches("/v1"), path));
        let mut url = self.url.clone();
        url.set_path(&format!("{base}/{path}"));
        let query = self.url.query().into_iter().chain(query).collect::<Vec<_>>().join("&");
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        url
    }

    /// Posts `body`, or without one gets.
    pub async fn send(
        &self,
        url: &Url,
        key: Option<Header>,
        body: Option<Bytes>,
    ) -> Result<Response, ModelError> {
        let request = match body {
            Some(body) => {
                self.client()?.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body)
            }
            None => self.client()?.get(url.clone()),
        };
        request.headers(key.into_iter().collect()).headers(self.headers.clone()).send().await.map_err(
            |error| {
                let (name, cause) = (name(url), cause(&error));
                if !error.is_connect() {
                    return ModelError::new(
                        ModelErrorKind::Passing,
                        format!("the connection to {name} failed: {cause}"),
                    );
                }
                let remedy = match (cause.contains("certificate"), &self.proxy) {
                    (true, _) => {
                        "add its CA to the system's certificates, or name that file in SSL_CERT_FILE"
                    }
                    (_, Some(_)) => "check --base-url and the proxy variables",
                    _ => "check that the server is running and that --base-url is right",
                };
                ModelError::new(
                    ModelErrorKind::Unreachable,
                    format!("cannot reach {name}: {cause}; {remedy}"),
                )
            },
        )
    }
}

/// A client for another protocol at `address`, with the same certificates and the proxies in `variables`.
pub fn client_builder(address: &str, variables: &Variables) -> Result<ClientBuilder, String> {
    Ok(Endpoint::new(address, HeaderMap::new(), variables)?.builder())
}

/// Posts JSON to an address, by way of the proxies in `variables`, and returns the answer.
pub async fn post(
    address: &str,
    headers: &Variables,
    body: Vec<u8>,
    variables: &Variables,
) -> Result<Vec<u8>, String> {
    let headers =
        headers.iter().map(|(name, value)| name.parse().ok().zip(value.parse().ok())).collect::<Option<_>>();
    let endpoint =
        Endpoint::new(address, headers.ok_or("a header holds a character that no header may")?, variables)?;
    let response =
        endpoint.send(endpoint.base(), None, Some(body.into())).await.map_err(|error| error.message)?;
    Ok(read_body(response.error_for_status().map_err(|error| error.without_url().to_string())?, 1 << 20)
        .await)
}

/// As much of a body as arrives, up to about `most` bytes.
pub async fn read_body(mut response: Response, most: usize) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < most
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}
