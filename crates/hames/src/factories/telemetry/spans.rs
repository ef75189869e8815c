//! A pure fold from events to spans and metrics, by OpenTelemetry's conventions for generative AI.

use std::collections::HashMap;

use hames_kernel::Secrets;
use hames_protocol::*;
use serde_json::{Value, json};

const INTERNAL: u8 = 1;
const CLIENT: u8 = 3;
const ERROR: u8 = 2;
const DELTA: u8 = 1;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Turn,
    Request(u64),
    Call(CallId),
}

struct Open {
    name: String,
    /// The hash of the event that began it, from which its ids are cut.
    id: String,
    start: u64,
    fields: Value,
}

#[derive(Default)]
pub struct Spans {
    /// With content, what to keep out of it.
    content: Option<Secrets>,
    /// The session's model, until the log names another.
    model: ModelProfile,
    open: HashMap<Key, Open>,
    arguments: HashMap<CallId, String>,
    input: Vec<Value>,
    pub finished: Vec<Value>,
    pub metrics: Vec<Value>,
}

/// An object's fields, less those that are null, as OTLP has them.
pub fn attributes(fields: Value) -> Value {
    let typed = |(key, value): (&String, &Value)| {
        let value = match value {
            Value::Null => return None,
            Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
            Value::Number(number) => json!({"intValue": number.to_string()}),
            Value::String(text) => json!({"stringValue": text}),
            other => json!({"stringValue": other.to_string()}),
        };
        Some(json!({"key": key, "value": value}))
    };
    fields.as_object().into_iter().flatten().filter_map(typed).collect()
}

fn nanoseconds(milliseconds: u64) -> String {
    format!("{milliseconds}000000")
}

impl Spans {
    pub fn new(content: Option<Secrets>, model: ModelProfile) -> Self {
        Self { content, model, ..Self::default() }
    }

    pub fn add(&mut self, session: &SessionId, event: &Event) {
        let Ok(Some(payload)) = event.payload() else { return };
        let (shows, secrets) = (self.content.is_some(), self.content.clone());
        let masked = |text: &str| secrets.as_ref().map(|secrets| secrets.mask(text)).unwrap_or_default();
        let message = |role: &str, text: &str| json!({"role": role, "parts": [{"type": "text", "content": masked(text)}]});
        let content = |value: Value| shows.then_some(value);
        let mut begin = |key: Key, operation: &str, subject: &str, mut fields: Value| {
            (fields["gen_ai.operation.name"], fields["gen_ai.conversation.id"]) =
                (operation.into(), json!(session));
            self.open.insert(
                key,
                Open {
                    name: format!("{operation} {subject}"),
                    id: event.hash.to_string(),
                    start: event.time,
                    fields,
                },
            );
        };
        match payload {
            Payload::ModelProfile(model) => self.model = model,
            Payload::Input(input) if shows => {
                self.input.push(message("user", &Content::join(&input.content)))
            }
            Payload::TurnStarted(_) => {
                begin(
                    Key::Turn,
                    "invoke_agent",
                    "hames",
                    json!({"gen_ai.agent.name": "hames", "gen_ai.input.messages": content(std::mem::take(&mut self.input).into())}),
                );
            }
            Payload::RequestStarted(started) => {
                let model = started.model.as_ref().unwrap_or(&self.model);
                let provider = if model.provider.is_empty() { &model.api } else { &model.provider };
                let fields = json!({"gen_ai.provider.name": provider, "gen_ai.request.model": model.model, "gen_ai.request.max_tokens": started.settings.max_output});
                begin(Key::Request(started.request), "chat", &model.model, fields);
            }
            Payload::ToolStarted(ToolStarted { call, tool, allowed_by, .. }) => {
                let fields = json!({"gen_ai.tool.name": tool, "gen_ai.tool.call.id": call.to_string(), "gen_ai.tool.call.arguments": self.arguments.remove(&call), "hames.allowed_by": allowed_by});
                begin(Key::Call(call), "execute_tool", &tool, fields);
            }
            Payload::RequestFinished(RequestFinished { request, reply, usage, cost, .. }) => {
                self.arguments.extend(
                    reply.calls.into_iter().filter(|_| shows).map(|call| (call.id, masked(&call.arguments))),
                );
                self.measure(request, event.time, Some(&usage));
                let fields = json!({
                    "gen_ai.usage.input_tokens": usage.all_input(), "gen_ai.usage.output_tokens": usage.output,
                    "gen_ai.usage.cache_read.input_tokens": usage.cache_read, "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
                    "gen_ai.output.messages": content(json!([message("assistant", &reply.text)])), "hames.cost_usd": cost.map(dollars),
                });
                self.end(Key::Request(request), event.time, fields);
            }
            Payload::RequestFailed(failed) => {
                self.measure(failed.request, event.time, None);
                self.end(Key::Request(failed.request), event.time, json!({"error.type": "request_failed"}));
            }
            Payload::ToolFinished(ToolFinished { call, result, .. }) => {
                let error = Some(result.status).filter(|status| *status != CallStatus::Ok);
                self.end(Key::Call(call), event.time, json!({"error.type": error, "gen_ai.tool.call.result": content(masked(&Content::join(&result.content)).into())}));
            }
            Payload::TurnEnded(ended) => {
                let error = Some(ended.outcome).filter(|outcome| *outcome != Outcome::Done);
                self.end(Key::Turn, event.time, json!({"error.type": error, "gen_ai.output.messages": content(json!([message("assistant", &ended.answer)]))}));
            }
            _ => {}
        }
    }

    fn end(&mut self, key: Key, time: u64, more: Value) {
        let Some(Open { name, id, start, mut fields }) = self.open.remove(&key) else { return };
        let (turn, status) = (
            self.open.get(&Key::Turn).map(|turn| &turn.id),
            if more["error.type"].is_null() { 0 } else { ERROR },
        );
        more.as_object().into_iter().flatten().for_each(|(name, value)| fields[name] = value.clone());
        self.finished.push(json!({
            "traceId": turn.unwrap_or(&id)[..32], "spanId": id[32..48], "parentSpanId": turn.map_or("", |turn| &turn[32..48]),
            "name": name, "kind": if matches!(key, Key::Request(_)) { CLIENT } else { INTERNAL },
            "startTimeUnixNano": nanoseconds(start), "endTimeUnixNano": nanoseconds(time), "attributes": attributes(fields), "status": {"code": status},
        }));
    }

    fn measure(&mut self, request: u64, time: u64, usage: Option<&Usage>) {
        let Some(Open { start, fields, .. }) = self.open.get(&Key::Request(request)) else { return };
        // Each bound is the one before times `factor`, as the conventions advise.
        let histogram = |name: &str,
                         unit: &str,
                         kind: Option<&str>,
                         value: f64,
                         (first, factor): (f64, f64)| {
            let bounds: Vec<_> = (0..14).map(|at| first * factor.powi(at)).collect();
            let bucket = bounds.iter().filter(|bound| value > **bound).count();
            let mut shared: Value = ["gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model"]
                .into_iter()
                .map(|key| (key, fields[key].clone()))
                .collect();
            (shared["gen_ai.token.type"], shared["error.type"]) =
                (json!(kind), json!(usage.is_none().then_some("request_failed")));
            let point = json!({
                "attributes": attributes(shared), "startTimeUnixNano": nanoseconds(*start), "timeUnixNano": nanoseconds(time), "count": "1", "sum": value,
                "bucketCounts": (0..=bounds.len()).map(|at| u8::from(at == bucket).to_string()).collect::<Vec<_>>(), "explicitBounds": bounds,
            });
            json!({"name": name, "unit": unit, "histogram": {"aggregationTemporality": DELTA, "dataPoints": [point]}})
        };
        let tokens =
            usage.into_iter().flat_map(|usage| [("input", usage.all_input()), ("output", usage.output)]);
        self.metrics.push(histogram(
            "gen_ai.client.operation.duration",
            "s",
            None,
            time.saturating_sub(*start) as f64 / 1e3,
            (0.01, 2.0),
        ));
        self.metrics.extend(tokens.map(|(kind, count)| {
            histogram("gen_ai.client.token.usage", "{token}", Some(kind), count as f64, (1.0, 4.0))
        }));
    }
}
