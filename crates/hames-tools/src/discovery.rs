//! `tool_search` and `tool_call`, which reach deferred tools on any provider without changing the
//! list of tools that a request begins with.

use std::cmp::Reverse;

use async_trait::async_trait;
use hames_kernel::parts::{Tool, ToolError, TypedTool, Wanted};
use hames_kernel::{CallContext, Exposure};
use hames_protocol::{Effects, ToolSpec};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Output, said};

const MAX_RESULTS: usize = 5;
const MAX_NAMES: usize = 50;

/// Describes the deferred tools that match a query.
pub struct ToolSearch;

/// Stands for a call of another tool.
pub struct ToolCall;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    query: String,
}

#[async_trait]
impl TypedTool for ToolSearch {
    type Args = Args;
    const NAME: &'static str = "tool_search";
    const DESCRIPTION: &'static str = include_str!("descriptions/tool_search.md");

    async fn effects(&self, _: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(Effects { replayable: true, ..Effects::default() })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let is_known = call.tools().all().iter().any(|tool| tool.spec.name == args.query.trim());
        let missing = tokio::select! {
            biased;
            // No tool that is on its way could match better.
            () = async {}, if is_known => String::new(),
            waited = call.tools().wait(Wanted::All) => waited.err().map(|why| format!("\n{why}")).unwrap_or_default(),
            () = call.cancelled() => String::new(),
        };
        // A source's tool may have come too late to be listed.
        let (all, listed) = (call.tools().all(), Vec::from_iter(call.tools().specs(Exposure::Direct)));
        let shown = all.iter().filter(|tool| tool.exposure != Exposure::CodeOnly).map(|tool| &tool.spec);
        let deferred: Vec<_> = shown.filter(|spec| listed.iter().all(|own| own.name != spec.name)).collect();
        let describe = |spec: &ToolSpec| {
            format!("## {}\n{}\nArguments: {}\n\n", spec.name, spec.description, spec.parameters)
        };
        let found: String = ranked(&deferred, &args.query).into_iter().map(describe).collect();
        if found.is_empty() {
            let names: Vec<_> = deferred.iter().take(MAX_NAMES).map(|spec| spec.name.as_str()).collect();
            return said(format!(
                "No further tool matches; they are: {}. To look for files or text, use the tools you already have.{missing}",
                names.join(", ")
            ));
        }
        said(found + "Call one with tool_call, giving its name and arguments." + &missing)
    }
}

/// Tools that hold any word of the query. A word counts more in a name, and less the more tools have it.
fn ranked<'a>(specs: &[&'a ToolSpec], query: &str) -> Vec<&'a ToolSpec> {
    let query = query.to_lowercase();
    let texts: Vec<_> =
        specs.iter().map(|spec| (spec.name.to_lowercase(), spec.description.to_lowercase())).collect();
    let mut scores: Vec<_> =
        texts.iter().map(|(name, _)| if *name == query.trim() { usize::MAX / 2 } else { 0 }).collect();
    for word in query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 1) {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let weights: Vec<_> = texts
            .iter()
            .map(|(name, about)| 3 * usize::from(name.contains(stem)) + usize::from(about.contains(stem)))
            .collect();
        let holders = weights.iter().filter(|weight| **weight > 0).count().max(1);
        scores
            .iter_mut()
            .zip(weights)
            .for_each(|(score, weight)| *score += weight * specs.len() * 10 / holders);
    }
    let mut scored: Vec<_> = scores.into_iter().zip(specs).filter(|(score, _)| *score > 0).collect();
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.into_iter().take(MAX_RESULTS).map(|(_, spec)| *spec).collect()
}

#[async_trait]
impl Tool for ToolCall {
    fn spec(&self) -> ToolSpec {
        let properties = json!({"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": true}});
        ToolSpec::new(
            "tool_call".into(),
            include_str!("descriptions/tool_call.md").trim_end().into(),
            json!({"type": "object", "properties": properties, "required": ["name", "arguments"]}),
        )
    }

    fn forward(&self, arguments: &Value) -> Result<Option<(String, Value)>, ToolError> {
        let inner = match &arguments["arguments"] {
            Value::Null => Some(Map::new()),
            Value::String(text) => serde_json::from_str(text).ok(),
            other => other.as_object().cloned(),
        };
        let (name, inner) = arguments["name"].as_str().zip(inner).ok_or_else(usage)?;
        Ok(Some((name.into(), inner.into())))
    }

    async fn effects(&self, _: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        Err(usage())
    }

    async fn run(&self, _: &Value, _: &CallContext) -> Output {
        Err(usage())
    }
}

fn usage() -> ToolError {
    ToolError::new(
        r#"Wrong arguments. Call tool_call again with {"name": <the tool's name>, "arguments": <an object>}."#,
    )
}
