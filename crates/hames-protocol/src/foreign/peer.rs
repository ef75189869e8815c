//! One end of a foreign JSON-RPC connection.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::wire::{self, Message};
use crate::{ErrorCode, RpcError};

/// Keeps the lines to send, and for each open request of ours a `P` that says what it was for.
pub struct Peer<P> {
    /// The lines to send.
    pub output: Vec<String>,
    /// Whether messages have the field `jsonrpc`.
    versioned: bool,
    pending: BTreeMap<u64, P>,
    last: u64,
}

/// A message that needs handling.
pub enum Incoming<P> {
    /// A request or a notification.
    Call {
        /// A notification has none.
        id: Option<Value>,
        /// The method.
        method: String,
        /// An object.
        params: Value,
    },
    /// The answer to the request of ours that has this id.
    Answer(u64, P, Result<Value, RpcError>),
}

impl<P> Peer<P> {
    /// Unless `versioned`, the field `jsonrpc` is neither sent nor required.
    pub fn new(versioned: bool) -> Self {
        Self { output: Vec::new(), versioned, pending: BTreeMap::new(), last: 0 }
    }

    /// Reads a line. One that is faulty gets its error here, and an answer that nobody waits for is dropped.
    pub fn read(&mut self, line: &[u8]) -> Option<Incoming<P>> {
        self.parse(line).unwrap_or_else(|(id, error)| {
            self.respond(id, Err(error));
            None
        })
    }

    fn parse(&mut self, line: &[u8]) -> Result<Option<Incoming<P>>, (Value, RpcError)> {
        if line.len() > wire::MAX_BYTES {
            return Err((Value::Null, wire::too_large()));
        }
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let message = match (wire::parse(line), line.trim_ascii().strip_prefix(b"{")) {
            (Err(first), Some(rest)) if !self.versioned => {
                wire::parse(&[br#"{"jsonrpc":"2.0","#, rest].concat()).map_err(|_| first)?
            }
            (message, _) => message?,
        };
        let value = |text: &str| {
            wire::check_depth(text)?;
            serde_json::from_str::<Value>(text).map_err(|error| RpcError::new(ErrorCode::Unreadable, error))
        };
        Ok(match message {
            Message::Call { id, method, params } => match (value(params.get()), id) {
                (Ok(params), id) if params.is_object() => Some(Incoming::Call { id, method, params }),
                (Ok(_), Some(id)) => return Err((id, invalid("the parameters are not an object"))),
                (Err(error), Some(id)) => return Err((id, error)),
                (_, None) => None,
            },
            Message::Response { id, outcome } => {
                id.as_u64().and_then(|id| self.pending.remove_entry(&id)).map(|(id, purpose)| {
                    Incoming::Answer(id, purpose, outcome.and_then(|result| value(result.get())))
                })
            }
        })
    }

    fn send(&mut self, mut message: Value) {
        if self.versioned {
            message["jsonrpc"] = "2.0".into();
        }
        self.output.push(line(&message));
    }

    /// Answers a request.
    pub fn respond(&mut self, id: Value, outcome: Result<Value, RpcError>) {
        self.send(match outcome {
            Ok(result) => json!({"id": id, "result": result}),
            Err(error) => json!({"id": id, "error": error}),
        });
    }

    /// Sends a notification.
    pub fn notify(&mut self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params}));
    }

    /// Sends a request. `purpose` comes back with its answer.
    pub fn request(&mut self, method: &str, params: Value, purpose: P) {
        self.last += 1;
        self.pending.insert(self.last, purpose);
        self.send(json!({"id": self.last, "method": method, "params": params}));
    }

    /// Stops waiting for some requests, and returns their ids.
    pub fn forget(&mut self, is_over: impl Fn(&P) -> bool) -> Vec<u64> {
        self.pending.extract_if(.., |_, purpose| is_over(purpose)).map(|(id, _)| id).collect()
    }
}

/// A message on one line, also for readers that take three further characters for line breaks.
pub fn line(message: &Value) -> String {
    message
        .to_string()
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
        .replace('\u{85}', "\\u0085")
}

/// The error for wrong parameters.
pub fn invalid(message: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Invalid, message)
}

/// A parameter that may be null or left out.
pub fn optional<T: DeserializeOwned>(params: &Value, name: &str) -> Result<Option<T>, RpcError> {
    serde::Deserialize::deserialize(&params[name]).map_err(|error| invalid(format!("`{name}`: {error}")))
}

/// A parameter that must be there.
pub fn field<T: DeserializeOwned>(params: &Value, name: &str) -> Result<T, RpcError> {
    optional(params, name)?.ok_or_else(|| invalid(format!("`{name}` is missing")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_whole_request_is_read_and_a_cut_one_gets_one_error(
            text in "[\\[{\"\\\\\n\u{2028}é}]{0,40}", versioned: bool, cut in 0.1..1.0,
        ) {
            let (mut sender, mut peer) = (Peer::new(versioned), Peer::<()>::new(versioned));
            sender.request("m", json!({"text": text}), ());
            let sent = sender.output[0].as_bytes();
            let Some(Incoming::Call { params, .. }) = peer.read(sent) else { panic!("{:?}", peer.output) };
            prop_assert_eq!((params, sender.output[0].find(['\n', '\u{2028}'])), (json!({"text": text}), None));
            prop_assert!(peer.read(&sent[..(sent.len() as f64 * cut) as usize]).is_none());
            prop_assert_eq!(peer.output.len(), 1);
        }
    }
}
