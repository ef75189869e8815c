//! Sends a codec's request, and feeds it the server-sent events of the reply.

use std::error::Error;
use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt, future};
use hames_kernel::parts::{Model, ModelError, ModelErrorKind, ModelEvent, Patience, Request};
use hames_protocol::{ModelProfile, Usage};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Client, NoProxy, Proxy, Response, Url, redirect};
use sse_stream::SseByteStream;

use crate::codec::{Codec, Decoder};
use crate::failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long to read on after a reply's last event, which lets the connection be used again.
const DRAIN: Duration = Duration::from_millis(200);
const MAX_ERROR_BYTES: usize = 64 << 10;
/// Several times what a reply of a million tokens takes, one token to an event.
const MAX_STREAM_BYTES: usize = 1 << 30;

/// What it takes to reach an endpoint. None of it is logged.
#[derive(Clone, Default)]
pub struct Access {
    /// The API key.
    pub key: Option<String>,
    /// The proxies to go through.
    pub proxies: Proxies,
}

/// The values of the usual proxy variables.
#[derive(Clone, Default)]
pub struct Proxies {
    /// For `http://` endpoints.
    pub http: Option<String>,
    /// For `https://` endpoints.
    pub https: Option<String>,
    /// Hosts that are reached directly.
    pub except: Option<String>,
}

pub struct Endpoint {
    url: Url,
    authorization: Option<HeaderValue>,
    proxy: Option<Proxy>,
    tls: bool,
    client: OnceLock<Result<Client, String>>,
}

impl Endpoint {
    pub fn new(base_url: &str, path: &str, Access { key, proxies }: Access) -> Result<Self, String> {
        let wrong = |why: &str| format!("the base URL {why}; it should look like https://api.example.com/v1");
        let mut url = Url::parse(base_url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| wrong(&format!("{base_url:?} is not an http or https address")))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(wrong(
                "holds a user name or password, which would be logged (put the key in HAMES_API_KEY)",
            ));
        }
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{}/{path}", base.strip_suffix(path).unwrap_or(base).trim_end_matches('/')));

        let header = |key: String| {
            HeaderValue::try_from(format!("Bearer {}", key.trim()))
                .ok()
                .filter(|value| value.to_str().is_ok())
        };
        let unusable = "the API key holds a line break or a character that no key has; copy it again";
        let mut authorization = key.map(|key| header(key).ok_or(unusable)).transpose()?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));

        let https = url.scheme() == "https";
        // A company's proxy cannot reach this machine's loopback.
        let address = (if https { proxies.https } else { proxies.http }).filter(|_| !is_loopback(&url));
        let tls = https || address.as_ref().is_some_and(|address| address.starts_with("https:"));
        let proxy = address.map(Proxy::all).transpose().map_err(|_| "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an address such as http://proxy.example.com:3128")?;
        let proxy =
            proxy.map(|proxy| proxy.no_proxy(proxies.except.as_deref().and_then(NoProxy::from_string)));
        Ok(Self { url, authorization, proxy, tls, client: OnceLock::new() })
    }

    /// Whether it is likely served from the user's own hardware.
    pub fn is_local(&self) -> bool {
        self.url.scheme() == "http" || is_loopback(&self.url)
    }

    fn client(&self) -> Result<&Client, ModelError> {
        let build = || {
            #[allow(
                deprecated,
                reason = "the other provider adds post-quantum key exchange, and minutes to every build"
            )]
            let _already_installed = rustls::crypto::ring::default_provider().install_default();
            // A redirect would take the conversation to a host that the user never named.
            let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
            builder = builder
                .connect_timeout(CONNECT_TIMEOUT)
                .user_agent(concat!("hames/", env!("CARGO_PKG_VERSION")));
            if let Some(proxy) = &self.proxy {
                builder = builder.proxy(proxy.clone());
            }
            if !self.tls {
                // Reading the system's certificates would take longer than all the rest of start-up.
                builder = builder.tls_certs_only([]);
            }
            builder.build().map_err(|error| {
                format!("cannot set up HTTPS: {}; install your system's CA certificates", cause(&error))
            })
        };
        self.client
            .get_or_init(build)
            .as_ref()
            .map_err(|message| ModelError::new(ModelErrorKind::Fatal, message))
    }

    /// The address without its query, which may hold a key.
    fn name(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    async fn post(&self, body: Vec<u8>) -> Result<Response, ModelError> {
        let mut request = self
            .client()?
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream");
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let mut response = request.body(body).send().await.map_err(|error| {
            let (name, cause) = (self.name(), cause(&error));
            if !error.is_connect() {
                return ModelError::new(
                    ModelErrorKind::Passing,
                    format!("the connection to {name} failed: {cause}"),
                );
            }
            let remedy = match (cause.contains("certificate"), &self.proxy) {
                (true, _) => "add its CA to the system's certificates, or name that file in SSL_CERT_FILE",
                (_, Some(_)) => "check --base-url and the proxy variables",
                _ => "check that the server is running and that --base-url is right",
            };
            ModelError::new(ModelErrorKind::Unreachable, format!("cannot reach {name}: {cause}; {remedy}"))
        })?;
        let media_type =
            response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if response.status().is_success()
            && !media_type.contains("html")
            && !media_type.starts_with("application/json")
        {
            return Ok(response);
        }
        let mut body = Vec::new();
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let (status, body) = (response.status().as_u16(), String::from_utf8_lossy(&body));
        Err(failure::from_response(
            &self.name(),
            status,
            response.headers(),
            &body,
            self.authorization.is_some(),
        ))
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

/// The innermost error, which is the one that says what happened.
fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

pub struct HttpModel<C> {
    pub codec: C,
    pub profile: ModelProfile,
    pub patience: Patience,
    pub endpoint: Endpoint,
}

impl<C: Codec> Model for HttpModel<C> {
    fn profile(&self) -> &ModelProfile {
        &self.profile
    }

    fn patience(&self) -> Patience {
        self.patience
    }

    fn stream<'a>(&'a self, request: &'a Request) -> BoxStream<'a, Result<ModelEvent, ModelError>> {
        let reply = async move {
            let body = self
                .codec
                .encode(&self.profile, request)
                .map_err(|error| ModelError::new(ModelErrorKind::Fatal, error.to_string()))?;
            let image_bytes: usize = request.images.values().map(|bytes| bytes.len() * 4 / 3).sum();
            let estimate = tokens(body.len().saturating_sub(image_bytes))
                + TOKENS_PER_IMAGE * request.images.len() as u64;
            let response = self.endpoint.post(body).await?;
            Ok::<_, ModelError>(decode(response.bytes_stream(), self.codec.decoder(&self.profile), estimate))
        };
        stream::once(reply).try_flatten().boxed()
    }
}

const TOKENS_PER_IMAGE: u64 = 1_500;

/// A rough count, for providers that report none.
fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}

/// Turns a response body into events. `estimate` stands in for input tokens that go unreported.
pub fn decode<E: Error + Send + Sync + 'static>(
    body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    decoder: impl Decoder,
    estimate: u64,
) -> BoxStream<'static, Result<ModelEvent, ModelError>> {
    let mut received = 0;
    let bounded = body.take_while(move |chunk| {
        received += chunk.as_ref().map_or(0, Bytes::len);
        future::ready(received <= MAX_STREAM_BYTES)
    });
    // Some servers leave out the blank line that ends their last event.
    let events = SseByteStream::new(bounded.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]))).boxed();
    let batches = stream::try_unfold((events, Some(decoder)), move |(mut events, decoder)| async move {
        let Some(mut decoder) = decoder else { return Ok(None) };
        let mut deltas = Vec::new();
        let (last, broken) = match events.next().await {
            Some(Ok(event)) => (decoder.feed(&event.data.unwrap_or_default(), &mut deltas)?, None),
            Some(Err(error)) => (true, Some(cause(&error))),
            None => (true, None),
        };
        let mut batch: Vec<_> = deltas.into_iter().map(ModelEvent::Delta).collect();
        if !last {
            return Ok(Some((batch, (events, Some(decoder)))));
        }
        let (reply, usage) = decoder.finish().map_err(|mut error| {
            error.message.extend(broken.map(|cause| format!(" ({cause})")));
            error
        })?;
        let _ = tokio::time::timeout(DRAIN, events.by_ref().count()).await;
        let usage = usage.unwrap_or_else(|| {
            let calls: usize = reply.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
            let output = tokens(reply.text.len() + reply.reasoning.len() + calls).max(1);
            Usage { input: estimate, output, estimated: true, ..Usage::default() }
        });
        batch.push(ModelEvent::Done(reply, usage));
        Ok::<_, ModelError>(Some((batch, (events, None))))
    });
    batches.map_ok(|batch| stream::iter(batch.into_iter().map(Ok))).try_flatten().boxed()
}
