//! A codec, an endpoint and a key, as one [`Model`].

use futures_util::{StreamExt, TryStreamExt, stream};
use hames_kernel::parts::{Model, ModelError, ModelErrorKind, ModelEvent, Patience, Request};
use hames_protocol::ModelProfile;
use reqwest::StatusCode;

use crate::codecs::{Api, Dialect, Framing, Searching, parse_text_calls};
use crate::endpoint::{Endpoint, read_body};
use crate::failure;
use crate::keys::Credential;
use crate::stream::{Events, decode};

const TOKENS_PER_IMAGE: u64 = 1_500;

pub struct HttpModel {
    pub api: Api,
    pub profile: ModelProfile,
    pub patience: Patience,
    pub endpoint: Endpoint,
    pub credential: Credential,
}

impl Model for HttpModel {
    fn profile(&self) -> &ModelProfile {
        &self.profile
    }

    fn patience(&self) -> Patience {
        self.patience
    }

    fn can_compact(&self) -> bool {
        self.api == Api::Responses && self.profile.flag("compaction", false)
    }

    fn stream<'a>(&'a self, request: &'a Request) -> Events<'a> {
        let opened = async move {
            let mut early = Vec::new();
            let reply = self.open(request, &mut early).await;
            stream::iter(early).map(Ok).chain(stream::iter([reply]).try_flatten())
        };
        stream::once(opened).flatten().boxed()
    }
}

impl HttpModel {
    /// Sends the request. What it adds to `early` is told even if it fails.
    async fn open<'a>(
        &'a self,
        request: &Request,
        early: &mut Vec<ModelEvent>,
    ) -> Result<Events<'a>, ModelError> {
        let encoded = self.api.encode(&self.profile, request);
        let encoded = encoded.map_err(|error| ModelError::new(ModelErrorKind::Fatal, error.to_string()))?;
        early.extend(encoded.notices.into_iter().map(ModelEvent::Notice));
        let image_bytes: usize = request.images.values().map(|bytes| bytes.len() * 4 / 3).sum();
        let estimate = encoded.body.len().saturating_sub(image_bytes).div_ceil(4) as u64
            + TOKENS_PER_IMAGE * request.images.len() as u64;

        let (url, body) = (self.endpoint.url(&encoded.path), bytes::Bytes::from(encoded.body));
        let mut response =
            self.endpoint.send(&url, self.credential.header(early).await?, Some(body.clone())).await?;
        // A token may have expired before its time.
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            && self.credential.forget().await
        {
            response = self.endpoint.send(&url, self.credential.header(early).await?, Some(body)).await?;
        }
        let media_type =
            response.headers().get("content-type").and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is_document =
            encoded.framing == Framing::ServerSent && media_type.starts_with("application/json");
        if !response.status().is_success() || is_document || media_type.contains("html") {
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let body = read_body(response, failure::MAX_BODY_BYTES).await;
            let mut error = failure::from_response(
                &url,
                status,
                &headers,
                &String::from_utf8_lossy(&body),
                &self.credential.remedy(),
            );
            if self.api == Api::Ollama && error.kind == ModelErrorKind::Overflow {
                error.window = self.ollama_window().await.or(error.window);
            }
            return Err(error);
        }
        let decoder = self.api.decoder(&self.profile);
        let decoder = if request.settings.search { Searching::around(decoder) } else { decoder };
        let events = decode(response.bytes_stream(), encoded.framing, decoder, estimate);
        Ok(events.and_then(move |event| self.review(event, estimate)).boxed())
    }

    async fn review(&self, mut event: ModelEvent, estimate: u64) -> Result<ModelEvent, ModelError> {
        let ModelEvent::Done(reply, usage) = &mut event else { return Ok(event) };
        // Old versions of Ollama cut a long prompt silently. Other servers count too differently to be judged so.
        if self.api == Api::Ollama && usage.all_input() < estimate / 2 && estimate > 2_000 {
            let window = self.ollama_window().await.unwrap_or(usage.all_input());
            if window < estimate {
                let message = format!(
                    "Ollama read only {} of about {estimate} tokens, as it serves this model a window of {window}; \
                     raise --context-window, or use a model with a longer one",
                    usage.all_input()
                );
                return Err(ModelError::new(ModelErrorKind::Overflow, message).window(Some(window)));
            }
        }
        if self.profile.flag("text_calls", false) {
            parse_text_calls(reply);
        }
        Ok(event)
    }

    /// The window that the model is loaded with, which is less than was asked for if it was trained on less.
    async fn ollama_window(&self) -> Option<u64> {
        let key = self.credential.header(&mut Vec::new()).await.ok()?;
        let response = self.endpoint.send(&self.endpoint.url("../api/ps"), key, None).await.ok()?;
        let loaded: serde_json::Value =
            serde_json::from_slice(&read_body(response, failure::MAX_BODY_BYTES).await).ok()?;
        let names = [self.profile.model.clone(), format!("{}:latest", self.profile.model)];
        let is_ours = |model: &&serde_json::Value| names.iter().any(|name| model["name"] == **name);
        loaded["models"].as_array()?.iter().find(is_ours)?["context_length"].as_u64()
    }
}
