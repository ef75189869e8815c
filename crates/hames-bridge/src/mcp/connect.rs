//! Opens a connection, in whichever revision of the protocol the server speaks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;
use hames_kernel::parts::{Ended, Launcher, Process, Program};
use hames_kernel::{Secrets, shorten};
use rmcp::model::ProtocolVersion;
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::common::client_side_sse::SseRetryPolicy;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, transport::Transport};

use super::MAX_MESSAGE;
use super::definition::{Dialect, Place, Remote};
use super::fault::Fault;
use super::handler::Handler;
use super::http::Http;
use super::sse::Sse;
use super::tokens::Tokens;

const MAX_ERRORS: usize = 600;
/// How long a program that has closed its output gets to say why.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Gives a client that reaches an address as the user's proxy settings say.
pub type Clients = Box<dyn Fn(&str) -> Result<reqwest::ClientBuilder, String> + Send + Sync>;

/// What a session's servers are reached with.
pub struct Means {
    /// For programs.
    pub launcher: Arc<dyn Launcher>,
    /// For addresses.
    pub clients: Clients,
    /// The folder for tokens.
    pub tokens: PathBuf,
    /// The folders that servers are told of.
    pub roots: Vec<PathBuf>,
    /// Where their keys and tokens are made known.
    pub secrets: Secrets,
}

pub struct Connection {
    pub service: RunningService<RoleClient, Handler>,
    pub ended: Option<BoxFuture<'static, Ended>>,
}

/// A broken stream is resumed twice. After that, its call must not be left waiting.
#[derive(Debug)]
struct Twice;

impl SseRetryPolicy for Twice {
    fn retry(&self, failures: usize) -> Option<Duration> {
        (failures < 2).then_some(Duration::from_millis(500))
    }
}

impl Means {
    pub(super) async fn connect(&self, place: &Place, handler: &Handler) -> Result<Connection, Fault> {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        match place {
            // Many programs ignore or die of a method that they do not know, so the older greeting comes first.
            Place::Local(program) => match self
                .launch(program, handler, ClientLifecycleMode::Initialize)
                .await
            {
                Err(Fault::Answered(why)) => {
                    let again =
                        self.launch(program, handler, ClientLifecycleMode::Discover { preferred_versions });
                    again.await.map_err(|_| Fault::Answered(why))
                }
                other => other,
            },
            Place::Remote(remote) => {
                let legacy_version = Some(ProtocolVersion::LATEST_WITH_INITIALIZE);
                let modes = [
                    ClientLifecycleMode::Auto { preferred_versions, legacy_version },
                    ClientLifecycleMode::Initialize,
                ];
                let service = self.dial(remote, handler, modes).await?;
                Ok(Connection { service, ended: None })
            }
        }
    }

    async fn launch(
        &self,
        program: &Program,
        handler: &Handler,
        mode: ClientLifecycleMode,
    ) -> Result<Connection, Fault> {
        let launched = self.launcher.launch(program.clone()).await;
        let Process { input, output, ended } = launched.map_err(|error| Fault::Unsent(error.to_string()))?;
        let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_MESSAGE);
        match greet(handler, transport, mode).await {
            Ok(service) => Ok(Connection { service, ended: Some(ended) }),
            Err(Fault::Lost(why)) => Err(Fault::Lost(self.last_words(ended).await.unwrap_or(why))),
            Err(fault) => Err(fault),
        }
    }

    pub(super) async fn last_words(&self, ended: BoxFuture<'static, Ended>) -> Option<String> {
        let Ended { code, errors } = tokio::time::timeout(LAST_WORDS, ended).await.ok()?;
        let code = code.map(|code| format!(" with code {code}")).unwrap_or_default();
        let errors = shorten(self.secrets.mask_cut(errors).trim(), MAX_ERRORS);
        Some(format!("its program ended{code}{}{errors}", if errors.is_empty() { "" } else { ": " }))
    }

    pub(super) fn tokens(&self, remote: &Remote) -> Tokens {
        Tokens::new(&self.tokens, remote, self.secrets.clone())
    }

    async fn dial(
        &self,
        remote: &Remote,
        handler: &Handler,
        modes: [ClientLifecycleMode; 2],
    ) -> Result<RunningService<RoleClient, Handler>, Fault> {
        let builder = (self.clients)(&remote.url.origin().ascii_serialization()).map_err(Fault::Unsent)?;
        let http = Http::new(builder, remote, self.tokens(remote)).map_err(Fault::Unsent)?;
        let is_final =
            |fault: &Fault| matches!(fault, Fault::Unauthorized | Fault::Forbidden | Fault::Unsent(_));
        let mut first = None;
        for mode in modes.into_iter().take(if remote.dialect == Dialect::Sse { 0 } else { 2 }) {
            let mut config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str());
            // rmcp would send the call again in a new session, where it may mean something else.
            (config.reinit_on_expired_session, config.retry_config) = (false, Arc::new(Twice));
            match greet(handler, StreamableHttpClientTransport::with_client(http.clone(), config), mode).await
            {
                Err(fault) if !is_final(&fault) => first = first.or(Some(fault)),
                other => return other,
            }
        }
        if let Some(fault) = first.take_if(|_| remote.dialect == Dialect::Streamable) {
            return Err(fault);
        }
        match Sse::open(http, &remote.url).await.map_err(|error| Fault::of_transport(&error)) {
            Ok(transport) => greet(handler, transport, ClientLifecycleMode::Initialize).await,
            Err(fault) => Err(first.filter(|_| !is_final(&fault)).unwrap_or(fault)),
        }
    }
}

fn greet(
    handler: &Handler,
    transport: impl Transport<RoleClient> + 'static,
    mode: ClientLifecycleMode,
) -> BoxFuture<'static, Result<RunningService<RoleClient, Handler>, Fault>> {
    Box::pin(serve_client_with_lifecycle(handler.clone(), transport, mode).map_err(fault))
}

fn fault(error: ClientInitializeError) -> Fault {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => fault(*fallback),
        ClientInitializeError::TransportError { error, .. } => Fault::of_transport(&error),
        ClientInitializeError::ConnectionClosed(_) => Fault::Lost("it closed the connection".into()),
        error => Fault::Answered(shorten(&error.to_string(), MAX_ERRORS)),
    }
}
