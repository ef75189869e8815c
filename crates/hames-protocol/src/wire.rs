//! JSON-RPC 2.0 messages, to and from text. Each is one line, and there are no batches.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{ErrorCode, Notification, RpcError};

/// The most bytes in one message.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting in one. It is below the parser's own limit, so that what is accepted can be logged and read back.
pub const MAX_DEPTH: usize = 100;

/// A message that was received.
#[derive(Debug)]
pub enum Message {
    /// A request, or without an id a notification.
    Call {
        /// A string or a number.
        id: Option<Value>,
        /// The method.
        method: String,
        /// Its parameters.
        params: Box<RawValue>,
    },
    /// A response.
    Response {
        /// The request's id; null if that could not be read.
        id: Value,
        /// Its result or failure.
        outcome: Result<Box<RawValue>, RpcError>,
    },
}

#[derive(Deserialize)]
struct Fields {
    jsonrpc: Option<Value>,
    #[serde(default, deserialize_with = "even_if_null")]
    id: Option<Value>,
    method: Option<Value>,
    params: Option<Box<RawValue>>,
    #[serde(default, deserialize_with = "even_if_null")]
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

fn even_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// The error for a message of more than [`MAX_BYTES`].
pub fn too_large() -> RpcError {
    let message = format!("the message is larger than {} MB; send less at a time", MAX_BYTES >> 20);
    RpcError::new(ErrorCode::Malformed, message)
}

/// Refuses JSON that is nested deeper than [`MAX_DEPTH`].
pub fn check_depth(json: &str) -> Result<(), RpcError> {
    let (mut depth, mut quoted, mut bytes) = (0_usize, false, json.bytes());
    while let Some(byte) = bytes.next() {
        match (quoted, byte) {
            (true, b'\\') => drop(bytes.next()),
            (_, b'"') => quoted = !quoted,
            (false, b'[' | b'{') if depth == MAX_DEPTH => {
                let message = format!("the parameters are nested more than {MAX_DEPTH} deep");
                return Err(RpcError::new(ErrorCode::Unreadable, message));
            }
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// Reads a message. An error comes with the id to answer it under.
pub fn parse(bytes: &[u8]) -> Result<Message, (Value, RpcError)> {
    let malformed = |id: Option<Value>, why: &str| {
        let message =
            format!(r#"{why}; a request is {{"jsonrpc":"2.0","id":1,"method":"NAME","params":{{}}}}"#);
        (id.unwrap_or_default(), RpcError::new(ErrorCode::Malformed, message))
    };
    let whole: &RawValue = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        .map_err(|error| {
            (Value::Null, RpcError::new(ErrorCode::Unreadable, format!("this is not JSON: {error}")))
        })?;
    if !whole.get().starts_with('{') {
        return Err(malformed(None, "a message is one object, and never a batch"));
    }
    let Fields { jsonrpc, id, method, params, result, error } =
        serde_json::from_str(whole.get()).map_err(|error| malformed(None, &error.to_string()))?;
    if id.as_ref().is_some_and(|id| !(id.is_string() || id.is_number() || id.is_null())) {
        return Err(malformed(None, "an id is a string or a number"));
    }
    match (method, id, error.map(Err).or(result.map(Ok))) {
        (_, id, _) if jsonrpc.is_none_or(|version| version != "2.0") => {
            Err(malformed(id, "`jsonrpc` is not \"2.0\""))
        }
        (Some(Value::String(method)), id, _) => {
            Ok(Message::Call { id, method, params: params.unwrap_or_else(no_params) })
        }
        (None, Some(id), Some(outcome)) => Ok(Message::Response { id, outcome }),
        (_, id, _) => Err(malformed(id, "the message names no method")),
    }
}

/// What parameters that are left out stand for.
pub fn no_params() -> Box<RawValue> {
    RawValue::from_string("{}".into()).unwrap_or_default()
}

/// `body`'s fields in a message. Some readers take three characters besides the newline for line breaks.
fn line(id: Option<&Value>, body: &impl Serialize) -> String {
    let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
    let body = serde_json::to_string(body).unwrap_or_else(|error| {
        serde_json::json!({"error": RpcError::new(ErrorCode::Failed, error)}).to_string()
    });
    let line = format!(r#"{{"jsonrpc":"2.0",{id}{}"#, &body[1..]);
    if line.is_ascii() {
        return line;
    }
    line.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029").replace('\u{85}', "\\u0085")
}

/// A client's request.
pub fn request(id: u64, method: &str, params: &RawValue) -> String {
    #[derive(Serialize)]
    struct Body<'a> {
        method: &'a str,
        params: &'a RawValue,
    }
    line(Some(&id.into()), &Body { method, params }).replace(['\n', '\r'], " ")
}

/// A response.
pub fn response(id: &Value, outcome: &Result<Box<RawValue>, RpcError>) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "snake_case")]
    enum Body<'a> {
        Result(&'a RawValue),
        Error(&'a RpcError),
    }
    line(Some(id), &outcome.as_deref().map_or_else(Body::Error, Body::Result))
}

/// What a server sends unasked.
pub fn notification(notification: &Notification) -> String {
    match notification {
        Notification::Request { id, ask } => line(Some(&(*id).into()), ask),
        other => line(None, other),
    }
}

/// The reverse of [`notification`]; `None` for what only a later version knows.
pub fn read_notification(id: Option<Value>, method: &str, params: &RawValue) -> Option<Notification> {
    let text = format!(r#"{{"method":{},"params":{}}}"#, Value::from(method), params.get());
    match id {
        Some(id) => Some(Notification::Request { id: id.as_u64()?, ask: serde_json::from_str(&text).ok()? }),
        None => serde_json::from_str(&text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_travels_on_one_line_and_no_cut_message_is_taken(text in "[\\[{\"\\\\\n\u{2028}é}]{0,300}", cut in 0.0..1.0) {
            let sent = request(7, &text, &to_raw_value(&json!({"text": text})).unwrap());
            prop_assert_eq!((sent.find(['\n', '\u{2028}']), check_depth(&sent)), (None, Ok(())));
            let Ok(Message::Call { id, method, params }) = parse(sent.as_bytes()) else { panic!("{sent}") };
            prop_assert_eq!((id, &method), (Some(7.into()), &text));
            prop_assert_eq!(serde_json::from_str::<Value>(params.get()).unwrap(), json!({"text": text}));
            prop_assert!(parse(&sent.as_bytes()[..(sent.len() as f64 * cut) as usize]).is_err());
        }
    }

    #[test]
    fn depth_is_limited_exactly() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(
            check_depth(&nested(MAX_DEPTH).repeat(2)).is_ok() && check_depth(&nested(MAX_DEPTH + 1)).is_err()
        );
    }
}
