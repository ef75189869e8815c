//! One message on each line: standard input and output, and Unix sockets.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Sink, Stream, stream};
use hames_protocol::{RpcError, wire};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedWrite, LinesCodec};

use super::{Access, Line, MAX_CONNECTIONS, carry};
use crate::Server;

/// The lines that are not blank. One of more than `longest` bytes is skipped, with an error in its place.
pub(super) fn reader(
    input: impl AsyncRead + Unpin,
    longest: usize,
) -> impl Stream<Item = Result<Vec<u8>, RpcError>> {
    stream::unfold(BufReader::new(input), move |mut input| async move {
        let mut is_too_long = false;
        loop {
            let mut line = Vec::new();
            let count = (&mut input).take(longest as u64 + 1).read_until(b'\n', &mut line).await.ok()?;
            if count > longest && !line.ends_with(b"\n") {
                is_too_long = true;
            } else if is_too_long {
                return Some((Err(wire::too_large()), input));
            } else if count == 0 {
                return None;
            } else if !line.trim_ascii().is_empty() {
                return Some((Ok(line), input));
            }
        }
    })
}

pub(super) fn writer(output: impl AsyncWrite) -> impl Sink<String> {
    FramedWrite::new(output, LinesCodec::new())
}

/// Serves one client until its input ends.
pub async fn serve_stream(server: Arc<Server>, input: impl AsyncRead + Unpin, output: impl AsyncWrite) {
    if let Ok(line) = Line::open(server, Access::default()).await {
        carry(line, reader(input, wire::MAX_BYTES), writer(output)).await;
    }
}

/// Serves the clients that run as `user`, until the server has stopped.
pub async fn serve_socket(server: Arc<Server>, listener: UnixListener, user: u32) {
    let mut clients = JoinSet::new();
    while let Some(accepted) = server.stopped.run_until_cancelled(listener.accept()).await {
        while clients.try_join_next().is_some() {}
        match accepted {
            Ok((stream, _))
                if clients.len() < MAX_CONNECTIONS
                    && stream.peer_cred().is_ok_and(|peer| peer.uid() == user) =>
            {
                let (input, output) = stream.into_split();
                clients.spawn(serve_stream(server.clone(), input, output));
            }
            Ok(_) => {}
            // Out of file descriptors, as a rule.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    while clients.join_next().await.is_some() {}
}
