//! The transport of 2024, which rmcp has dropped: one event stream, which names the address to post to.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::common::client_side_sse::BoxedSseResponse;
use rmcp::transport::streamable_http_client::StreamableHttpClient;
use url::Url;

use super::http::{Error, Http};

pub struct Sse {
    http: Http,
    events: BoxedSseResponse,
    endpoint: Arc<str>,
}

impl Sse {
    pub async fn open(http: Http, url: &Url) -> Result<Self, Error> {
        let mut events = http.get_stream(url.as_str().into(), None, None, None, HashMap::new()).await?;
        while let Some(event) = events.next().await.transpose()? {
            if event.event.as_deref() == Some("endpoint") {
                // Another host must not get the token.
                let endpoint = url.join(event.data.unwrap_or_default().trim()).ok();
                let endpoint = endpoint.filter(|endpoint| endpoint.origin() == url.origin());
                let foreign = Error::UnexpectedServerResponse("it wants its messages at another host".into());
                return Ok(Self { http, events, endpoint: endpoint.ok_or(foreign)?.as_str().into() });
            }
        }
        Err(Error::UnexpectedEndOfStream)
    }
}

impl Transport<RoleClient> for Sse {
    type Error = Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let (http, endpoint) = (self.http.clone(), self.endpoint.clone());
        async move {
            match http.post_message(endpoint, message, None, None, HashMap::new()).await {
                // The answer comes on the stream, so the body of a success does not matter.
                Ok(_) | Err(Error::UnexpectedContentType(_)) => Ok(()),
                Err(error) => Err(error),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let event = self.events.next().await?.ok()?;
            if let Some(message) = event.data.and_then(|data| serde_json::from_str(&data).ok()) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Error> {
        Ok(())
    }
}
