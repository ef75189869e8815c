//! Sorts a provider's errors by what may help, and words them for a person.

use std::time::{Duration, SystemTime};

use hames_kernel::parts::{ModelError, ModelErrorKind as Kind};
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER};
use serde_json::Value;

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

/// The error of a response that is not a stream.
pub fn from_response(
    endpoint: &str,
    status: u16,
    headers: &HeaderMap,
    body: &str,
    has_key: bool,
) -> ModelError {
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
    let (kind, mut remedy) = classify(status, body);
    if status == 401 && !has_key {
        remedy = "no key was sent, so set HAMES_API_KEY";
    }
    let message = sentence(&format!("{endpoint} answered {status}"), &said, remedy);
    let retry_after = retry_after(headers);
    let long_wait = retry_after
        .filter(|wait| wait.as_secs() > 120)
        .map(|wait| format!("; it asks for a wait of {} s", wait.as_secs()));
    ModelError { retry_after, ..ModelError::new(kind, message + &long_wait.unwrap_or_default()) }
}

/// An error that arrived inside a 200.
pub fn from_stream(error: &Value) -> ModelError {
    let status = error["code"].as_u64().filter(|code| (400..600).contains(code)).unwrap_or(500);
    let text = error.to_string();
    let (kind, remedy) = classify(status as u16, &text);
    ModelError::new(
        kind,
        sentence("the provider failed during its reply", message(error).unwrap_or(&text), remedy),
    )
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

fn classify(status: u16, body: &str) -> (Kind, &'static str) {
    let body = body.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| body.contains(sign));
    match status {
        401 | 403 => (Kind::Fatal, "check the key in HAMES_API_KEY"),
        _ if status == 402 || says(SPENT) => {
            (Kind::Fatal, "the account's quota is spent, so add credit or use another model")
        }
        429 => (Kind::Passing, ""),
        _ if says(OVERFLOW) => (
            Kind::Overflow,
            "the conversation does not fit the model's window, so start a new session or use a larger window",
        ),
        413 => (Kind::Image, "the request is too large"),
        // llama.cpp refuses a picture with a 500, and OpenRouter with a 404.
        400..=499 if says(IMAGES) => (Kind::Image, ""),
        500 if says(&["image input", "load image", "decode image", "process image"]) => (Kind::Image, ""),
        300..=399 | 404 | 405 => (Kind::Fatal, "check --base-url, which usually ends in /v1, and --model"),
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
            (200, "<html>Sign in</html>", Kind::Fatal),
            (200, r#"{"error":{"code":503,"message":"busy"}}"#, Kind::Passing),
        ];
        for (status, body, kind) in cases {
            assert_eq!(from_response("e", status, &HeaderMap::new(), body, true).kind, kind, "{body}");
        }
    }

    #[test]
    fn retry_after_is_read_in_all_its_forms() {
        let wait = |name: &'static str, value: &str| {
            retry_after(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
        };
        assert_eq!(wait("retry-after", "3"), Some(Duration::from_secs(3)));
        assert_eq!(wait("retry-after-ms", "1500"), Some(Duration::from_millis(1500)));
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!(wait("retry-after", &date).is_some_and(|wait| (3000..=3600).contains(&wait.as_secs())));
        assert_eq!(
            [wait("retry-after", "-1"), wait("retry-after", "NaN"), wait("retry-after", "soon")],
            [None; 3]
        );
    }
}
