//! Sends traces and metrics to an OpenTelemetry collector, as OTLP over HTTP with JSON.

mod spans;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::Observer;
use hames_models::Variables;
use hames_protocol::{Event, SessionId};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use spans::{Spans, attributes};
use tokio::task::JoinSet;

use crate::Wiring;

const BATCH: usize = 64;
/// With more posts than this under way, the collector is not keeping up, and batches are dropped.
const MAX_POSTS: usize = 8;
const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest that a closing session waits for the collector.
const LAST_WAIT: Duration = Duration::from_millis(500);

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    endpoint: Option<String>,
    /// Also send messages, arguments and results.
    content: bool,
}

struct Collector {
    endpoint: String,
    headers: Variables,
    variables: Variables,
    resource: Value,
}

pub struct Telemetry {
    collector: Arc<Collector>,
    spans: Mutex<Spans>,
    posts: Mutex<JoinSet<()>>,
}

impl Telemetry {
    pub fn new(Settings { endpoint, content }: Settings, wiring: &Wiring) -> Result<Self, String> {
        let variables = wiring.setup.env.clone();
        let endpoint = endpoint
            .or(variables.get("OTEL_EXPORTER_OTLP_ENDPOINT").cloned())
            .filter(|endpoint| endpoint.starts_with("http"));
        let endpoint = endpoint.ok_or("`parts.observer.otel` needs an `endpoint` such as http://localhost:4318, or OTEL_EXPORTER_OTLP_ENDPOINT")?;
        let pairs = variables
            .get("OTEL_EXPORTER_OTLP_HEADERS")
            .into_iter()
            .flat_map(|list| list.split(','))
            .filter_map(|pair| pair.split_once('='));
        let headers = pairs
            .map(|(name, value)| {
                (
                    name.trim().into(),
                    percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into(),
                )
            })
            .collect();
        let name = variables.get("OTEL_SERVICE_NAME").map_or("hames", String::as_str);
        let resource = json!({"attributes": attributes(json!({"service.name": name, "service.version": env!("CARGO_PKG_VERSION")}))});
        let collector = Arc::new(Collector {
            endpoint: endpoint.trim_end_matches('/').into(),
            headers,
            variables,
            resource,
        });
        Ok(Self {
            collector,
            spans: Mutex::new(Spans::new(
                content.then(|| crate::compose::credentials::secrets(wiring)),
                wiring.logged.cloned().unwrap_or_default(),
            )),
            posts: Mutex::default(),
        })
    }

    fn post(&self, spans: &mut Spans) {
        let (mut posts, resource, scope) =
            (self.posts.lock(), &self.collector.resource, json!({"name": "hames"}));
        while posts.try_join_next().is_some() {}
        let (finished, metrics) = (std::mem::take(&mut spans.finished), std::mem::take(&mut spans.metrics));
        let bodies = [
            (
                finished.is_empty(),
                "traces",
                json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": finished}]}]}),
            ),
            (
                metrics.is_empty(),
                "metrics",
                json!({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"scope": scope, "metrics": metrics}]}]}),
            ),
        ];
        for (_, signal, body) in
            bodies.into_iter().filter(|(is_empty, ..)| !is_empty).take(MAX_POSTS.saturating_sub(posts.len()))
        {
            let collector = self.collector.clone();
            posts.spawn(async move {
                let Collector { endpoint, headers, variables, .. } = &*collector;
                let address = format!("{endpoint}/v1/{signal}");
                let _lost_with_the_collector = tokio::time::timeout(
                    POST_TIMEOUT,
                    hames_models::post(&address, headers, body.to_string().into(), variables),
                )
                .await;
            });
        }
    }
}

#[async_trait]
impl Observer for Telemetry {
    fn observe(&self, session: &SessionId, event: &Event) {
        let mut spans = self.spans.lock();
        spans.add(session, event);
        if spans.finished.len() >= BATCH || event.kind == "turn.ended" {
            self.post(&mut spans);
        }
    }

    async fn flush(&self) {
        self.post(&mut self.spans.lock());
        let posts = std::mem::take(&mut *self.posts.lock());
        let _ = tokio::time::timeout(LAST_WAIT, posts.join_all()).await;
    }
}
