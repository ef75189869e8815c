//! A goal keeps a session at work until a command succeeds. It is in the log, so it outlasts turns, compactions and restarts.

use async_trait::async_trait;
use hames_kernel::parts::{Context, ContextRequest, Moment};
use hames_kernel::{Turn, shorten};
use hames_protocol::{CallStatus, Content, Fragment, Hash, Item};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const KEY: &str = "goal";
/// The turn whose options were taken up last.
const TAKEN: &str = "goal:turn";
/// So many checks in a row without progress end the turn.
const MAX_STALLS: u32 = 3;
const MAX_SEEN: usize = 500;
const MAX_TASK: usize = 2_000;
/// Seconds. The turn's time cap comes first.
const CHECK_TIME: u64 = 86_400;

/// Holds a session to its goal, if it has one.
pub struct Goal;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Kept {
    check: String,
    task: String,
    stalls: u32,
    /// The starts of the hashes of the outputs and the calls so far.
    seen: Vec<String>,
}

impl Kept {
    fn read(value: Option<Value>) -> Option<Self> {
        serde_json::from_value(value?).ok()
    }

    fn fragment(&self) -> Fragment {
        Fragment::new(
            KEY,
            format!(
                "Your goal is reached when `{}` succeeds. It is checked whenever you stop.\n{}",
                self.check, self.task
            )
            .trim_end(),
        )
    }

    /// Says whether any of these is new.
    fn note(&mut self, texts: impl Iterator<Item = String>) -> bool {
        let before = self.seen.len();
        for mark in texts.map(|text| Hash::of(text).to_string()[..12].to_owned()) {
            self.seen.extend(Some(mark).filter(|mark| !self.seen.contains(mark)));
        }
        let has_grown = self.seen.len() > before;
        self.seen.drain(..self.seen.len().saturating_sub(MAX_SEEN));
        has_grown
    }
}

/// Without numbers such as times and addresses, which differ in each run. A count of failures stays.
fn steady(output: &str) -> String {
    let drifts = |word: &&str| {
        word.contains(|c: char| c.is_ascii_digit())
            && !word.trim_matches([',', ';']).bytes().all(|byte| byte.is_ascii_digit())
    };
    Vec::from_iter(output.split_whitespace().filter(|word| !drifts(word))).join(" ")
}

/// The calls since the agent last stopped that may have changed something.
fn attempts(turn: &Turn) -> Vec<String> {
    let history = turn.history();
    let steps = history
        .iter()
        .rev()
        .filter_map(|item| if let Item::Step { reply, .. } = &**item { Some(&reply.calls) } else { None });
    let calls = steps.skip_while(|calls| calls.is_empty()).take_while(|calls| !calls.is_empty()).flatten();
    calls
        .filter(|call| !matches!(&*call.name, "read" | "grep" | "glob" | "todo"))
        .map(|call| format!("{} {}", call.name, call.arguments))
        .collect()
}

#[async_trait]
impl Context for Goal {
    async fn at(&self, moment: Moment, turn: &Turn) {
        let state = turn.state();
        if let Some(check) = state
            .options
            .goal
            .filter(|_| moment == Moment::Start && turn.value(TAKEN) != Some(json!(state.number)))
        {
            let kept = Some(Kept { check, ..Kept::default() }).filter(|kept| !kept.check.trim().is_empty());
            // If the log fails, so does the next append, which reports it.
            let _ = turn.set_value(KEY, json!(kept)).await;
            let _ = turn.set_value(TAKEN, json!(state.number)).await;
        }
    }

    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        Ok(Vec::from_iter(Kept::read(request.values.get(KEY).cloned()).map(|kept| kept.fragment())))
    }

    async fn with_input(&self, input: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        if let Some(mut kept) = Kept::read(turn.value(KEY)) {
            if kept.task.is_empty() {
                kept.task = shorten(&Content::join(input), MAX_TASK);
            }
            let _ = turn.set_value(KEY, json!(Kept { stalls: 0, ..kept })).await;
        }
        Ok(Vec::new())
    }

    async fn objection(&self, _: &str, turn: &Turn) -> Option<String> {
        let mut kept = Kept::read(turn.value(KEY))?;
        let result = turn.call("shell", json!({"command": kept.check, "workdir": turn.env().folder().unwrap_or(turn.folder()), "timeout": CHECK_TIME})).await.ok()?;
        let (output, check) = (Content::join(&result.content), kept.check.clone());
        if result.status == CallStatus::Ok {
            turn.set_value(KEY, Value::Null).await.ok()?;
            return None;
        }
        kept.stalls =
            if kept.note(attempts(turn).into_iter().chain([steady(&output)])) { 0 } else { kept.stalls + 1 };
        turn.set_value(KEY, json!(kept)).await.ok()?;
        if result.status == CallStatus::Denied {
            turn.stop(&format!("stopped, as the goal's check `{check}` cannot run: {output}"));
        } else if kept.stalls >= MAX_STALLS {
            turn.stop(&format!("stopped, as `{check}` has failed in the same way {MAX_STALLS} times with nothing new tried; --continue with a hint goes on"));
        }
        Some(format!(
            "The goal is not reached, as `{check}` fails. Go on, and try something else than before.\n{output}"
        ))
    }
}
