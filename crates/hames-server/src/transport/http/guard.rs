//! Who may speak to the server over HTTP: the Host header, the token, then the Origin header.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::*;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hames_protocol::{ErrorCode, RpcError};

use super::{Site, refusal};

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// The names and pages from which the server may be reached.
#[derive(Default)]
pub struct Guard {
    /// The names that a Host header may have, besides loopback's.
    pub hosts: Vec<String>,
    /// The origins whose pages may use the server's own token.
    pub origins: Vec<String>,
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// A browser's WebSocket can set no header but this second one.
fn token(headers: &HeaderMap) -> Option<&str> {
    let bearer = text(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    bearer.or_else(|| {
        text(headers, SEC_WEBSOCKET_PROTOCOL)?.split(',').find_map(|name| name.trim().strip_prefix("bearer."))
    })
}

fn forbidden(message: &str) -> Response {
    refusal(&RpcError::new(ErrorCode::Forbidden, message))
}

pub(super) async fn check(State(site): State<Arc<Site>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    // It tells nothing, and probes use the machine's address.
    if request.uri().path() == "/health" {
        return "ok\n".into_response();
    }
    let host = text(headers, HOST).unwrap_or_default().to_lowercase();
    let name =
        host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(&*host, |(name, _)| name);
    if !LOOPBACK.contains(&name) && !site.guard.hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
    {
        return forbidden("the server does not go by this name; add it with --allow-host");
    }
    if site.has_pages && !request.uri().path().starts_with("/v1/") {
        return next.run(request).await;
    }
    let origin = headers.get(ORIGIN).cloned();
    // A preflight carries no token and gets no data. The request that follows it is judged.
    let mut response = if request.method() == Method::OPTIONS {
        let allowed = "authorization, content-type, hames-connection, last-event-id";
        (StatusCode::NO_CONTENT, [(ACCESS_CONTROL_ALLOW_HEADERS, allowed), (ACCESS_CONTROL_MAX_AGE, "600")])
            .into_response()
    } else {
        let access = match token(headers) {
            Some(token) => site.service.admit(token).await,
            None => None,
        };
        let Some(access) = access else {
            let mut response = forbidden("a valid token is needed, as `Authorization: Bearer TOKEN`");
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            return response;
        };
        let allowed = access.grant.as_ref().map_or(&site.guard.origins, |grant| &grant.origins);
        let is_own =
            |origin: &str| site.has_pages && origin.split_once("://").is_some_and(|(_, own)| own == host);
        let is_allowed = |origin: &str| is_own(origin) || allowed.iter().any(|allowed| allowed == origin);
        if !text(headers, ORIGIN).is_none_or(is_allowed) {
            return forbidden(
                "pages of this origin may not use this token; name it in token/mint, or with --allow-origin",
            );
        }
        request.extensions_mut().insert(access);
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.extend(origin.map(|origin| (ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    let fixed =
        [(ACCESS_CONTROL_EXPOSE_HEADERS, "hames-connection"), (VARY, "origin"), (CACHE_CONTROL, "no-store")];
    headers.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
