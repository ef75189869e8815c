//! A provider's response gives the same reply however it is cut, and any reply can be sent on to any API.
//!
//! The first byte picks the API, and the second the size of the pieces.
#![no_main]

#[path = "../../../crates/hames-models/src/codecs/mod.rs"]
mod codecs;
#[path = "../../../crates/hames-models/src/failure.rs"]
mod failure;
#[path = "../../../crates/hames-models/src/stream.rs"]
mod stream;

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use codecs::{Api, Framing};
use futures_util::TryStreamExt;
use hames_kernel::parts::{ModelEvent, Request};
use hames_protocol::*;
use tokio::runtime::{Builder, Runtime};

const APIS: [Api; 5] = [Api::Chat, Api::Responses, Api::Messages, Api::Gemini, Api::Ollama];
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

fn profile(api: Api) -> ModelProfile {
    ModelProfile { api: api.name().into(), ..ModelProfile::default() }
}

fn receive(api: Api, body: &[u8], size: usize) -> Option<(Reply, Usage)> {
    let pieces =
        Vec::from_iter(body.chunks(size).map(|piece| Ok::<_, Infallible>(Bytes::copy_from_slice(piece))));
    let framing = if api == Api::Ollama { Framing::Lines } else { Framing::ServerSent };
    let events = stream::decode(futures_util::stream::iter(pieces), framing, api.decoder(&profile(api)), 1);
    match RUNTIME.block_on(events.try_collect::<Vec<_>>()).ok()?.pop() {
        Some(ModelEvent::Done(reply, usage)) => Some((reply, usage)),
        other => panic!("the stream ended with {other:?}"),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [api, size, body @ ..] = input else { return };
    let (api, size) = (APIS[usize::from(*api) % APIS.len()], usize::from(*size).max(1));
    let whole = receive(api, body, usize::MAX);
    assert_eq!(whole, receive(api, body, size));
    let Some((mut reply, usage)) = whole else { return };
    usage.cost(Some(&Prices::default()));
    codecs::parse_text_calls(&mut reply);
    let result = CallResult { status: CallStatus::Ok, content: vec![Content::text("ok")] };
    let step = Item::Step { results: vec![Some(result); reply.calls.len()], reply };
    let items = [Item::User { content: vec![Content::text("go")] }, step].map(Arc::new).into();
    let request = Request { items, ..Request::default() };
    for next in [api, APIS[size % APIS.len()]] {
        let body = next.encode(&profile(next), &request).unwrap().body;
        serde_json::from_slice::<serde::de::IgnoredAny>(&body).unwrap();
    }
});
