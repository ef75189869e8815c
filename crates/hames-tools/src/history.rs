use std::collections::{HashSet, VecDeque};

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_protocol::{Content, Effects, Payload};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Output, said};

const MAX_HITS: usize = 8;

/// Searches the session's own log.
pub struct History;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    query: String,
    /// Only events before this one, to get older hits
    before: Option<u64>,
}

#[async_trait]
impl TypedTool for History {
    type Args = Args;
    const NAME: &'static str = "history";
    const DESCRIPTION: &'static str = include_str!("descriptions/history.md");

    async fn effects(&self, _: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(Effects { replayable: true, ..Effects::default() })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let query = args.query.to_ascii_lowercase();
        let words: Vec<_> = query.split_whitespace().collect();
        let width = call.output_limit() / MAX_HITS / 2;
        let (mut hits, mut total, mut after, mut searches) = (VecDeque::new(), 0, 0, HashSet::new());
        while !call.is_cancelled() {
            let mut events = call.events(after).await?;
            events.retain(|event| args.before.is_none_or(|before| event.seq < before));
            let Some(last) = events.last() else { break };
            after = last.seq;
            for event in events {
                let Some((who, text)) =
                    event.payload().ok().flatten().and_then(|payload| text_of(payload, &mut searches))
                else {
                    continue;
                };
                let lower = text.to_ascii_lowercase();
                if let Some(at) = words.iter().map(|word| lower.find(word)).min().flatten() {
                    let start = text.floor_char_boundary(
                        lower.find(query.trim()).unwrap_or(at).saturating_sub(width / 4),
                    );
                    hits.push_back(format!(
                        "[event {}, {who}]\n{}",
                        event.seq,
                        &text[start..text.ceil_char_boundary(start + width)]
                    ));
                    hits.drain(..hits.len().saturating_sub(MAX_HITS));
                    total += 1;
                }
            }
            // A long log must not keep other sessions waiting.
            tokio::task::yield_now().await;
        }
        match total {
            0 => said("Nothing in the log holds all of those words. Try fewer."),
            _ => said(format!(
                "The latest {} of {total} hits:\n\n{}",
                hits.len(),
                Vec::from(hits).join("\n\n")
            )),
        }
    }
}

/// What an event said, and who said it. Searches are left out, or each would find itself and the last.
fn text_of(payload: Payload, searches: &mut HashSet<u64>) -> Option<(&'static str, String)> {
    match payload {
        Payload::Input(input) => Some(("user", Content::join(&input.content))),
        Payload::RequestFinished(finished) => {
            let calls = finished
                .reply
                .calls
                .iter()
                .filter(|call| call.name != History::NAME && !call.arguments.contains("\"history\""));
            Some((
                "assistant",
                calls.fold(finished.reply.text.clone(), |text, call| {
                    format!("{text}\n{} {}", call.name, call.arguments)
                }),
            ))
        }
        Payload::ToolStarted(started) if started.tool == History::NAME => {
            searches.insert(started.call).then_some(None)?
        }
        Payload::ToolFinished(finished) if !searches.contains(&finished.call) => {
            Some(("result", Content::join(&finished.result.content)))
        }
        _ => None,
    }
}
