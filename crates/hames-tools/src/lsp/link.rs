//! JSON-RPC with one language server, in the protocol's `Content-Length` frames.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hames_kernel::parts::Process;
use hames_kernel::shorten;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

const MAX_MESSAGE_BYTES: u64 = 32 << 20;
const MAX_HEADER_BYTES: u64 = 1024;

/// The requests that wait for an answer; once the server has ended, why it did.
type Waiting = Result<HashMap<u64, oneshot::Sender<Value>>, String>;

/// Dropping it ends the server.
pub struct Link {
    outgoing: mpsc::UnboundedSender<Value>,
    waiting: Arc<Mutex<Waiting>>,
    last_id: AtomicU64,
    _task: AbortOnDropHandle<()>,
}

async fn receive(output: &mut (impl AsyncBufRead + Unpin)) -> Option<Value> {
    let mut length = None;
    loop {
        let mut line = String::new();
        output.take(MAX_HEADER_BYTES).read_line(&mut line).await.ok().filter(|count| *count > 0)?;
        match line.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                length = value.trim().parse().ok()
            }
            None if length.is_some() => break,
            _ => {}
        }
    }
    let mut body = Vec::new();
    output.take(length.filter(|length| *length <= MAX_MESSAGE_BYTES)?).read_to_end(&mut body).await.ok()?;
    serde_json::from_slice(&body).ok()
}

impl Link {
    /// `notified` gets the server's notifications, and is dropped when the server ends.
    pub fn new(
        Process { mut input, output, ended }: Process,
        notified: impl Fn(&str, Value) + Send + Sync + 'static,
    ) -> Self {
        let ((outgoing, mut unsent), waiting) =
            (mpsc::unbounded_channel::<Value>(), Arc::new(Mutex::new(Waiting::Ok(HashMap::new()))));
        let (answers, asked) = (outgoing.clone(), waiting.clone());
        let task = tokio::spawn(async move {
            let write = async move {
                while let Some(mut message) = unsent.recv().await {
                    message["jsonrpc"] = "2.0".into();
                    let body = message.to_string();
                    let frame = format!("Content-Length: {}\r\n\r\n{body}", body.len());
                    input.write_all(frame.as_bytes()).await.ok()?;
                }
                Some(())
            };
            let read = async {
                let mut output = BufReader::new(output);
                while let Some(mut message) = receive(&mut output).await.filter(Value::is_object) {
                    let params = message["params"].take();
                    match (message["method"].as_str(), message.get("id")) {
                        (Some(method), None) => notified(method, params),
                        // No setting is given, and nothing that a server asks for, such as an edit, is done.
                        (Some(_), Some(id)) => {
                            let result =
                                params["items"].as_array().map(|items| vec![Value::Null; items.len()]);
                            let _ = answers.send(json!({"id": id, "result": result}));
                        }
                        (None, id) => {
                            let asker = asked.lock().as_mut().ok().and_then(|all| all.remove(&id?.as_u64()?));
                            let _ = asker.map(|asker| asker.send(message));
                        }
                    }
                }
            };
            tokio::select! { _ = write => {}, () = read => {} }
            let errors = ended.await.errors;
            *asked.lock() = Err(format!("it stopped: {}", shorten(errors.trim(), 400)));
        });
        Self { outgoing, waiting, last_id: 0.into(), _task: AbortOnDropHandle::new(task) }
    }

    pub fn notify(&self, method: &str, params: Value) {
        let _ = self.outgoing.send(json!({"method": method, "params": params}));
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Value, String> {
        let (id, (sender, answer)) = (self.last_id.fetch_add(1, Relaxed), oneshot::channel());
        self.waiting.lock().as_mut().map_err(|why| why.clone())?.insert(id, sender);
        let _ = self.outgoing.send(json!({"id": id, "method": method, "params": params}));
        let mut answer = answer.await.map_err(|_| self.failure().unwrap_or_default())?;
        match answer["error"]["message"].as_str() {
            Some(message) => Err(shorten(message, 400)),
            None => Ok(answer["result"].take()),
        }
    }

    /// Why the server has ended, if it has.
    pub fn failure(&self) -> Option<String> {
        self.waiting.lock().as_ref().err().cloned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]
        #[test]
        fn frames_are_read_whole_in_any_pieces_and_a_cut_one_is_not(texts in prop::collection::vec(any::<String>(), 1..4), piece in 1..40_usize) {
            let bodies: Vec<_> = texts.iter().map(|text| json!({"text": text})).collect();
            let frame = |body: String| format!("A banner\ncontent-length: {}\r\nContent-Type: x\r\n\r\n{body}", body.len());
            let stream = bodies.iter().map(|body| frame(body.to_string())).collect::<String>() + "Content-Length: 9\r\n\r\n{";
            let read = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                let (mut output, mut read) = (BufReader::with_capacity(piece, stream.as_bytes()), Vec::new());
                while let Some(message) = receive(&mut output).await {
                    read.push(message);
                }
                read
            });
            prop_assert_eq!(read, bodies);
        }
    }
}
