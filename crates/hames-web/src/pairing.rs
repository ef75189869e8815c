//! Hands a browser the token, in exchange for a code that works once.
//!
//! A link ends up in logs, in a browser's history and in the list of processes, so it never holds the token itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::qr;

const LASTS: Duration = Duration::from_secs(600);
const MAX_CODES: usize = 16;

/// The codes that have not been used yet.
pub struct Pairing {
    token: String,
    /// Where other devices reach the page.
    remote: Option<String>,
    /// Each one's hash, so that the time of a comparison tells nothing, and when it was made.
    codes: Mutex<VecDeque<([u8; 32], SystemTime)>>,
}

impl Pairing {
    /// For a server whose token this is.
    pub fn new(token: String, remote: Option<String>) -> Arc<Self> {
        Arc::new(Self { token, remote, codes: Mutex::default() })
    }

    /// A link that pairs one browser with the page at `origin`. Browsers send no server what follows its `#`.
    pub fn link(&self, origin: &str) -> String {
        let (code, mut codes) = (uuid::Uuid::new_v4().simple().to_string(), self.codes.lock());
        codes.push_front((Sha256::digest(&code).into(), SystemTime::now()));
        codes.truncate(MAX_CODES);
        format!("{origin}/#pair={code}")
    }

    fn redeem(&self, code: &str, now: SystemTime) -> Option<&str> {
        let (hash, mut codes) = (<[u8; 32]>::from(Sha256::digest(code.trim())), self.codes.lock());
        let at = codes.iter().position(|(own, _)| *own == hash)?;
        let (_, made) = codes.remove(at)?;
        (now < made + LASTS).then_some(&self.token)
    }

    /// `POST /pair` takes a code. `POST /v1/pairing`, which needs the token, makes a link for another device.
    pub fn routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/pair", post(pair).layer(DefaultBodyLimit::max(256)))
            .route("/v1/pairing", post(invite))
            .with_state(self.clone())
    }
}

async fn pair(State(pairing): State<Arc<Pairing>>, code: String) -> Response {
    match pairing.redeem(&code, SystemTime::now()) {
        Some(token) => ([(header::CACHE_CONTROL, "no-store")], token.to_owned()).into_response(),
        None => {
            (StatusCode::FORBIDDEN, "This link has been used, or is over ten minutes old.").into_response()
        }
    }
}

async fn invite(State(pairing): State<Arc<Pairing>>, headers: HeaderMap) -> Response {
    let own = headers.get(header::ORIGIN).and_then(|origin| origin.to_str().ok());
    let link = pairing.link(pairing.remote.as_deref().or(own).unwrap_or_default());
    let invitation = json!({"link": link, "qr": qr::modules(&link)});
    ([(header::CONTENT_TYPE, "application/json")], invitation.to_string()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_for_ten_minutes() {
        let pairing = Pairing::new("token".into(), None);
        let [first, second] = [(); 2].map(|()| pairing.link("").replace("/#pair=", ""));
        let soon = SystemTime::now() + LASTS / 2;
        let tries = [("", soon), (&first, soon), (&first, soon), (&second, soon + LASTS)];
        assert_eq!(tries.map(|(code, time)| pairing.redeem(code, time)), [None, Some("token"), None, None]);
    }
}
