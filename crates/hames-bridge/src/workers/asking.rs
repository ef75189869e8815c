//! A worker's request for permission, as a call for the gate.

use std::path::PathBuf;

use hames_kernel::{CallContext, nested};
use hames_protocol::Effects;
use serde_json::{Value, json};

/// A shell's script, whether it comes as text or as the words that start it.
fn command(input: &Value) -> Option<String> {
    let named = [&input["command"], &input["cmd"]].into_iter().find(|named| !named.is_null())?;
    let words = || named.as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>();
    named.as_str().map(String::from).or_else(|| shlex::try_join(words()?).ok())
}

async fn paths(wanted: &Value, call: &CallContext) -> Option<Vec<PathBuf>> {
    let listed = Vec::from_iter(
        ["locations", "content"]
            .into_iter()
            .filter_map(|key| wanted[key].as_array())
            .flatten()
            .map(|one| &one["path"]),
    );
    let named = ["path", "file_path", "filePath", "filepath"].map(|key| &wanted["rawInput"][key]);
    let mut all = Vec::new();
    for path in Vec::from_iter(listed.into_iter().chain(named).filter_map(Value::as_str)) {
        let real = call.env().resolve(&call.folder().join(path)).await.ok()?.path;
        all.extend(Some(real).filter(|real| !all.contains(real)));
    }
    Some(all).filter(|all| !all.is_empty())
}

/// The call of ours that does the same, if the request says enough.
async fn as_call(wanted: &Value, call: &CallContext) -> Option<(&'static str, Value, Effects)> {
    let (input, none) = (&wanted["rawInput"], Effects::default());
    Some(match wanted["kind"].as_str()? {
        "execute" => command(input)
            .map(|command| ("shell", json!({"command": command}), Effects { runs: vec![command], ..none }))?,
        "edit" | "delete" | "move" => paths(wanted, call)
            .await
            .map(|writes| ("edit", json!({"path": writes[0]}), Effects { writes, ..none }))?,
        "read" | "search" => paths(wanted, call)
            .await
            .map(|reads| ("read", json!({"path": reads[0]}), Effects { reads, ..none }))?,
        "fetch" => {
            let host = reqwest::Url::parse(input["url"].as_str()?).ok()?.host_str()?.to_owned();
            ("web_fetch", json!({"url": input["url"]}), Effects { network: vec![host], ..none })
        }
        _ => return None,
    })
}

/// Only ever for once, so that the next such request is judged too. Also returns the reason for a denial.
pub async fn outcome(wanted: &Value, options: &Value, call: &CallContext) -> (Value, Option<String>) {
    let unknown = || {
        (
            "worker_request",
            json!({"title": wanted["title"], "kind": wanted["kind"], "input": wanted["rawInput"]}),
            Effects { external: true, ..Effects::default() },
        )
    };
    let (tool, arguments, effects) = as_call(wanted, call).await.unwrap_or_else(unknown);
    let denial = nested::permit(call, tool, arguments, effects).await.err();
    let kinds: &[_] = if denial.is_none() { &["allow_once"] } else { &["reject_once", "reject_always"] };
    let option =
        kinds.iter().find_map(|kind| options.as_array()?.iter().find(|option| option["kind"] == *kind));
    let selected = option
        .filter(|_| !call.is_cancelled())
        .map(|option| json!({"outcome": "selected", "optionId": option["optionId"]}));
    (selected.unwrap_or(json!({"outcome": "cancelled"})), denial)
}
