//! What crosses the pipe: numbered requests and their answers, in length-prefixed frames.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use hames_kernel::parts::{Change, Command, MAX_FILE_BYTES, Search};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedWrite, LengthDelimitedCodec};

/// Bounds what a helper can make hames allocate: commands share its rights, so it is not trusted.
pub const MAX_FRAME: usize = 2 * MAX_FILE_BYTES as usize;

/// One method of `Env`. A frame holds `(number, Op)`, and its answer `(number, Result<_, EnvError>)`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Op {
    Resolve(PathBuf),
    Read(PathBuf),
    Write(Vec<Change>),
    Search(Search),
    Spawn(Command),
    Poll { job: u32, wait: Duration },
    Exited(u32),
    TypeInto(u32, Vec<u8>),
    Kill(u32),
    Jobs,
    Spill(Vec<u8>),
    ChangedFiles,
}

pub fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME).new_codec()
}

/// Writes frames from a task of its own, so that a sender that is dropped never leaves half of one.
/// The pipe closes when the last sender is dropped.
pub fn sender(pipe: impl AsyncWrite + Send + Unpin + 'static) -> mpsc::UnboundedSender<Vec<u8>> {
    let (sender, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
    tokio::spawn(async move {
        let mut sink = FramedWrite::new(pipe, codec());
        while let Some(frame) = frames.recv().await
            && sink.send(Bytes::from(frame)).await.is_ok()
        {}
    });
    sender
}
