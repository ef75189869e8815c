//! What crosses the pipe: numbered requests and their answers, in length-prefixed frames.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use hames_kernel::parts::{Change, Command, MAX_FILE_BYTES, Program, Search};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio_util::codec::{FramedWrite, LengthDelimitedCodec};

use crate::sandbox::Confinement;

/// Bounds what a helper can make hames allocate: commands share its rights, so it is not trusted.
pub const MAX_FRAME: usize = 2 * MAX_FILE_BYTES as usize;

/// Both ends must be the same version, as frames do not describe themselves.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The number of the frame with which a helper says that it is confined and ready.
pub const READY: u64 = u64::MAX;

/// The first frame that a helper gets, after [`VERSION`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    /// The folder whose changes are reported.
    pub project: PathBuf,
    /// Marks the processes that it starts.
    pub token: String,
    /// What it takes from itself before it does anything else.
    pub confinement: Option<Confinement>,
    /// A cargo registry, and a private one that is to offer the same crates.
    pub registry: Option<(PathBuf, PathBuf)>,
    /// Instead of serving, it checks that it can write the first file and not the second.
    pub self_test: Option<(PathBuf, PathBuf)>,
    /// Instead of serving, it runs this on its streams.
    pub program: Option<Program>,
}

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

/// A frame with its length, for a writer that does not use [`codec`].
pub fn framed(value: &impl Serialize) -> Vec<u8> {
    let frame = postcard::to_stdvec(value).unwrap_or_default();
    [&(frame.len() as u32).to_be_bytes()[..], &frame].concat()
}

/// Reads one frame, and not a byte more.
pub fn read_frame(mut pipe: impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length)?;
    let mut frame = vec![0; (u32::from_be_bytes(length) as usize).min(MAX_FRAME)];
    pipe.read_exact(&mut frame).map(|()| frame)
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
