//! A person's log-in to a remote server, through their browser.

use std::net::Ipv4Addr;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::transport::auth::*;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::tokens::{Kept, Tokens};

const MAX_REQUEST: u64 = 64 << 10;
const PAGE: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n\
                    hames has the answer. Close this page, and go back to the terminal.\n";

/// A log-in that waits for the person.
pub struct Login {
    tokens: Tokens,
    session: AuthorizationSession,
    store: InMemoryCredentialStore,
    kept: Kept,
    listener: TcpListener,
    /// What tells the browser's return from any other request.
    state: String,
}

fn state(address: &str) -> Option<String> {
    Some(Url::parse(address).ok()?.query_pairs().find(|(name, _)| name == "state")?.1.into())
}

impl Login {
    pub(super) async fn begin(tokens: Tokens) -> Result<Self, String> {
        let port = tokens.remote.oauth.callback_port;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.map_err(|error| format!("cannot listen on port {port}: {error}"))?;
        // An address that was registered for Claude Code has the name, and not the number.
        let host = if port == 0 { "127.0.0.1" } else { "localhost" };
        let port = listener.local_addr().map_err(|error| error.to_string())?.port();
        let begun = Self::register(tokens, listener, format!("http://{host}:{port}/callback")).await;
        begun.map_err(|error| match error {
            AuthError::RegistrationFailed(_) => {
                format!("{error}; register hames there yourself, and set the server's `oauth.clientId`")
            }
            error => error.to_string(),
        })
    }

    async fn register(tokens: Tokens, listener: TcpListener, redirect: String) -> Result<Self, AuthError> {
        let (oauth, before) = (&tokens.remote.oauth, tokens.load());
        let (mut manager, store) = tokens.manager().await?;
        let metadata = manager.resolve_metadata_from_challenge(before.challenge.as_deref()).await?.metadata;
        manager.set_metadata(metadata.clone());

        // A log-in for a further scope keeps those that there are.
        let is_same = before.metadata.is_some_and(|old| old.token_endpoint == metadata.token_endpoint);
        let mut scopes =
            before.credentials.filter(|_| is_same).map(|old| old.granted_scopes).unwrap_or_default();
        let asked = before
            .challenge
            .as_ref()
            .and_then(|text| WWWAuthenticateParams::parse(text, &tokens.remote.url).scope);
        scopes.extend(if oauth.scopes.is_empty() {
            manager.select_initial_scopes(&[]).await
        } else {
            let more = asked.iter().flat_map(|asked| asked.split_whitespace()).filter(|_| !scopes.is_empty());
            oauth.scopes.iter().cloned().chain(more.map(String::from)).collect()
        });
        scopes.sort();
        scopes.dedup();

        let mut request = AuthorizationRequest::new(&redirect).with_initial_scope_selection();
        let takes_address = metadata.additional_fields.get("client_id_metadata_document_supported");
        let mut client_secret = None;
        if oauth.client_id.is_some() {
            (request.client_id, request.client_secret) =
                (oauth.client_id.clone(), oauth.client_secret.clone());
        } else if oauth.client_metadata_url.is_some() && takes_address.is_some_and(|takes| *takes == true) {
            request.client_metadata_url = oauth.client_metadata_url.clone();
        } else {
            // Here and not in rmcp's session, which would not hand out the secret that a refresh needs.
            let scopes: Vec<_> = scopes.iter().map(String::as_str).collect();
            let client = manager.register_client("hames", &redirect, &scopes).await?;
            client_secret = client.client_secret;
            (request.client_id, request.client_secret) = (Some(client.client_id), client_secret.clone());
        }
        let session = AuthorizationSession::new(manager, request.with_scopes(scopes)).await;
        let session = session.map_err(|(_, error)| error)?;
        // It is handed to a program that would open a file or an application as readily.
        if !["https://", "http://"].iter().any(|scheme| session.auth_url.starts_with(scheme)) {
            return Err(AuthError::MetadataError("the page to log in at is no web page".into()));
        }
        let kept =
            Kept { credentials: None, client_secret, metadata: Some(metadata), challenge: before.challenge };
        Ok(Self {
            state: state(&session.auth_url).unwrap_or_default(),
            tokens,
            session,
            store,
            kept,
            listener,
        })
    }

    /// The page that the person must open.
    pub fn page(&self) -> &str {
        &self.session.auth_url
    }

    /// The address to which the browser is sent back, once it arrives there.
    pub async fn returned(&self) -> String {
        // Browsers open connections that they never use.
        let mut visits = FuturesUnordered::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = self.listener.accept() => visits.push(self.visit(stream)),
                Some(address) = visits.next() => if let Some(address) = address {
                    return address;
                },
                else => tokio::task::yield_now().await,
            }
        }
    }

    async fn visit(&self, mut stream: TcpStream) -> Option<String> {
        let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST)).lines();
        let address = format!("http://localhost{}", lines.next_line().await.ok()??.split(' ').nth(1)?);
        while !lines.next_line().await.ok()??.is_empty() {}
        if state(&address)? != self.state {
            return None;
        }
        let _the_answer_is_here_anyway = stream.write_all(PAGE.as_bytes()).await;
        Some(address)
    }

    /// Gets and keeps the tokens.
    pub async fn finish(mut self, returned: &str) -> Result<(), String> {
        self.session.handle_callback_url(returned.trim()).await.map_err(|error| error.to_string())?;
        self.kept.credentials = self.store.load().await.map_err(|error| error.to_string())?;
        self.tokens.save(&self.tokens.lock().await?, &self.kept)
    }
}
