//! Serves the clients of a server in another process, with defaults of its own.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hames_protocol::methods::*;
use hames_protocol::{Client, ErrorCode, Method, Notification, RpcError};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::{Access, Link, Service};
use crate::errors::{failed, invalid};
use crate::server::complete;
use crate::tokens;

/// The methods that take a `setup`.
const WITH_SETUP: [&str; 14] = [
    CreateParams::NAME,
    ResumeParams::NAME,
    DiffParams::NAME,
    RestoreParams::NAME,
    AuditParams::NAME,
    PartsParams::NAME,
    ModelsParams::NAME,
    ProvidersParams::NAME,
    LoginParams::NAME,
    ConfigParams::NAME,
    UntrustedParams::NAME,
    TrustParams::NAME,
    MemoryParams::NAME,
    ChangeMemoryParams::NAME,
];

/// Makes a new connection to the server.
pub type Dial = Box<dyn Fn() -> BoxFuture<'static, Result<Arc<dyn Client>, RpcError>> + Send + Sync>;

/// Gives each holder of `token` a connection of its own to the server.
pub struct Relay {
    /// Reaches the server.
    pub dial: Dial,
    /// What a client's setup is laid over.
    pub defaults: Setup,
    /// What clients show.
    pub token: String,
    /// Ends its transports. The server goes on.
    pub stopped: CancellationToken,
}

struct Relayed {
    relay: Arc<Relay>,
    server: Arc<dyn Client>,
    gone: CancellationToken,
}

#[async_trait]
impl Service for Relay {
    async fn admit(&self, token: &str) -> Option<Access> {
        tokens::verify(&self.token, token)?.is_none().then(Access::default)
    }

    async fn connect(self: Arc<Self>, _: &Access) -> Result<Box<dyn Link>, RpcError> {
        Ok(Box::new(Relayed { server: (self.dial)().await?, relay: self, gone: CancellationToken::new() }))
    }

    fn stopped(&self) -> &CancellationToken {
        &self.stopped
    }
}

fn with_defaults(defaults: &Setup, method: &str, params: &RawValue) -> Result<Box<RawValue>, RpcError> {
    let wrong = |error: String| invalid(format!("wrong parameters for {method}: {error}"));
    let mut params: Map<String, Value> =
        serde_json::from_str(params.get()).map_err(|error| wrong(error.to_string()))?;
    let setup = serde_path_to_error::deserialize(params.remove("setup").unwrap_or(json!({})))
        .map_err(|error| wrong(format!("setup.{error}")))?;
    params.insert("setup".into(), serde_json::to_value(complete(defaults, setup)).map_err(failed)?);
    to_raw_value(&params).map_err(failed)
}

#[async_trait]
impl Client for Relayed {
    async fn request(&self, method: &str, params: &RawValue) -> Result<Box<RawValue>, RpcError> {
        let completed = WITH_SETUP
            .contains(&method)
            .then(|| with_defaults(&self.relay.defaults, method, params))
            .transpose()?;
        tokio::select! {
            // What a client sent before it left is still passed on.
            biased;
            outcome = self.server.request(method, completed.as_deref().unwrap_or(params)) => outcome,
            () = self.gone.cancelled() => Err(RpcError::new(ErrorCode::Lost, "the connection has ended")),
        }
    }

    async fn notification(&self) -> Option<Notification> {
        self.server.notification().await
    }
}

#[async_trait]
impl Link for Relayed {
    async fn reply(&self, response: ReplyParams) {
        let _late_if_it_was_cancelled = self.server.call(response).await;
    }

    fn hang_up(&self) {
        self.gone.cancel();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_that_takes_a_setup_gets_the_defaults() {
        let schema = hames_protocol::schema::json_schema();
        for name in NAMES {
            let params = schema["x-hames"]["methods"][name]["params"]["$ref"].as_str().unwrap();
            let takes_one = schema.pointer(&format!("{}/properties/setup", &params[1..])).is_some();
            assert_eq!(WITH_SETUP.contains(name), takes_one, "{name}");
        }
    }
}
