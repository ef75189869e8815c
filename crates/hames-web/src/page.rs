//! The page's files. They hold nothing of the user's, so they need no token.

use std::io::Read;

use axum::Router;
use axum::http::header::*;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use flate2::read::GzDecoder;

/// Nothing runs or loads but these files, whatever a model or a tool has put into the page.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; \
    img-src 'self' data:; connect-src 'self'; manifest-src 'self'; worker-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const TYPES: [(&str, &str); 7] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
    (".png", "image/png"),
    (".woff2", "font/woff2"),
    (".webmanifest", "application/manifest+json"),
];

struct File {
    name: &'static str,
    tag: &'static str,
    gzip: &'static [u8],
}

const FILES: &[File] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// A route for each file.
pub fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, file| {
        let path = if file.name == "index.html" { "" } else { file.name };
        routes.route(&format!("/{path}"), get(async move |headers: HeaderMap| file.serve(&headers)))
    })
}

impl File {
    fn serve(&self, asked: &HeaderMap) -> Response {
        let names = |header, word| {
            asked.get(header).and_then(|value| value.to_str().ok()).is_some_and(|value| value.contains(word))
        };
        let kind = TYPES.iter().find(|(ending, _)| self.name.ends_with(ending));
        let headers = [
            (CONTENT_TYPE, kind.map_or("text/plain; charset=utf-8", |(_, kind)| kind)),
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "no-referrer"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
            (CACHE_CONTROL, "no-cache"),
            (VARY, "accept-encoding"),
            (ETAG, self.tag),
        ];
        if names(IF_NONE_MATCH, self.tag) {
            return (StatusCode::NOT_MODIFIED, headers).into_response();
        }
        if names(ACCEPT_ENCODING, "gzip") {
            return (headers, [(CONTENT_ENCODING, "gzip")], self.gzip).into_response();
        }
        let mut plain = Vec::new();
        match GzDecoder::new(self.gzip).read_to_end(&mut plain) {
            Ok(_) => (headers, plain).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}
