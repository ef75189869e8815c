//! Tokens for one session. They are signed with the server's own, so they outlast a restart and work at any replica.

use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use hames_protocol::methods::*;
use hames_protocol::{ErrorCode, Method, RpcError, SessionId};
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::errors::{failed, invalid};

const DEFAULT_SECONDS: u32 = 900;
const MAX_SECONDS: u32 = 86_400;
const MAX_ORIGINS: usize = 16;

/// What a minted token allows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    session: SessionId,
    actions: Vec<Action>,
    pub(crate) origins: Vec<String>,
    expires: u64,
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}

/// An origin as browsers send it.
pub fn origin(text: &str) -> Result<String, String> {
    let origin = text.trim().trim_end_matches('/').to_lowercase();
    match origin.split_once("://") {
        Some((scheme, host))
            if !scheme.is_empty() && !host.is_empty() && !host.contains(['/', '*', '?', '@']) =>
        {
            let default_port = if scheme == "https" { ":443" } else { ":80" };
            Ok(origin.trim_end_matches(default_port).into())
        }
        _ => Err(format!("{text:?} is not an origin such as https://app.example.com")),
    }
}

pub fn mint(
    secret: Option<&str>,
    MintParams { session, actions, origins, seconds }: MintParams,
) -> Result<Token, RpcError> {
    let secret = secret.ok_or_else(|| {
        invalid("tokens are for HTTP, which this server does not serve; start it with --http")
    })?;
    let seconds = seconds.unwrap_or(DEFAULT_SECONDS);
    if actions.is_empty() || !(1..=MAX_SECONDS).contains(&seconds) || origins.len() > MAX_ORIGINS {
        return Err(invalid(format!(
            "a token needs an action, lasts from 1 to {MAX_SECONDS} seconds, and has at most {MAX_ORIGINS} origins"
        )));
    }
    let origins = origins.iter().map(|text| origin(text)).collect::<Result<_, _>>().map_err(invalid)?;
    let expires = now_ms() + u64::from(seconds) * 1_000;
    let claims =
        BASE64.encode(serde_json::to_vec(&Grant { session, actions, origins, expires }).map_err(failed)?);
    let signature = BASE64.encode(hmac::sign(&key(secret), claims.as_bytes()));
    Ok(Token { token: format!("{claims}.{signature}"), expires })
}

/// `Some(None)` for the server's own token, and `None` for one that is not valid.
pub fn verify(secret: &str, token: &str) -> Option<Option<Grant>> {
    let key = key(secret);
    // Compared by their tags, which takes the same time wherever they differ.
    if hmac::verify(&key, token.as_bytes(), hmac::sign(&key, secret.as_bytes()).as_ref()).is_ok() {
        return Some(None);
    }
    let (claims, signature) = token.split_once('.')?;
    hmac::verify(&key, claims.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
    let grant: Grant = serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()?;
    (!grant.time_left().is_zero()).then_some(Some(grant))
}

impl Grant {
    pub(crate) fn time_left(&self) -> std::time::Duration {
        std::time::Duration::from_millis(self.expires.saturating_sub(now_ms()))
    }

    /// Refuses all that the token does not name, with the same words whether or not it exists.
    pub fn check(&self, method: &str, params: &RawValue) -> Result<(), RpcError> {
        #[derive(Deserialize)]
        struct About {
            session: SessionId,
            #[serde(default)]
            approvals: bool,
        }
        let has = |action| self.actions.contains(&action);
        let about =
            serde_json::from_str::<About>(params.get()).ok().filter(|about| about.session == self.session);
        let allowed = match (method, about) {
            (InitializeParams::NAME, _) => true,
            (ReplyParams::NAME, _) | (AnswerParams::NAME, Some(_)) => has(Action::Approve),
            (SubscribeParams::NAME, Some(about)) => {
                has(Action::Watch) && (!about.approvals || has(Action::Approve))
            }
            (
                UnsubscribeParams::NAME
                | EventsParams::NAME
                | BlobParams::NAME
                | StatusParams::NAME
                | WaitParams::NAME,
                Some(_),
            ) => has(Action::Watch),
            (InterruptParams::NAME, Some(_)) => has(Action::Interrupt),
            _ => false,
        };
        let refusal = || {
            format!(
                "this token allows only {} in session {}, until it expires",
                serde_json::json!(self.actions),
                self.session
            )
        };
        (allowed && !self.time_left().is_zero())
            .then_some(())
            .ok_or_else(|| RpcError::new(ErrorCode::Forbidden, refusal()))
    }
}
