//! Reads the parameters of app-server's methods.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_protocol::foreign::{field, invalid, optional};
use hames_protocol::methods::InputContent;
use hames_protocol::{RpcError, SessionId};
use serde_json::{Map, Value, json};

use crate::Choices;

const MAX_IMAGE_BYTES: u64 = 64 << 20;

/// Parameters that stand for keys of Codex's configuration.
const KEYS: &[(&str, &str)] = &[
    ("approvalPolicy", "approval_policy"),
    ("approvalsReviewer", "approvals_reviewer"),
    ("baseInstructions", "instructions"),
    ("developerInstructions", "developer_instructions"),
    ("effort", "model_reasoning_effort"),
    ("model", "model"),
    ("modelProvider", "model_provider"),
    ("personality", "personality"),
    ("sandbox", "sandbox_mode"),
    ("serviceTier", "service_tier"),
    ("serviceTierForTurn", "service_tier"),
    ("summary", "model_reasoning_summary"),
];

/// These only label a request for Codex's analytics.
const LABELS: &[&str] = &["serviceName", "sessionStartSource", "threadSource", "turnTrigger"];

/// Refuses a parameter that is not `known` and asks for something.
pub fn only(params: &Value, known: &[&str]) -> Result<(), RpcError> {
    let asks = |value: &Value| ![json!(null), json!(false), json!([])].contains(value);
    let mut all = params.as_object().into_iter().flatten();
    all.find(|(name, value)| !known.contains(&name.as_str()) && asks(value)).map_or(Ok(()), |(name, _)| {
        Err(invalid(format!("hames cannot honour the parameter `{name}`; leave it out")))
    })
}

/// `choices` with the settings among `params`, which may also hold the method's `own`.
pub fn choose(choices: &Choices, params: &Value, own: &[&str]) -> Result<Choices, RpcError> {
    let names =
        KEYS.iter().map(|(name, _)| name).chain(LABELS).chain(own).chain(&["config", "cwd", "sandboxPolicy"]);
    only(params, &Vec::from_iter(names.copied()))?;
    let mut choices = choices.clone();
    for (key, value) in optional::<Map<String, Value>>(params, "config")?.unwrap_or_default() {
        choices.set(&key, &value)?;
    }
    for (name, key) in KEYS.iter().filter(|(name, _)| !params[name].is_null()) {
        choices.set(key, &params[name])?;
    }
    choices.folder = optional(params, "cwd")?.or(choices.folder);
    if let Some(policy) = optional::<Value>(params, "sandboxPolicy")? {
        let (mode, known) = match &*field::<String>(&policy, "type")? {
            "readOnly" => ("read-only", &["type"][..]),
            "dangerFullAccess" => ("danger-full-access", &["type"][..]),
            "workspaceWrite" => (
                "workspace-write",
                &["type", "networkAccess", "writableRoots", "excludeSlashTmp", "excludeTmpdirEnvVar"][..],
            ),
            other => {
                return Err(invalid(format!(
                    "hames cannot honour the sandbox {other}; use readOnly, workspaceWrite or dangerFullAccess"
                )));
            }
        };
        only(&policy, known)?;
        choices.set("sandbox_mode", &mode.into())?;
        choices.network = Some(optional(&policy, "networkAccess")?.unwrap_or(false));
        choices.roots = optional(&policy, "writableRoots")?.unwrap_or_default();
    }
    Ok(choices)
}

pub fn input(params: &Value, folder: &Path) -> Result<Vec<InputContent>, RpcError> {
    let piece = |piece: &Value| match &*field::<String>(piece, "type")? {
        "text" => Ok(InputContent::Text { text: field(piece, "text")? }),
        "localImage" => image_file(&folder.join(field::<String>(piece, "path")?)),
        "image" => piece["url"]
            .as_str()
            .and_then(|url| url.strip_prefix("data:")?.split_once(";base64,"))
            .map(|(_, base64)| InputContent::Image { name: "image".into(), base64: base64.into() })
            .ok_or_else(|| invalid("hames fetches no pictures; send a base64 `data:` URL or a `localImage`")),
        other => Err(invalid(format!("hames takes text, image and localImage, but no {other:?} input"))),
    };
    let content = field::<Vec<Value>>(params, "input")?.iter().map(piece).collect::<Result<Vec<_>, _>>()?;
    if content.is_empty() {
        Err(invalid("the input is empty; say what the agent should do"))
    } else {
        Ok(content)
    }
}

/// A picture from a file.
pub fn image_file(path: &Path) -> Result<InputContent, RpcError> {
    let (mut bytes, cannot) =
        (Vec::new(), |why: String| invalid(format!("cannot attach {}: {why}", path.display())));
    // Opening a pipe would hold up every thread.
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_IMAGE_BYTES) {
        return Err(cannot(format!("there is no such file of at most {} MB", MAX_IMAGE_BYTES >> 20)));
    }
    File::open(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(|error| cannot(error.to_string()))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(InputContent::Image { name, base64: BASE64_STANDARD.encode(bytes) })
}

/// Clients tell turns apart by their ids alone, across threads.
pub fn turn_id(session: &SessionId, turn: u64) -> String {
    format!("{session}-{turn}")
}

/// Where a page begins, and its length.
pub fn page(params: &Value) -> Result<(u32, u32), RpcError> {
    let offset = optional::<String>(params, "cursor")?.map_or(Ok(0), |cursor| cursor.parse());
    let offset = offset.map_err(|_| invalid("`cursor` is not a `nextCursor` of an earlier page"))?;
    Ok((offset, optional(params, "limit")?.unwrap_or(100).clamp(1, 1_000)))
}
