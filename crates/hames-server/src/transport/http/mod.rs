//! HTTP: a route for each method, server-sent events, and WebSocket.

mod guard;
mod socket;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Extension, Path, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use futures_util::{StreamExt, stream};
pub use guard::Guard;
use hames_protocol::methods::{ListParams, RegisterParams, ReplyParams, SubscribeParams};
use hames_protocol::{ErrorCode, Method, Notification, RpcError, wire};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::task::TaskTracker;

use super::{Access, FAREWELL, Line, MAX_CONNECTIONS, Service};
use crate::errors::{failed, invalid};

const CONNECTION: &str = "hames-connection";
/// The most bytes in a message that comes with a minted token.
const MAX_GRANTED_BYTES: usize = 64 << 10;
const READ_TIME: Duration = Duration::from_secs(30);

/// How one listener serves.
#[derive(Default)]
pub struct HttpOptions {
    /// Who may reach it.
    pub guard: Guard,
    /// Further routes. Those outside `/v1/` need no token, and their pages may use the server's own.
    pub pages: Option<Router>,
    /// With this, it speaks HTTPS.
    pub tls: Option<Arc<ServerConfig>>,
}

struct Site {
    service: Arc<dyn Service>,
    guard: Guard,
    has_pages: bool,
    /// The connections whose event streams are open, by name.
    streams: Mutex<HashMap<String, Weak<Line>>>,
    clients: TaskTracker,
}

type Reply = Result<Response, Refused>;

struct Refused(RpcError);

impl From<RpcError> for Refused {
    fn from(error: RpcError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        refusal(&self.0)
    }
}

fn json(status: StatusCode, text: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], text + "\n").into_response()
}

fn refusal(error: &RpcError) -> Response {
    use ErrorCode::*;
    let statuses = [
        (NotFound, 404),
        (UnknownMethod, 404),
        (Busy, 409),
        (Forbidden, 403),
        (Failed, 500),
        (Lost, 503),
        (Malformed, 413),
    ];
    let status = statuses.into_iter().find(|(code, _)| error.is(*code)).map_or(400, |(_, status)| status);
    json(StatusCode::from_u16(status).unwrap_or_default(), json!(error).to_string())
}

impl Access {
    fn longest(&self) -> usize {
        if self.grant.is_some() { MAX_GRANTED_BYTES } else { wire::MAX_BYTES }
    }
}

impl Site {
    async fn connect(&self, access: Access) -> Result<Line, RpcError> {
        Line::open(self.service.clone(), access).await
    }
}

/// Serves HTTP until the service has stopped.
pub async fn serve_http(service: Arc<dyn Service>, listener: TcpListener, options: HttpOptions) {
    let HttpOptions { guard, pages, tls } = options;
    let (has_pages, streams, clients) = (pages.is_some(), Mutex::default(), TaskTracker::new());
    let site = Arc::new(Site { service, guard, has_pages, streams, clients });
    let no_route = async || {
        Refused(RpcError::new(ErrorCode::UnknownMethod, "there is no such route; a method is POST /v1/NAME"))
    };
    let routes = Router::new()
        .route("/v1/ws", get(socket::upgrade))
        .route("/v1/connection", get(connection))
        .route("/v1/sessions", get(sessions))
        .route("/v1/sessions/{session}/events", get(events))
        .route("/v1/{*method}", post(call))
        .with_state(site.clone())
        .merge(pages.unwrap_or_default())
        .fallback(no_route)
        .method_not_allowed_fallback(no_route)
        .layer(middleware::from_fn_with_state(site.clone(), guard::check));
    let stopped = site.service.stopped();
    while let Some(accepted) = stopped.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) if site.clients.len() < MAX_CONNECTIONS => {
                let _ = stream.set_nodelay(true);
                let (routes, tls) = (routes.clone(), tls.clone());
                site.clients.spawn(async move {
                    let Some(tls) = tls else { return serve(Box::new(stream), routes).await };
                    let handshake = tokio::time::timeout(READ_TIME, TlsAcceptor::from(tls).accept(stream));
                    if let Ok(Ok(stream)) = Box::pin(handshake).await {
                        serve(Box::new(stream), routes).await;
                    }
                });
            }
            Ok(_) => {}
            // Out of file descriptors, as a rule.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    site.clients.close();
    let _idle_connections_are_cut = tokio::time::timeout(FAREWELL / 4, site.clients.wait()).await;
}

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

async fn serve(stream: Box<dyn Duplex>, routes: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIME);
    let served = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    let _the_client_may_leave = served.with_upgrades().await;
}

async fn call(
    State(site): State<Arc<Site>>,
    Extension(access): Extension<Access>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let bytes = tokio::time::timeout(READ_TIME * 4, axum::body::to_bytes(body, access.longest())).await;
    let bytes =
        bytes.map_err(|_| invalid("the body took too long to arrive"))?.map_err(|_| wire::too_large())?;
    let params: Box<RawValue> = match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii()
    {
        [] => wire::no_params(),
        bytes => serde_json::from_slice(bytes)
            .map_err(|error| RpcError::new(ErrorCode::Unreadable, format!("this is not JSON: {error}")))?,
    };
    let result = match headers.get(CONNECTION) {
        Some(name) => {
            let open = name.to_str().ok().and_then(|name| site.streams.lock().get(name)?.upgrade());
            let ended = || {
                RpcError::new(
                    ErrorCode::Lost,
                    "that connection has ended; open another with GET /v1/connection",
                )
            };
            open.filter(|open| open.access == access)
                .ok_or_else(ended)?
                .link
                .request(&method, &params)
                .await?
        }
        None if [SubscribeParams::NAME, RegisterParams::NAME, ReplyParams::NAME].contains(&&*method) => {
            return Err(invalid(format!(
                "{method} needs the Hames-Connection header that GET /v1/connection gives"
            ))
            .into());
        }
        None => site.connect(access).await?.link.request(&method, &params).await?,
    };
    Ok(json(StatusCode::OK, result.get().into()))
}

async fn sessions(State(site): State<Arc<Site>>, Extension(access): Extension<Access>, uri: Uri) -> Reply {
    // A filter that was passed over would show one customer's sessions to another.
    if uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(invalid("this route takes no parameters; POST /v1/session/list filters and pages").into());
    }
    Ok(json(
        StatusCode::OK,
        site.connect(access).await?.link.request(ListParams::NAME, &wire::no_params()).await?.get().into(),
    ))
}

async fn connection(State(site): State<Arc<Site>>, Extension(access): Extension<Access>) -> Reply {
    let (name, line) = (hames_kernel::new_session_id().to_string(), Arc::new(site.connect(access).await?));
    let mut streams = site.streams.lock();
    streams.retain(|_, open| open.strong_count() > 0);
    streams.insert(name.clone(), Arc::downgrade(&line));
    Ok(([(CONNECTION, name)], notifications(line, false)).into_response())
}

#[derive(serde::Deserialize)]
struct Position {
    after: Option<u64>,
}

async fn events(
    State(site): State<Arc<Site>>,
    Extension(access): Extension<Access>,
    Path(session): Path<String>,
    position: Result<Query<Position>, QueryRejection>,
    headers: HeaderMap,
) -> Reply {
    let last = headers.get("last-event-id").map(|id| id.to_str().ok().and_then(|id| id.parse().ok()));
    let after = last.or(position.map_or(Some(None), |position| position.after.map(Some))).unwrap_or(Some(0));
    let after = after.ok_or_else(|| invalid("`after` and Last-Event-ID are the number of an event"))?;
    let line = Arc::new(site.connect(access).await?);
    line.link
        .request(
            SubscribeParams::NAME,
            &to_raw_value(&json!({"session": session, "after": after})).map_err(failed)?,
        )
        .await?;
    Ok(notifications(line, true))
}

/// Hangs up when its stream is dropped, though a request may still hold the line.
struct Streamed(Arc<Line>);

impl Drop for Streamed {
    fn drop(&mut self) {
        self.0.link.hang_up();
    }
}

/// A stream of `one_session` numbers its events, and ends when that is closed.
fn notifications(line: Arc<Line>, one_session: bool) -> Response {
    let events = stream::unfold(Some(Streamed(line.clone())), move |connection| async move {
        let notification = connection.as_ref()?.0.link.notification().await?;
        let event = Event::default().data(wire::notification(&notification));
        Some(match notification {
            Notification::Event { event: logged, .. } if one_session => {
                (event.id(logged.seq.to_string()), connection)
            }
            Notification::Closed { .. } if one_session => (event, None),
            _ => (event, connection),
        })
    });
    // Some proxies hold the headers back until the body begins.
    let events = stream::iter([Event::default().comment("")])
        .chain(events)
        .take_until(async move { line.ended().await });
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response()
}
