//! The HTTP under both remote transports: it adds the token, and renews one that is refused.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, StatusCode, redirect};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::AuthError;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};

use super::MAX_MESSAGE;
use super::definition::Remote;
use super::tokens::Tokens;

const MAX_REDIRECTS: usize = 5;

pub type Error = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub struct Http {
    client: Client,
    /// None if the user gave a header for that.
    tokens: Option<Tokens>,
}

impl Http {
    pub fn new(builder: ClientBuilder, remote: &Remote, tokens: Tokens) -> Result<Self, String> {
        // Many servers add a slash in this way. Another host must not get the headers.
        let origin = remote.url.origin();
        let policy = redirect::Policy::custom(move |attempt| {
            let is_near = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
            if is_near { attempt.follow() } else { attempt.stop() }
        });
        let client = builder.redirect(policy).default_headers(remote.headers.clone()).build();
        Ok(Self {
            client: client
                .map_err(|error| format!("cannot set up HTTPS: {error}; install CA certificates"))?,
            tokens: Some(tokens).filter(|_| !remote.headers.contains_key(AUTHORIZATION)),
        })
    }

    /// A request that got a 401 was not carried out, so it can be sent again.
    async fn authorized<T, F>(&self, send: impl Fn(Option<String>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let Some(tokens) = &self.tokens else { return send(None).await };
        let failed = |why| Error::Auth(AuthError::TokenRefreshFailed(why));
        let token = tokens.current().await.map_err(failed)?;
        let mut outcome = send(token.clone()).await.map_err(with_challenge);
        if let Err(Error::AuthRequired(refusal)) = &outcome
            && let Some(new) = tokens.renew(token, &refusal.www_authenticate_header).await.map_err(failed)?
        {
            outcome = send(Some(new)).await.map_err(with_challenge);
        }
        if let Some(challenge) = outcome.as_ref().err().and_then(Error::auth_challenge) {
            tokens.note(challenge).await.map_err(failed)?;
        }
        outcome
    }
}

/// Older servers refuse without saying where to log in.
fn with_challenge(error: Error) -> Error {
    let is_refusal = match &error {
        Error::UnexpectedServerResponse(text) => text.starts_with("HTTP 401"),
        Error::Client(error) => error.status() == Some(StatusCode::UNAUTHORIZED),
        _ => false,
    };
    if is_refusal { Error::AuthRequired(AuthRequiredError::new("Bearer".into())) } else { error }
}

impl StreamableHttpClient for Http {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let mut limits = StreamableHttpResponseLimits::default();
        (limits.max_json_response_size, limits.max_sse_event_size) = (MAX_MESSAGE, MAX_MESSAGE);
        self.authorized(|token| {
            let (uri, message, session) = (uri.clone(), message.clone(), session.clone());
            self.client.post_message_with_response_limits(
                uri,
                message,
                session,
                token,
                headers.clone(),
                limits,
            )
        })
        .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.authorized(|token| {
            self.client.delete_session(uri.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<BoxedSseResponse, Error> {
        self.authorized(|token| {
            let (uri, session, last) = (uri.clone(), session.clone(), last.clone());
            self.client.get_stream_with_max_sse_event_size(
                uri,
                session,
                last,
                token,
                headers.clone(),
                MAX_MESSAGE,
            )
        })
        .await
    }
}
