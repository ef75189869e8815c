//! What a transport carries connections to: a server in this process, or one beyond it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_protocol::methods::ReplyParams;
use hames_protocol::{Client, RpcError};
use tokio_util::sync::CancellationToken;

use super::FAREWELL;
use crate::tokens::{self, Grant};
use crate::{Connection, Server};

/// Admits tokens, and gives their holders connections.
#[async_trait]
pub trait Service: Send + Sync {
    /// What `token` allows, if it is valid.
    async fn admit(&self, token: &str) -> Option<Access>;

    /// A new connection, which must allow no more than `access`.
    async fn connect(self: Arc<Self>, access: &Access) -> Result<Box<dyn Link>, RpcError>;

    /// Ends the transports.
    fn stopped(&self) -> &CancellationToken;
}

/// What a token allows.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    /// The limits of a minted one.
    pub grant: Option<Arc<Grant>>,
    /// Whose it is, where a service has several.
    pub tenant: String,
}

/// A connection, as a transport holds it.
#[async_trait]
pub trait Link: Client {
    /// Takes the client's response to a request. One that comes too late is dropped.
    async fn reply(&self, response: ReplyParams);

    /// The client has gone, so nothing waits for it any more.
    fn hang_up(&self);
}

#[async_trait]
impl Service for Server {
    async fn admit(&self, token: &str) -> Option<Access> {
        let grant = tokens::verify(self.options.token.as_deref()?, token)?;
        Some(Access { grant: grant.map(Arc::new), ..Access::default() })
    }

    async fn connect(self: Arc<Self>, access: &Access) -> Result<Box<dyn Link>, RpcError> {
        Ok(Box::new(Connection::granted(self, access.grant.clone())))
    }

    fn stopped(&self) -> &CancellationToken {
        &self.stopped
    }
}

#[async_trait]
impl Link for Connection {
    async fn reply(&self, response: ReplyParams) {
        let _late_if_it_was_cancelled = self.caller.peer.reply(response);
    }

    fn hang_up(&self) {
        self.caller.peer.gone.cancel();
    }
}

/// A connection, and what ends it.
pub(super) struct Line {
    pub link: Box<dyn Link>,
    pub access: Access,
    stopped: CancellationToken,
}

impl Line {
    pub async fn open(service: Arc<dyn Service>, access: Access) -> Result<Self, RpcError> {
        let stopped = service.stopped().clone();
        Ok(Self { link: service.connect(&access).await?, access, stopped })
    }

    /// Resolves when the token has expired, or shortly after the service has stopped.
    pub async fn ended(&self) {
        let stopped = async {
            self.stopped.cancelled().await;
            tokio::time::sleep(FAREWELL / 20).await;
        };
        let left = self.access.grant.as_ref().map_or(Duration::MAX, |grant| grant.time_left());
        let _ = tokio::time::timeout(left, stopped).await;
    }
}
