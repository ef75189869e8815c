//! Whether the model may stop: its answer is whole, its list is done, and the person's checks pass.

use hames_kernel::parts::{ModelError, ModelErrorKind};
use hames_kernel::{Halt, Turn, TurnState};
use hames_protocol::{Content, Stop};
use serde_json::json;

use crate::AnswerSchema;

pub const ANSWER_FORMAT: &str = "answer format";

/// How chat templates spell a call. In a reply's text, the server has failed to parse one.
const CALL_MARKS: &[&str] = &["<tool_call>", "<function=", "<function_calls>", "[TOOL_CALLS]", "<|tool_call"];

/// Why an answer is not accepted.
pub struct Objection {
    pub kind: &'static str,
    /// For the model.
    pub note: String,
    /// For the person, once the model has had its chances.
    pub failure: Option<Halt>,
}

/// The answer, or what to tell the model instead.
pub async fn review(turn: &Turn, schema: Option<&AnswerSchema>) -> Result<Result<String, Objection>, Halt> {
    let TurnState { answer, stop, number, .. } = turn.state();
    let object = |kind, note: &str, failure| Ok(Err(Objection { kind, note: note.into(), failure }));
    let provider = |message: &str| Halt::Model(ModelError::new(ModelErrorKind::Fatal, message));
    if stop == Stop::Refusal {
        return Err(provider(format!("the provider refused to answer. {}", answer.trim()).trim_end()));
    }
    if stop == Stop::Length {
        let failure = provider(
            "the model keeps running into its output limit; raise parts.model.max_output or the server's window",
        );
        return object(
            "cut reply",
            "Your reply was cut off by the output limit. Go on from exactly where it stopped, briefly.",
            Some(failure),
        );
    }
    if answer.trim().is_empty() {
        let failure = provider(
            "the model keeps sending empty replies; try again with --continue, or use another model",
        );
        return object(
            "empty reply",
            "Your reply was empty. Go on with the task, or give your final answer.",
            Some(failure),
        );
    }
    if prints_a_call(&answer) {
        let failure = provider(
            "the model prints its calls as text; serve it with a chat template that has tools, or set parts.model.text_calls = true",
        );
        return object(
            "call as text",
            "You wrote a tool call as text, so it did not run. Make it a real tool call, or put an example in a code fence.",
            Some(failure),
        );
    }
    // Once in a turn, and once for a list: the model may have good reason to leave an item open.
    let (open, nudged) =
        (todos(turn, |status| status != "done"), turn.value("driver:todos").unwrap_or_default());
    if !open.is_empty() && nudged["turn"] != number && nudged["open"] != open {
        turn.set_value("driver:todos", json!({"turn": number, "open": open})).await?;
        return object(
            "open todos",
            &format!("Your todo list is not done. Finish these items, or say why they stay open:\n{open}"),
            None,
        );
    }
    let answer = match schema.map_or_else(|| Ok(answer.trim().into()), |schema| schema.check(&answer)) {
        Ok(answer) => answer,
        Err(problem) => {
            let note = format!(
                "Your answer does not fit the schema: {problem}. Reply with the corrected JSON alone."
            );
            return object(
                ANSWER_FORMAT,
                &note,
                Some(Halt::Failed(format!("the answer does not fit the output schema: {problem}"))),
            );
        }
    };
    let Some((command, result)) = turn.verify().await? else { return Ok(Ok(answer)) };
    let output = Content::join(&result.content);
    let note = format!(
        "The task is not done: the check `{command}` fails. Fix the cause, without weakening the check.\n{output}"
    );
    object("check", &note, Some(Halt::Failed(format!("the check `{command}` does not pass"))))
}

/// Whether a call's mark stands outside of all code fences and code spans.
fn prints_a_call(text: &str) -> bool {
    let mut prose = text.split("```").step_by(2).flat_map(|outside| outside.split('`').step_by(2));
    prose.any(|prose| CALL_MARKS.iter().any(|mark| prose.contains(mark)))
}

/// The items of the todo list whose status passes `wanted`, one to a line.
pub fn todos(turn: &Turn, wanted: impl Fn(&str) -> bool) -> String {
    let list = turn.value("todos").unwrap_or_default();
    let items = list
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| item["status"].as_str().zip(item["text"].as_str()));
    items
        .filter(|(status, _)| wanted(status))
        .map(|(status, text)| format!("- [{status}] {text}\n"))
        .collect()
}

/// Counts one more event of this kind in this turn. The count is in the log, so a crash does not reset it.
pub async fn count(turn: &Turn, kind: &str) -> Result<u64, Halt> {
    let (key, number) = (format!("driver:count:{kind}"), turn.state().number);
    let earlier =
        turn.value(&key).filter(|kept| kept["turn"] == number).and_then(|kept| kept["count"].as_u64());
    let count = earlier.unwrap_or(0) + 1;
    turn.set_value(&key, json!({"turn": number, "count": count})).await?;
    Ok(count)
}
