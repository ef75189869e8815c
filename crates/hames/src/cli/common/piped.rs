//! Text on standard input. A caller may leave a pipe open that it never writes to, so silence is not waited out.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::cli::Failure;

pub const SILENCE: Duration = Duration::from_secs(2);
/// Late text is sent on once it has paused for this long.
const PAUSE: Duration = Duration::from_millis(200);
const MAX_BYTES: usize = 4 << 20;

pub struct Piped {
    chunks: mpsc::Receiver<Vec<u8>>,
    pending: Vec<u8>,
    pub ended: bool,
}

impl Piped {
    /// A terminal is read only if `asked` for.
    pub fn open(asked: bool) -> Self {
        let (sender, chunks) = mpsc::channel(4);
        if asked || !io::stdin().is_terminal() {
            std::thread::spawn(move || {
                let mut input = DecodeReaderBytesBuilder::new().strip_bom(true).build(io::stdin());
                let mut buffer = vec![0; 16 << 10];
                while let Ok(length @ 1..) = input.read(&mut buffer)
                    && sender.blocking_send(buffer[..length].to_vec()).is_ok()
                {}
            });
        }
        Self { chunks, pending: Vec::new(), ended: false }
    }

    /// What arrives before the end of input, or before it has been silent for `patience`.
    pub async fn gather(&mut self, patience: Duration) -> Result<String, Failure> {
        while self.pending.len() <= MAX_BYTES
            && let Ok(chunk) = timeout(patience, self.chunks.recv()).await
        {
            self.ended = chunk.is_none();
            let Some(chunk) = chunk else { break };
            self.pending.extend(chunk);
        }
        let text = String::from_utf8_lossy(&std::mem::take(&mut self.pending)).replace("\r\n", "\n");
        if text.len() > MAX_BYTES || text.contains('\0') {
            self.ended = true;
            return Err(Failure::usage(format!(
                "the piped input is not text of at most {} MB; save it to a file and name that in the prompt",
                MAX_BYTES >> 20
            )));
        }
        Ok(text)
    }

    /// The next text that comes after the run has started. Dropping the future loses none.
    pub async fn later(&mut self) -> Result<String, Failure> {
        if self.pending.is_empty() {
            self.pending = self.chunks.recv().await.unwrap_or_default();
        }
        self.gather(PAUSE).await
    }
}
