//! Events as lines that a person can read.

use std::collections::{HashMap, HashSet};

use hames_protocol::*;
use serde_json::Value;

use crate::cli::sessions::upkeep::summary_in;

const SHORT_LINES: usize = 4;
const SHORT_WIDTH: usize = 160;

/// Turns a session's events into text, one at a time.
#[derive(Default)]
pub struct Transcript {
    /// Inputs, answers and whole results are shown. Otherwise it is progress, with the answer left for stdout.
    whole: bool,
    /// How each open call reads.
    calls: HashMap<CallId, String>,
    agents: std::collections::HashMap<SessionId, AgentState>,
    asides: HashSet<u64>,
    last_shown: Option<CallId>,
    /// A reply without calls, which may prove not to be the answer.
    held: Option<String>,
}

impl Transcript {
    pub fn whole() -> Self {
        Self { whole: true, ..Self::default() }
    }

    /// Notes calls whose results are still to come.
    pub fn expect(&mut self, calls: &[Call]) {
        self.calls.extend(calls.iter().map(|call| (call.id, describe(call))));
    }

    /// How an open call reads, if its start was seen.
    pub fn describe(&self, call: CallId) -> Option<&str> {
        self.calls.get(&call).map(String::as_str)
    }

    pub fn lines(&mut self, payload: &Payload) -> Vec<String> {
        let mut lines = Vec::new();
        match payload {
            Payload::Input(input) if self.whole => {
                lines.push(format!("\n> {}\n", Content::join(&input.content).replace('\n', "\n> ")))
            }
            Payload::Input(Input { content, kind: InputKind::Steer, .. }) => {
                let news = content.iter().filter_map(|piece| {
                    if let Content::Fragment(news) = piece { news.text.lines().next() } else { None }
                });
                lines.extend(news.map(|news| format!("[{news}]")));
            }
            Payload::ContextAdded(ContextAdded { fragment, wakes: true, .. }) => {
                lines.extend(self.held.take());
                lines.push(format!(
                    "[{}] {}",
                    fragment.name,
                    fragment.text.lines().next().unwrap_or_default()
                ));
            }
            Payload::RequestFinished(RequestFinished { request, reply, .. })
                if !self.asides.contains(request) =>
            {
                lines.extend(self.held.take());
                let text = Some(reply.text.trim().to_owned()).filter(|text| !text.is_empty());
                if self.whole || !reply.calls.is_empty() {
                    lines.extend(text)
                } else {
                    self.held = text
                }
                self.expect(&reply.calls);
            }
            Payload::RequestFailed(RequestFailed { error, retry_in_ms: Some(wait), .. }) => {
                lines.push(if *wait == 0 {
                    format!("! {error}")
                } else {
                    format!("! {error}; trying again in {:.1} s", *wait as f64 / 1e3)
                });
            }
            Payload::HistoryRepaired(HistoryRepaired { images, .. }) => lines.push(match images.len() {
                0 => "! earlier reasoning is left out from now on".into(),
                count => format!("! {count} image(s) are left out from now on"),
            }),
            Payload::HistoryCompacted(compacted) => {
                lines.push(format!("[compacted, as {}]", compacted.cause));
                lines.extend(
                    summary_in(compacted)
                        .filter(|_| self.whole)
                        .iter()
                        .flat_map(|summary| self.excerpt(summary)),
                );
            }
            Payload::AgentUpdated(agent)
                if self.agents.insert(agent.session.clone(), agent.state) != Some(agent.state) =>
            {
                let about = if agent.detail.is_empty() { &agent.task } else { &agent.detail };
                lines.push(clip(&format!(
                    "[agent {}: {}] {}",
                    agent.name,
                    agent.state.name(),
                    about.replace('\n', " ")
                )));
            }
            Payload::NoticeRaised(notice) => lines.push(format!("! {}", notice.text)),
            Payload::RequestStarted(RequestStarted { request, aside: Some(aside), .. }) => {
                self.asides.insert(*request);
                lines.extend((aside.role != "memory").then(|| format!("[asking for a {}]", aside.role)));
            }
            Payload::CallMade(made) => self.expect(std::slice::from_ref(&made.call)),
            Payload::ApprovalRequested(asked) => lines.extend(
                self.heading(asked.call)
                    .into_iter()
                    .chain([format!("  waits for approval: {}", asked.reason)]),
            ),
            Payload::ToolStarted(started) => lines.extend(self.heading(started.call)),
            Payload::ToolFinished(ToolFinished { call, result, .. }) => {
                lines.extend(self.heading(*call));
                self.calls.remove(call);
                lines.extend(self.excerpt(&Content::join(&result.content)));
            }
            Payload::TurnEnded(ended) if ended.outcome != Outcome::Done => {
                lines.extend(self.held.take());
                lines.extend(ended.error.as_ref().filter(|_| self.whole).map(|error| format!("! {error}")));
            }
            _ => {}
        }
        lines
    }

    /// The call's own line, unless it is the one that was shown last.
    fn heading(&mut self, call: CallId) -> Option<String> {
        let repeated = self.last_shown.replace(call) == Some(call);
        (!repeated).then(|| format!("• {}", self.describe(call).unwrap_or_default()))
    }

    fn excerpt(&self, text: &str) -> Vec<String> {
        let lines: Vec<_> = text.lines().collect();
        if self.whole {
            return lines.iter().map(|line| format!("  {line}")).collect();
        }
        let mut shown: Vec<_> = lines.iter().map(|line| format!("  {}", clip(line))).collect();
        if shown.len() > SHORT_LINES + 1 {
            shown.splice(
                SHORT_LINES / 2..lines.len() - SHORT_LINES / 2,
                [format!("  … {} more lines", lines.len() - SHORT_LINES)],
            );
        }
        shown
    }
}

fn clip(line: &str) -> String {
    line.char_indices().nth(SHORT_WIDTH).map_or_else(|| line.into(), |(at, _)| format!("{}…", &line[..at]))
}

/// A call on one line: its tool and the argument that says most.
fn describe(call: &Call) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    if let Some(tasks) = arguments["tasks"].as_array().filter(|_| call.name == "tasks") {
        return clip(&format!(
            "tasks {}",
            Vec::from_iter(tasks.iter().filter_map(|task| task["id"].as_str())).join(", ")
        ));
    }
    let main = ["command", "pattern", "path", "query"].into_iter().find_map(|key| arguments[key].as_str());
    clip(&format!("{} {}", call.name, main.unwrap_or(&call.arguments).trim().replace('\n', " ⏎ ")))
}
