//! What a hook's exit code and output mean.

use hames_kernel::shorten;
use serde_json::Value;

use super::events::{Event, Occasion, Shape};

/// Of each text that goes to the model or the person.
const MAX_TEXT: usize = 10_000;
const NO_REASON: &str = "(it gave no reason)";
const BLOCKS: i32 = 2;

/// How a handler ended. An address or a tool that answers counts as a command that exits with 0.
#[derive(Debug, Default)]
pub struct Output {
    pub code: i32,
    pub said: String,
    pub errors: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    /// Why the call, the prompt or the end of the turn must not go ahead; or after a call, what is wrong.
    pub block: Option<String>,
    pub ask: Option<String>,
    pub allows: bool,
    pub input: Option<Value>,
    /// For the model.
    pub context: Option<String>,
    /// For the person.
    pub message: Option<String>,
    /// Why the whole turn must end.
    pub stop: Option<String>,
}

fn text<'a>(candidates: impl IntoIterator<Item = &'a Value>) -> Option<String> {
    candidates.into_iter().filter_map(Value::as_str).find_map(clean)
}

fn clean(text: &str) -> Option<String> {
    Some(shorten(text.trim(), MAX_TEXT)).filter(|text| !text.is_empty())
}

/// An error means that the hook is broken.
pub fn read(event: Event, Output { code, said, errors }: &Output) -> Result<Answer, String> {
    let said = said.trim_start_matches('\u{feff}').trim();
    let is_context = matches!(event.occasion, Occasion::SessionStart | Occasion::Prompt);
    // A line that a script prints first must not hide its verdict.
    let start = if said.starts_with('{') { Some(0) } else { said.find("\n{").filter(|_| !is_context) };
    let json = start.map(|start| serde_json::from_str::<Value>(&said[start..]));
    let failed = || format!("it exited with {code}. {}", shorten(errors.trim(), 1_000)).trim_end().to_owned();
    let mut answer = match (*code, json) {
        (BLOCKS, json) => {
            let answer = json.and_then(|json| from_json(event, &json.ok()?).ok()).unwrap_or_default();
            let written = answer.block.clone().filter(|reason| reason != NO_REASON);
            let plain = || clean(said).filter(|_| start != Some(0));
            let block = written.or_else(|| clean(errors)).or_else(plain).or(Some(NO_REASON.into()));
            Answer { block, allows: false, input: None, ..answer }
        }
        (0, Some(Ok(json))) => from_json(event, &json)?,
        (_, Some(Ok(json))) => {
            let answer = from_json(event, &json)?;
            let objects = answer.block.is_some() || answer.ask.is_some() || answer.stop.is_some();
            // One that fails may still object, but lets nothing through.
            let decides =
                matches!(event.occasion, Occasion::BeforeTool | Occasion::Permission | Occasion::Prompt);
            if (decides && !objects) || answer == Answer::default() {
                return Err(failed());
            }
            Answer { allows: false, input: None, ..answer }
        }
        (0, _) if is_context => Answer { context: clean(said), ..Answer::default() },
        (0, Some(Err(error))) if start == Some(0) => {
            return Err(format!("its answer is not valid JSON ({error})"));
        }
        (0, _) => Answer::default(),
        _ => return Err(failed()),
    };
    // It shares the occasion of `stop`, but only watches.
    answer.block.take_if(|_| event.name == "afterAgentResponse");
    Ok(answer)
}

fn from_json(event: Event, json: &Value) -> Result<Answer, String> {
    let specific = &json["hookSpecificOutput"];
    let (request, for_person) = (&specific["decision"], [&json["user_message"], &json["userMessage"]]);
    let reasons = [
        &specific["permissionDecisionReason"],
        &request["message"],
        &json["reason"],
        &json["agent_message"],
        &json["agentMessage"],
    ];
    let reason = || Some(text(reasons.into_iter().chain(for_person)).unwrap_or(NO_REASON.into()));
    let mut answer = Answer {
        input: [&specific["updatedInput"], &request["updatedInput"], &json["updated_input"]]
            .into_iter()
            .find(|input| !input.is_null())
            .cloned(),
        context: text([
            &specific["additionalContext"],
            &json["additionalContext"],
            &json["additional_context"],
        ]),
        message: text([&json["systemMessage"]].into_iter().chain(for_person)),
        block: text([&json["followup_message"]]).filter(|_| event.name == "stop"),
        stop: (json["continue"] == false || request["interrupt"] == true)
            .then(|| text([&json["stopReason"]]).or_else(reason))
            .flatten(),
        ..Answer::default()
    };
    if event.shape != Shape::Claude {
        // For Cursor this refuses one call or prompt, and ends no turn.
        let refusal = answer.stop.take();
        if matches!(event.occasion, Occasion::BeforeTool | Occasion::Prompt) {
            answer.block = refusal;
        }
    }
    // Such a hook may be there to keep something from the model, so its author must know.
    let outputs =
        [&specific["updatedToolOutput"], &specific["updatedMCPToolOutput"], &json["updated_mcp_tool_output"]];
    if outputs.iter().any(|output| !output.is_null()) {
        return Err("it wants to replace the call's result, which hames does not do".into());
    }
    let decisions =
        [&specific["permissionDecision"], &request["behavior"], &json["decision"], &json["permission"]];
    for decision in decisions.into_iter().filter(|decision| !decision.is_null()) {
        match decision.as_str().map(str::to_lowercase).as_deref() {
            // Cursor's hooks say so whenever they have no objection.
            Some("allow" | "approve") => answer.allows = event.shape == Shape::Claude,
            Some("ask" | "defer") => answer.ask = reason(),
            Some("deny" | "block") => answer.block = reason(),
            _ => return Err(format!("its decision {decision} is none of allow, ask, deny and block")),
        }
    }
    Ok(answer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_answering_is_understood() {
        let blocked = |reason: &str| Ok(Answer { block: Some(reason.into()), ..Answer::default() });
        let both =
            r#"{"decision": "block", "reason": "no", "hookSpecificOutput": {"permissionDecision": "allow"}}"#;
        for (event, code, said, expected) in [
            ("PreToolUse", 0, "checked", Ok(Answer::default())),
            ("PreToolUse", 2, r#"{"decision": "approve"}"#, blocked("why")),
            ("PreToolUse", 0, "\u{feff}{\"decision\": \"Block\"}\r\n", blocked(NO_REASON)),
            ("PreToolUse", 0, "hello\n{\"decision\": \"block\", \"reason\": \"no\"}", blocked("no")),
            (
                "PreToolUse",
                0,
                both,
                Ok(Answer { allows: true, block: Some("no".into()), ..Answer::default() }),
            ),
            ("PreToolUse", 0, r#"{"decision": "denny"}"#, Err(())),
            ("PreToolUse", 0, r#"{"decision": "#, Err(())),
            ("PreToolUse", 1, "", Err(())),
            ("PreToolUse", 1, r#"{"decision": "approve"}"#, Err(())),
            ("PreToolUse", 1, r#"{"decision": "block", "reason": "no"}"#, blocked("no")),
            ("PreToolUse", 2, r#"{"decision": "block", "reason": "no"}"#, blocked("no")),
            ("PreToolUse", 2, r#"{"decision": "block"}"#, blocked("why")),
            ("PostToolUse", 1, "{}", Err(())),
            ("PostToolUse", 0, r#"{"hookSpecificOutput": {"updatedToolOutput": ""}}"#, Err(())),
            ("beforeShellExecution", 0, r#"{"continue": false, "agent_message": "no"}"#, blocked("no")),
            ("afterAgentResponse", 2, "", Ok(Answer::default())),
            ("preToolUse", 0, r#"{"permission": "allow"}"#, Ok(Answer::default())),
            ("stop", 0, r#"{"followup_message": "more"}"#, blocked("more")),
            ("SessionStart", 0, "{a} b", Ok(Answer { context: Some("{a} b".into()), ..Answer::default() })),
        ] {
            let output = Output { code, said: said.into(), errors: "why\n".into() };
            assert_eq!(read(Event::named(event).unwrap(), &output).map_err(drop), expected, "{said}");
        }
    }
}
