//! One plugin process, and the requests that are open with it. Nothing that it sends is trusted.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use futures_util::stream::{FuturesUnordered, StreamExt};
use hames_kernel::parts::Process;
use hames_kernel::shorten;
use hames_protocol::foreign::line;
use hames_protocol::wire::{self, Message};
use hames_protocol::{ErrorCode, RpcError};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

/// What one request may exchange between two requests to the model. A message counts as one, and so does each KB.
const MAX_TRAFFIC: usize = 300_000;
/// Messages in a row that belong to no open request.
const MAX_STRAYS: usize = 10_000;
const MAX_CALLBACKS: usize = 256;
const SHOWN_ERRORS: usize = 2_000;
/// For a process to end, and so for all of its standard error.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Why a request has no result.
#[derive(Debug)]
pub enum Fault {
    /// It was never sent.
    Unstarted(String),
    /// Nobody knows what became of it.
    Lost(String),
    /// The plugin answered with an error.
    Refused(RpcError),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Unstarted(text) | Self::Lost(text) | Self::Refused(RpcError { message: text, .. })) = self;
        f.write_str(text)
    }
}

enum Incoming {
    Answer(Result<Value, RpcError>),
    Callback { id: Option<Value>, method: String, params: Value, bytes: usize },
}

pub type Serve<'a> = dyn Fn(String, Value) -> BoxFuture<'a, Result<Value, RpcError>> + Sync + 'a;

/// How one request is waited for.
pub struct Waiting<'a> {
    /// The longest silence, not counting the time that its callbacks take.
    pub patience: Duration,
    /// When this resolves, the plugin is asked to stop and answer.
    pub cancelled: BoxFuture<'a, ()>,
    pub serve: &'a Serve<'a>,
}

type Open = Arc<Mutex<Option<HashMap<u64, mpsc::Sender<Incoming>>>>>;

/// The process ends when this is dropped.
pub struct Link {
    lines: mpsc::UnboundedSender<String>,
    /// `None` once the process is gone.
    open: Open,
    last_id: AtomicU64,
    /// It has misbehaved, and gets no further request.
    retired: CancellationToken,
    stop: CancellationToken,
    /// What went wrong, and its standard error.
    fate: Shared<BoxFuture<'static, (String, String)>>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Closes a request, and tells the plugin unless that has answered.
struct Closing<'a> {
    link: &'a Link,
    id: u64,
    is_told: bool,
}

impl Closing<'_> {
    fn tell(&mut self) {
        if !std::mem::replace(&mut self.is_told, true) {
            self.link.send(json!({"method": "request/cancelled", "params": {"id": self.id}}));
        }
    }
}

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.link.open.lock().as_mut().map(|open| open.remove(&self.id));
        self.tell();
    }
}

impl Link {
    pub fn new(Process { mut input, output, ended }: Process) -> Self {
        let ((lines, mut unsent), stop) = (mpsc::unbounded_channel::<String>(), CancellationToken::new());
        let open = Open::new(Mutex::new(Some(HashMap::new())));
        let (table, stopped, answers) = (open.clone(), stop.clone(), lines.clone());
        let task = tokio::spawn(async move {
            let write = async move {
                while let Some(line) = unsent.recv().await
                    && input.write_all(line.as_bytes()).await.is_ok()
                {}
                // Its output says best what has happened.
                std::future::pending().await
            };
            let why = tokio::select! {
                why = read(output, &table, &answers) => why,
                why = write => why,
                () = stopped.cancelled() => "was stopped".into(),
            };
            table.lock().take();
            (why, timeout(LAST_WORDS, ended).await.map(|ended| ended.errors).unwrap_or_default())
        });
        let fate = task.map(Result::unwrap_or_default).boxed().shared();
        Self { lines, open, last_id: 0.into(), retired: CancellationToken::new(), stop, fate }
    }

    pub fn is_usable(&self) -> bool {
        self.open.lock().is_some() && !self.retired.is_cancelled()
    }

    fn send(&self, mut message: Value) -> usize {
        message["jsonrpc"] = "2.0".into();
        let line = line(&message) + "\n";
        let bytes = line.len();
        let _its_fate_tells = self.lines.send(line);
        bytes
    }

    /// Gives up on the process. Its other requests may finish first.
    async fn give_up(&self, why: Option<String>) -> Fault {
        self.retired.cancel();
        let is_shared = self.open.lock().as_ref().is_some_and(|open| open.len() > 1);
        if is_shared && let Some(why) = why {
            return Fault::Lost(why);
        }
        self.stop.cancel();
        let (own, errors) = self.fate.clone().await;
        let errors = errors.trim();
        let errors = &errors[errors.ceil_char_boundary(errors.len().saturating_sub(SHOWN_ERRORS))..];
        let words =
            if errors.is_empty() { String::new() } else { format!(". Its standard error:\n{errors}") };
        Fault::Lost(why.unwrap_or(own) + &words)
    }

    pub async fn request(&self, method: &str, params: Value, waiting: Waiting<'_>) -> Result<Value, Fault> {
        let (id, (sender, mut incoming)) = (self.last_id.fetch_add(1, Relaxed) + 1, mpsc::channel(16));
        self.open.lock().as_mut().map(move |open| open.insert(id, sender));
        let mut closing = Closing { link: self, id, is_told: false };
        self.send(json!({"id": id, "method": method, "params": params}));

        let Waiting { patience, mut cancelled, serve } = waiting;
        let (mut callbacks, mut traffic) = (FuturesUnordered::new(), 0);
        let mut silence = pin!(sleep_until(Instant::now() + patience));
        let outcome = loop {
            if traffic > MAX_TRAFFIC || callbacks.len() > MAX_CALLBACKS {
                break Err(Some(format!("flooded hames with messages during {method}")));
            }
            tokio::select! {
                biased;
                Some((id, is_step, outcome)) = callbacks.next() => {
                    if is_step {
                        traffic = 0;
                    }
                    traffic += self.respond(id, outcome) >> 10;
                }
                () = &mut cancelled, if !closing.is_told => closing.tell(),
                message = incoming.recv() => match message {
                    Some(Incoming::Answer(outcome)) => break Ok(outcome),
                    Some(Incoming::Callback { id, method, params, bytes }) => {
                        traffic += 1 + (bytes >> 10);
                        let is_step = method == "turn/sample";
                        callbacks.push(serve(method, params).map(move |outcome| (id, is_step && outcome.is_ok(), outcome)));
                    }
                    None => break Err(None),
                },
                () = &mut silence, if callbacks.is_empty() => {
                    break Err(Some(format!("sent nothing for {patience:?} during {method}; if it is only slow, raise its row's `patience`")));
                }
            }
            silence.as_mut().reset(Instant::now() + patience);
        };
        drop(incoming);
        closing.is_told |= outcome.is_ok();
        // What a wrapped part has begun must not go on after its request. A turn sees to its own work.
        while method != "driver/run" && callbacks.next().await.is_some() {}
        match outcome {
            Ok(answer) => answer.map_err(Fault::Refused),
            Err(why) => Err(self.give_up(why).await),
        }
    }

    fn respond(&self, id: Option<Value>, outcome: Result<Value, RpcError>) -> usize {
        id.map_or(0, |id| self.send(response(id, outcome)))
    }
}

fn response(id: Value, outcome: Result<Value, RpcError>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// A line's message, and the request that it belongs to.
fn parse(bytes: &[u8]) -> Result<(Option<u64>, Incoming), RpcError> {
    let value = |text: &str| {
        wire::check_depth(text)?;
        serde_json::from_str::<Value>(text).map_err(|error| RpcError::new(ErrorCode::Unreadable, error))
    };
    Ok(match wire::parse(bytes).map_err(|(_, error)| error)? {
        Message::Response { id, outcome: Ok(result) } => {
            (id.as_u64(), Incoming::Answer(Ok(value(result.get())?)))
        }
        Message::Response { id, outcome: Err(error) } => (id.as_u64(), Incoming::Answer(Err(error))),
        Message::Call { id, method, params } => {
            let params = value(params.get())?;
            (params["request"].as_u64(), Incoming::Callback { id, method, params, bytes: bytes.len() })
        }
    })
}

/// Hands each message to its request, and in the end says what the process has done.
async fn read(
    output: impl AsyncRead + Unpin,
    open: &Open,
    answers: &mpsc::UnboundedSender<String>,
) -> String {
    let (mut output, mut strays) = (BufReader::new(output), 0);
    while strays < MAX_STRAYS {
        let mut bytes = Vec::new();
        match (&mut output).take(wire::MAX_BYTES as u64 + 1).read_until(b'\n', &mut bytes).await {
            Ok(0) | Err(_) => return "exited".into(),
            Ok(count) if count > wire::MAX_BYTES => {
                return format!("sent a line of more than {} MB", wire::MAX_BYTES >> 20);
            }
            Ok(_) => strays += 1,
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        let (request, message) = match parse(&bytes) {
            Ok(parsed) => parsed,
            Err(error) => {
                let (junk, why) = (shorten(String::from_utf8_lossy(&bytes).trim(), 200), error.message);
                let why = why.split(';').next().unwrap_or_default();
                return format!("printed {junk:?} ({why}), and only JSON-RPC belongs on standard output");
            }
        };
        let sender = request.and_then(|request| open.lock().as_ref()?.get(&request).cloned());
        match (sender, message) {
            (Some(sender), message) => {
                strays = 0;
                let _it_may_have_just_ended = sender.send(message).await;
            }
            (None, Incoming::Callback { id: Some(id), .. }) => {
                let error =
                    RpcError { code: super::code::HALTED, message: "`request` names no open request".into() };
                let _ = answers.send(line(&response(id, Err(error))) + "\n");
            }
            (None, _) => {}
        }
    }
    "flooded hames with messages that answer nothing".into()
}

#[cfg(test)]
mod tests {
    use hames_kernel::parts::Ended;
    use proptest::prelude::*;

    use super::*;

    /// Makes a request of a process that prints `lines` and exits.
    fn outcome(lines: &[Vec<u8>]) -> Result<Value, Fault> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let link = Link::new(Process {
                input: Box::new(tokio::io::sink()),
                output: Box::new(std::io::Cursor::new(lines.join(&b'\n'))),
                ended: async { Ended { code: None, errors: "last words".into() } }.boxed(),
            });
            let serve = |_, _| async { Ok(Value::Null) }.boxed();
            let cancelled = std::future::pending().boxed();
            link.request(
                "tool/call",
                json!({}),
                Waiting { patience: Duration::from_secs(60), cancelled, serve: &serve },
            )
            .await
        })
    }

    fn harmless() -> impl Strategy<Value = Vec<u8>> {
        let lines = [
            " \r",
            r#"{"jsonrpc":"2.0","id":7,"result":"another's"}"#,
            r#"{"jsonrpc":"2.0","id":1,"method":"turn/state","params":{"request":1}}"#,
            r#"{"jsonrpc":"2.0","id":1,"method":"turn/state","params":{"request":9}}"#,
            r#"{"jsonrpc":"2.0","method":"call/progress","params":[]}"#,
        ];
        prop::sample::select(lines.map(Vec::from).to_vec())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn a_request_gets_its_own_answer_or_fails_with_the_plugins_errors(
            before in prop::collection::vec(harmless(), 0..40),
            junk in prop::option::of("[!-~][^\n]{0,30}"),
        ) {
            let answer = br#"{"jsonrpc":"2.0","id":1,"result":"ours"}"#.to_vec();
            let lines = Vec::from_iter(before.iter().cloned().chain(junk.clone().map(Vec::from)).chain([answer]));
            match (outcome(&lines), junk) {
                (Ok(result), None) => prop_assert_eq!(result, "ours"),
                (Err(Fault::Lost(why)), Some(_)) => prop_assert!(why.starts_with("printed") && why.ends_with("last words")),
                other => prop_assert!(false, "{other:?}"),
            }
            prop_assert!(matches!(outcome(&before), Err(Fault::Lost(why)) if why.starts_with("exited")));
        }
    }
}
