//! WebSocket: one message in each frame.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::extract::{Extension, State};
use futures_util::{SinkExt, StreamExt, sink, stream};
use hames_protocol::wire;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{Reply, Site};
use crate::transport::{Access, Line, carry};

/// A client that is silent for this long is pinged, and after as long again taken for gone.
const SILENCE: Duration = Duration::from_secs(30);

pub(super) async fn upgrade(
    State(site): State<Arc<Site>>,
    Extension(access): Extension<Access>,
    upgrade: WebSocketUpgrade,
) -> Reply {
    let upgrade = upgrade
        .protocols(["hames"])
        .read_buffer_size(8 << 10)
        .max_message_size(access.longest())
        .max_frame_size(access.longest());
    let line = site.connect(access).await?;
    Ok(upgrade.on_upgrade(move |socket| site.clients.track_future(serve(line, socket))))
}

async fn serve(line: Line, socket: WebSocket) {
    let (output, input) = socket.split();
    let output = &Mutex::new(output);
    let send = async |message| output.lock().await.send(message).await;
    let incoming = stream::unfold(Some(input), async |input| {
        let mut input = input?;
        loop {
            let message = match timeout(SILENCE, input.next()).await {
                Ok(message) => message,
                Err(_) => timeout(SILENCE, async {
                    send(Message::Ping(Bytes::new())).await.ok().and(input.next().await)
                })
                .await
                .ok()?,
            };
            match message? {
                Ok(message @ (Message::Text(_) | Message::Binary(_))) => {
                    return Some((Ok(message.into_data()), Some(input)));
                }
                Ok(_) => {}
                // The rest of an oversized frame is never read, so the connection cannot go on.
                Err(error) => {
                    return error.to_string().contains("too long").then(|| (Err(wire::too_large()), None));
                }
            }
        }
    });
    carry(line, incoming, sink::unfold((), async |(), text: String| send(Message::text(text)).await)).await;
    let _ = timeout(Duration::from_millis(100), send(Message::Close(None))).await;
}
