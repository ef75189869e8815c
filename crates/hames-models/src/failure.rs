//! Sorts a provider's errors by what may help, and words them for a person.

use std::error::Error;
use std::time::{Duration, SystemTime};

use hames_kernel::parts::{ModelError, ModelErrorKind as Kind};
use reqwest::Url;
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER};
use serde_json::Value;

pub const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_MESSAGE_CHARS: usize = 2_000;

/// Signs that money or a long-term allowance has run out. A bare "quota" is not one: some providers
/// use that word for limits that reset every minute.
const SPENT: &[&str] = &[
    "insufficient_quota",
    "insufficient balance",
    "insufficient credits",
    "credit balance",
    "billing_hard_limit",
    "monthly",
    "spending limit",
    "usage limit",
    "perday",
    "exceeded_current_quota",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context window",
    "context size",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
];
const IMAGES: &[&str] = &["image", "vision", "multimodal", "multi-modal"];

const SIGNATURES: &[&str] = &[
    "thought_signature",
    "thought signature",
    "invalid `signature`",
    "invalid signature in",
    "encrypted_content",
    "encrypted content",
    "`thinking` block",
    "`redacted_thinking`",
    "thinking.signature",
    "of type 'reasoning'",
    "required 'reasoning' item",
];
/// What stands before the window's size where an error names it.
const WINDOWS: &[&str] = &[
    "\"n_ctx\":",
    "maximum context length is ",
    " tokens > ",
    "maximum prompt length is ",
    "tokens allowed (",
];

/// An address without its query.
pub fn name(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

/// The innermost error, which is the one that says what happened.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

/// The error of a response that is not a stream. `key_remedy` says what to do about a refused key.
pub fn from_response(
    url: &Url,
    status: u16,
    headers: &HeaderMap,
    body: &str,
    key_remedy: &str,
) -> ModelError {
    let endpoint = name(url);
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    // Google wraps its error in a list.
    let json = json.get(0).unwrap_or(&json);
    let detail = json.get("error").unwrap_or(json);
    if status < 300 {
        return match json.get("error") {
            Some(error) => from_stream(error),
            None => ModelError::new(
                Kind::Fatal,
                format!(
                    "{endpoint} did not answer with a stream of events; check that --base-url is the API's address, which usually ends in /v1"
                ),
            ),
        };
    }
    let said = match headers.get(LOCATION).and_then(|value| value.to_str().ok()) {
        Some(location) => format!("moved to {location}"),
        None if body.trim_start().starts_with('<') => "a web page".into(),
        None => message(detail).unwrap_or(body).to_owned(),
    };
    let (kind, remedy) = classify(status, body, key_remedy);
    let message = sentence(&format!("{endpoint} answered {status}"), &said, remedy);
    // Google says how long to wait in the body.
    let delay = |info: &Value| {
        Duration::try_from_secs_f64(info["retryDelay"].as_str()?.strip_suffix('s')?.parse().ok()?).ok()
    };
    let retry_after = retry_after(headers).or_else(|| detail["details"].as_array()?.iter().find_map(delay));
    let long_wait = retry_after
        .filter(|wait| wait.as_secs() > 120)
        .map(|wait| format!("; it asks for a wait of {} s", wait.as_secs()));
    ModelError::new(kind, message + &long_wait.unwrap_or_default())
        .retry_after(retry_after)
        .window(window(&json.to_string()))
}

/// An error that arrived inside a 200.
pub fn from_stream(error: &Value) -> ModelError {
    let is_invalid = error["type"] == "invalid_request_error" || error["code"] == "invalid_prompt";
    let status = error["code"].as_u64().filter(|code| (400..600).contains(code)).unwrap_or(if is_invalid {
        400
    } else {
        500
    });
    let text = error.to_string();
    let (kind, remedy) = classify(status as u16, &text, "check the key");
    let message = sentence("the provider failed during its reply", message(error).unwrap_or(&text), remedy);
    ModelError::new(kind, message).window(window(&text))
}

fn window(body: &str) -> Option<u64> {
    let number =
        |lead: &&str| body.split_once(lead)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
    WINDOWS.iter().find_map(number).filter(|tokens| *tokens > 0)
}

fn message(error: &Value) -> Option<&str> {
    error.as_str().or_else(|| error["message"].as_str()).or_else(|| error["detail"].as_str())
}

fn sentence(what: &str, said: &str, remedy: &str) -> String {
    // Whole words only, so that a key which the provider echoes is still whole when it is masked.
    let mut length = 0;
    let words = said.split_whitespace().take_while(|word| {
        length += word.len() + 1;
        length <= MAX_MESSAGE_CHARS
    });
    let said = words.collect::<Vec<_>>().join(" ");
    let said = if said.is_empty() { said } else { format!(": {}", said.trim_end_matches('.')) };
    format!("{what}{said}{}{remedy}", if remedy.is_empty() { "" } else { "; " })
}

fn classify<'a>(status: u16, body: &str, key_remedy: &'a str) -> (Kind, &'a str) {
    let body = body.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| body.contains(sign));
    match status {
        401 | 403 => (Kind::Fatal, key_remedy),
        400 if says(&["api_key_invalid", "incorrect api key"]) => (Kind::Fatal, key_remedy),
        _ if status == 402 || says(SPENT) => {
            (Kind::Fatal, "the account's quota is spent, so add credit or use another model")
        }
        429 => (Kind::Passing, ""),
        _ if says(OVERFLOW) => (
            Kind::Overflow,
            "the conversation does not fit the model's window, so start a new session or use a larger window",
        ),
        400 if says(SIGNATURES) => (Kind::Signature, ""),
        413 => (Kind::Image, "the request is too large"),
        // llama.cpp refuses a picture with a 500, and OpenRouter with a 404.
        400..=499 if says(IMAGES) => (Kind::Image, ""),
        500 if says(&["image input", "load image", "decode image", "process image"]) => (Kind::Image, ""),
        300..=399 | 404 | 405 => {
            (Kind::Fatal, "check --model, and the address (--base-url), which usually ends in /v1")
        }
        407 => (Kind::Fatal, "check the user name and password in the proxy variables"),
        408 | 409 | 425 | 500 | 502.. => (Kind::Passing, ""),
        _ => (Kind::Rejected, ""),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name: &str, unit: f64| {
        Duration::try_from_secs_f64(text(name)?.trim().parse::<f64>().ok()? * unit).ok()
    };
    let date = || {
        httpdate::parse_http_date(text(RETRY_AFTER.as_str())?).ok()?.duration_since(SystemTime::now()).ok()
    };
    seconds("retry-after-ms", 0.001).or_else(|| seconds(RETRY_AFTER.as_str(), 1.0)).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_sorted_by_what_may_help() {
        let cases = [
            (429, r#"{"error":{"message":"Rate limit reached"}}"#, Kind::Passing),
            (429, r#"[{"error":{"message":"Quota exceeded for requests per minute"}}]"#, Kind::Passing),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, Kind::Fatal),
            (529, r#"{"error":{"type":"overloaded_error"}}"#, Kind::Passing),
            (502, "<html><img src=image.png>Bad gateway</html>", Kind::Passing),
            (400, r#"{"error":{"type":"exceed_context_size_error","n_ctx":8192}}"#, Kind::Overflow),
            (500, r#"{"error":{"message":"image input is not supported"}}"#, Kind::Image),
            (400, r#"{"error":{"message":"unknown field"}}"#, Kind::Rejected),
            (401, "", Kind::Fatal),
            (400, r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#, Kind::Fatal),
            (
                400,
                r#"{"error":{"message":"messages.1.content.0: Invalid `signature` in `thinking` block"}}"#,
                Kind::Signature,
            ),
            (400, r#"{"error":{"code":"invalid_encrypted_content"}}"#, Kind::Signature),
            (400, r#"{"error":{"message":"Function call is missing a thought_signature"}}"#, Kind::Signature),
            (200, "<html>Sign in</html>", Kind::Fatal),
            (200, r#"{"error":{"code":503,"message":"busy"}}"#, Kind::Passing),
        ];
        for (status, body, kind) in cases {
            assert_eq!(error(status, body).kind, kind, "{body}");
        }
    }

    fn error(status: u16, body: &str) -> ModelError {
        from_response(&"http://e".parse().unwrap(), status, &HeaderMap::new(), body, "")
    }

    #[test]
    fn an_overflow_tells_the_window_that_is_served() {
        for body in [
            r#"{"error": {"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 8192}}"#,
            r#"{"error": {"message": "This model's maximum context length is 8192 tokens. However, you requested 9000"}}"#,
            r#"{"error": {"message": "prompt is too long: 9000 tokens > 8192 maximum"}}"#,
            r#"{"error": {"message": "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."}}"#,
        ] {
            assert_eq!(
                (error(400, body).kind, error(400, body).window),
                (Kind::Overflow, Some(8192)),
                "{body}"
            );
        }
    }

    #[test]
    fn retry_after_is_read_in_all_its_forms() {
        let wait = |name: &'static str, value: &str| {
            retry_after(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
        };
        assert_eq!(wait("retry-after", "3"), Some(Duration::from_secs(3)));
        assert_eq!(wait("retry-after-ms", "1500"), Some(Duration::from_millis(1500)));
        let google = r#"{"error": {"details": [{}, {"retryDelay": "7s"}]}}"#;
        assert_eq!(error(429, google).retry_after, Some(Duration::from_secs(7)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(wait("retry-after", &date).is_some_and(|wait| (3000..=3600).contains(&wait.as_secs())));
        assert_eq!(
            [wait("retry-after", "-1"), wait("retry-after", "NaN"), wait("retry-after", "soon")],
            [None; 3]
        );
    }
}
