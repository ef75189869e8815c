//! `hames acp`, and the pump that carries a foreign protocol over standard input and output.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use hames_protocol::foreign::Translator;
use hames_protocol::{Client, wire};
use tokio::sync::mpsc;

use super::args::AcpArgs;
use super::signals::Signals;
use super::{Failure, host};

const MAX_PEEK_BYTES: u64 = 1 << 20;

pub async fn run(args: AcpArgs) -> Result<(), Failure> {
    let setup = host::setup(&args.config, &args.agent)?;
    let client = host::client(&setup)?;
    converse(&mut hames_acp::Agent::new(client.clone(), setup, peek), &*client).await
}

/// What a file holds, to show beside a change that would replace it.
pub fn peek(path: &Path) -> Option<String> {
    let file = path.metadata().ok()?;
    let text = (file.is_file() && file.len() <= MAX_PEEK_BYTES).then(|| std::fs::read_to_string(path).ok());
    Some(text.flatten().unwrap_or_default())
}

/// Runs until the other side leaves. Threads do the reading and writing, so a slow reader stalls no turn.
pub async fn converse(translator: &mut dyn Translator, client: &dyn Client) -> Result<(), Failure> {
    let mut signals = Signals::listen().map_err(Failure::failed)?;
    let ((read, mut input), (output, mut unwritten)) = (mpsc::channel(1), mpsc::channel::<String>(64));
    std::thread::spawn(move || while next_line().is_some_and(|line| read.blocking_send(line).is_ok()) {});
    let writer = std::thread::spawn(move || {
        while unwritten
            .blocking_recv()
            .is_some_and(|line| io::stdout().write_all((line + "\n").as_bytes()).is_ok())
        {}
    });
    let pump = async {
        loop {
            tokio::select! {
                line = input.recv() => translator.receive(&line?).await,
                notification = client.notification() => translator.notified(notification?).await,
            }
            for line in translator.output() {
                output.send(line).await.ok()?;
            }
        }
    };
    let signal = tokio::select! {
        None::<()> = pump => None,
        failure = signals.next() => Some(Failure { message: String::new(), ..failure }),
    };
    translator.close().await;
    drop(output);
    signal.map_or_else(|| writer.join().map_err(|_| Failure::failed("cannot write to stdout")), Err)
}

/// Of a line that is too long, only enough is kept to tell that it is.
fn next_line() -> Option<Vec<u8>> {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    (&mut input)
        .take(wire::MAX_BYTES as u64 + 1)
        .read_until(b'\n', &mut line)
        .ok()
        .filter(|length| *length > 0)?;
    if line.pop_if(|last| *last == b'\n').is_none() {
        input.skip_until(b'\n').ok()?;
    }
    Some(line)
}
