//! A client of the server at `HAMES_URL`, such as a fleet's gateway. It takes the place of the daemon.

use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::methods::Setup;
use hames_protocol::wire::{self, Message};
use hames_protocol::{Client, ErrorCode, Notification, RpcError};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Mutex, OnceCell, mpsc};

use crate::cli::Failure;

const CONNECTION: &str = "hames-connection";

/// Requests are posted, and all else comes as server-sent events. So it passes any proxy that a model's stream does.
pub struct FarServer {
    http: reqwest::Client,
    url: String,
    token: String,
    /// Names the stream of events, once that is open.
    connection: OnceCell<String>,
    sender: parking_lot::Mutex<Option<mpsc::UnboundedSender<Notification>>>,
    receiver: Mutex<mpsc::UnboundedReceiver<Notification>>,
}

/// This machine's variables hold its keys, and its paths mean nothing there.
fn for_another_machine(params: &RawValue) -> String {
    let mut whole: Value = serde_json::from_str(params.get()).unwrap_or_default();
    let Some(setup) = whole.get_mut("setup").and_then(Value::as_object_mut) else {
        return params.get().into();
    };
    setup.retain(|key, _| !["env", "folder", "guarded_files"].contains(&key.as_str()));
    whole.to_string()
}

async fn read_events(mut stream: Response, told: &mpsc::UnboundedSender<Notification>) {
    let mut unread = Vec::new();
    while let Ok(Some(chunk)) = stream.chunk().await {
        unread.extend_from_slice(&chunk);
        let Some(end) = chunk.iter().rposition(|byte| *byte == b'\n') else { continue };
        let rest = unread.split_off(unread.len() - chunk.len() + end + 1);
        for line in std::mem::replace(&mut unread, rest).split(|byte| *byte == b'\n') {
            if let Some(Ok(Message::Call { id, method, params })) =
                line.strip_prefix(b"data:").map(wire::parse)
            {
                let _nobody_may_be_left =
                    wire::read_notification(id, &method, &params).map(|news| told.send(news));
            }
        }
    }
}

impl FarServer {
    pub fn named(setup: &Setup) -> Result<Option<Arc<dyn Client>>, Failure> {
        let variable = |name| setup.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        let Some(url) = variable("HAMES_URL") else { return Ok(None) };
        let token = variable("HAMES_TOKEN")
            .ok_or_else(|| Failure::usage("HAMES_URL needs that server's token in HAMES_TOKEN"))?;
        let http = hames_models::client_builder(url, &setup.env)
            .and_then(|builder| builder.build().map_err(|error| error.to_string()));
        let (sender, receiver) = mpsc::unbounded_channel();
        Ok(Some(Arc::new(Self {
            http: http.map_err(|why| Failure::usage(format!("HAMES_URL: {why}")))?,
            url: url.trim_end_matches('/').into(),
            token: token.into(),
            connection: OnceCell::new(),
            sender: Some(sender).into(),
            receiver: receiver.into(),
        })))
    }

    fn lost(&self, why: impl std::fmt::Display) -> RpcError {
        RpcError::new(
            ErrorCode::Lost,
            format!(
                "no hames server answers at {} ({why}); check HAMES_URL, or unset it to work here",
                self.url
            ),
        )
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, RpcError> {
        let response =
            request.bearer_auth(&self.token).send().await.map_err(|error| self.lost(error.without_url()))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == reqwest::StatusCode::UNAUTHORIZED {
            let why = format!("{} does not take the token in HAMES_TOKEN; set that server's own", self.url);
            return Err(RpcError::new(ErrorCode::Invalid, why));
        }
        Err(serde_json::from_slice(&response.bytes().await.unwrap_or_default())
            .unwrap_or_else(|_| self.lost(status)))
    }

    async fn connect(&self) -> Result<String, RpcError> {
        let stream = self.send(self.http.get(format!("{}/v1/connection", self.url))).await?;
        let name = stream.headers().get(CONNECTION).and_then(|name| name.to_str().ok()).map(String::from);
        let name = name.ok_or_else(|| self.lost("it is something else"))?;
        if let Some(told) = self.sender.lock().take() {
            tokio::spawn(async move {
                tokio::select! {
                    () = read_events(stream, &told) => {}
                    () = told.closed() => {}
                }
            });
        }
        Ok(name)
    }
}

#[async_trait]
impl Client for FarServer {
    async fn request(&self, method: &str, params: &RawValue) -> Result<Box<RawValue>, RpcError> {
        // A relay passes on whatever a browser has sent.
        if !method.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'/') {
            return Err(RpcError::new(ErrorCode::UnknownMethod, format!("there is no method {method:.100}")));
        }
        let connection = self.connection.get_or_try_init(|| self.connect()).await?;
        let request = self.http.post(format!("{}/v1/{method}", self.url)).header(CONNECTION, connection);
        let body = self.send(request.body(for_another_machine(params))).await?.bytes().await;
        serde_json::from_slice(&body.map_err(|error| self.lost(error.without_url()))?)
            .map_err(|error| self.lost(error))
    }

    async fn notification(&self) -> Option<Notification> {
        self.receiver.lock().await.recv().await
    }
}
