//! Turns a response's body into a model's events.

use std::error::Error;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt, future};
use hames_kernel::parts::{ModelError, ModelErrorKind, ModelEvent};
use hames_kernel::tokens;
use hames_protocol::{Delta, Reply, Usage};
use sse_stream::SseByteStream;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::codecs::{Decoder, Framing};
use crate::failure::cause;

/// How long to read on after a reply's last event, which lets the connection be used again.
const DRAIN: Duration = Duration::from_millis(200);
/// Several times what a reply of a million tokens takes, one token to an event.
const MAX_STREAM_BYTES: usize = 1 << 30;
const MAX_REPLY_BYTES: usize = 16 << 20;

pub type Events<'a> = BoxStream<'a, Result<ModelEvent, ModelError>>;

fn frames<E: Error + Send + Sync + 'static>(
    body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    framing: Framing,
) -> BoxStream<'static, Result<String, String>> {
    let mut received = 0;
    let body = body.take_while(move |chunk| {
        received += chunk.as_ref().map_or(0, Bytes::len);
        future::ready(received <= MAX_STREAM_BYTES)
    });
    if framing == Framing::ServerSent {
        // Some servers leave out the blank line that ends their last event.
        let events = SseByteStream::new(body.chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))])));
        return events.map_ok(|event| event.data.unwrap_or_default()).map_err(|error| cause(&error)).boxed();
    }
    let lines = FramedRead::new(StreamReader::new(body.map_err(io::Error::other)), LinesCodec::new());
    let lines = lines.map_err(|error| cause(&error));
    if framing == Framing::Lines { lines.boxed() } else { stream::once(lines.try_collect()).boxed() }
}

/// `estimate` stands in for input tokens that go unreported.
pub fn decode<E: Error + Send + Sync + 'static>(
    body: impl Stream<Item = Result<Bytes, E>> + Send + 'static,
    framing: Framing,
    decoder: Box<dyn Decoder>,
    estimate: u64,
) -> Events<'static> {
    let start = (frames(body, framing), Some(decoder), 0);
    let batches = stream::try_unfold(start, move |(mut events, decoder, mut length)| async move {
        let Some(mut decoder) = decoder else { return Ok(None) };
        let mut deltas = Vec::new();
        let (last, broken) = match events.next().await {
            Some(Ok(data)) => (decoder.feed(&data, &mut deltas)?, None),
            Some(Err(cause)) => (true, Some(cause)),
            None => (true, None),
        };
        length += deltas.iter().map(Delta::size).sum::<usize>();
        if length > MAX_REPLY_BYTES {
            let message =
                format!("the reply ran past {} MB; set parts.model.max_output", MAX_REPLY_BYTES >> 20);
            return Err(ModelError::new(ModelErrorKind::Fatal, message));
        }
        let mut batch: Vec<_> = deltas.into_iter().map(ModelEvent::Delta).collect();
        if !last {
            return Ok(Some((batch, (events, Some(decoder), length))));
        }
        let (reply, usage) = decoder.finish().map_err(|mut error| {
            error.message.extend(broken.map(|cause| format!(" ({cause})")));
            error
        })?;
        let _ = tokio::time::timeout(DRAIN, events.by_ref().count()).await;
        let usage = completed(usage.unwrap_or_default(), &reply, estimate);
        batch.push(ModelEvent::Done(reply, usage));
        Ok(Some((batch, (events, None, length))))
    });
    batches.map_ok(|batch| stream::iter(batch.into_iter().map(Ok))).try_flatten().boxed()
}

/// A count that is missing is estimated, and never taken for zero.
fn completed(mut usage: Usage, reply: &Reply, estimate: u64) -> Usage {
    if usage.all_input() == 0 {
        (usage.input, usage.estimated) = (estimate, true);
    }
    if usage.output == 0 {
        let calls: u64 = reply.calls.iter().map(|call| tokens(&call.name) + tokens(&call.arguments)).sum();
        usage.output = tokens(&reply.text) + tokens(&reply.reasoning) + calls;
        usage.estimated |= usage.output > 0;
    }
    usage
}
