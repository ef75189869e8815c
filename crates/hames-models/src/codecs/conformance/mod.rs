//! What every codec must do. The snapshots are also checked against the vendors' own request types,
//! by `scripts/check_requests.py`.

mod replies;
mod requests;

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use hames_kernel::parts::{ModelError, ModelEvent, Request};
use hames_protocol::*;
use hames_testkit::{Answer, Wire, validate};
use serde_json::{Value, json};

use super::{Api, Framing};
use crate::stream::decode;

const ALL: [Api; 5] = [Api::Chat, Api::Responses, Api::Messages, Api::Gemini, Api::Ollama];
/// What stands in for input tokens that go unreported.
const ESTIMATE: u64 = 42;

fn wire(api: Api) -> Wire {
    Wire::of(
        &api.encode(&profile(api, json!({})), &Request::default())
            .map(|encoded| format!("/{}", encoded.path))
            .unwrap(),
    )
}

pub fn profile(api: Api, settings: Value) -> ModelProfile {
    let settings = serde_json::from_value(settings).unwrap();
    ModelProfile {
        api: api.name().into(),
        base_url: "http://localhost/v1".into(),
        model: "m".into(),
        settings,
        ..Default::default()
    }
}

pub fn sse(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

pub fn receive(api: Api, pieces: &[&[u8]]) -> Result<(Reply, Usage), ModelError> {
    let body: Vec<_> =
        pieces.iter().map(|piece| Ok::<_, Infallible>(Bytes::copy_from_slice(piece))).collect();
    let framing = if api == Api::Ollama { Framing::Lines } else { Framing::ServerSent };
    let events = decode(stream::iter(body), framing, api.decoder(&profile(api, json!({}))), ESTIMATE);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    match runtime.block_on(events.try_collect::<Vec<_>>())?.pop() {
        Some(ModelEvent::Done(reply, usage)) => Ok((reply, usage)),
        other => panic!("the stream ended with {other:?}"),
    }
}

fn scripted(api: Api, answer: &Answer) -> Reply {
    receive(api, &[wire(api).events(1, answer).concat().as_bytes()]).unwrap().0
}

/// A conversation in which these replies follow one message, and each call has a result.
pub fn request(replies: Vec<Reply>) -> Request {
    let (result, mut ids) = (CallResult { status: CallStatus::Ok, content: vec![Content::text("r")] }, 1..);
    let steps = replies.into_iter().map(|mut reply| {
        reply.calls.iter_mut().zip(&mut ids).for_each(|(call, id)| call.id = id);
        Item::Step { results: vec![Some(result.clone()); reply.calls.len()], reply }
    });
    let parameters =
        json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    let tools = vec![ToolSpec::new("read".into(), "Reads.".into(), parameters)];
    Request {
        prompt: Arc::new(Prompt { system: "Be brief.".into(), tools }),
        items: [Item::User { content: vec![Content::text("go")] }]
            .into_iter()
            .chain(steps)
            .map(Arc::new)
            .collect(),
        cache_key: "session".into(),
        ..Request::default()
    }
}

/// The body that is sent, which a strict provider would accept.
pub fn sent(api: Api, profile: &ModelProfile, request: &Request) -> Value {
    let body = serde_json::from_slice(&api.encode(profile, request).unwrap().body).unwrap();
    assert_eq!(validate(wire(api), &body), Ok(()), "{api:?}: {body:#}");
    body
}
