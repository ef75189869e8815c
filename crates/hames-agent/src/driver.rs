//! The default loop: run calls, take input, sample, and before stopping check that the work is done.

use async_trait::async_trait;
use hames_kernel::parts::{Driver, ModelError, ModelErrorKind};
use hames_kernel::{Halt, Turn, TurnState};
use hames_protocol::{CallStatus, Content, RequestSettings, Stop};
use serde::Deserialize;

use crate::AnswerSchema;

/// The default loop. Its fields are the settings of its row.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultDriver {
    /// How often in one turn the model is sent back to mend each kind of unfit answer.
    second_chances: u64,
}

impl Default for DefaultDriver {
    fn default() -> Self {
        Self { second_chances: 2 }
    }
}

/// Why an answer is not accepted.
struct Objection {
    kind: &'static str,
    /// For the model.
    note: String,
    /// For the person, once the model has had its chances.
    failure: Halt,
}

#[async_trait]
impl Driver for DefaultDriver {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        let schema =
            turn.state().options.output_schema.map(AnswerSchema::new).transpose().map_err(Halt::Failed)?;
        let mut settings = RequestSettings::default();
        loop {
            turn.run_calls().await?;
            turn.take_steers().await?;
            if let Some(schema) = &schema
                && turn.state().steps == 0
            {
                turn.add_note("answer format", &schema.instruction()).await?;
            }
            if turn.reply_owed() {
                let constrained = settings.output_schema.is_some();
                match turn.sample(std::mem::take(&mut settings)).await {
                    // Not every provider can hold a reply to a schema, and the note has asked for it anyway.
                    Err(Halt::Model(error)) if constrained && error.kind == ModelErrorKind::Rejected => {}
                    other => drop(other?),
                }
                continue;
            }
            if turn.take_follow_up().await? {
                continue;
            }
            let objection = match review(turn, schema.as_ref()).await? {
                Ok(answer) => return Ok(answer),
                Err(objection) => objection,
            };
            if count(turn, objection.kind).await? > self.second_chances {
                return Err(objection.failure);
            }
            // Only now: a schema on every request would keep many models from calling tools at all.
            if objection.kind == "answer format" {
                settings.output_schema = turn.state().options.output_schema;
            }
            turn.add_note(objection.kind, &objection.note).await?;
        }
    }
}

/// The answer, if it is whole, fits the schema and passes the check.
async fn review(turn: &Turn, schema: Option<&AnswerSchema>) -> Result<Result<String, Objection>, Halt> {
    let TurnState { answer, stop, options, .. } = turn.state();
    let object = |kind, note: String, failure| Ok(Err(Objection { kind, note, failure }));
    let provider = |message: &str| Halt::Model(ModelError::new(ModelErrorKind::Fatal, message));
    match stop {
        Stop::Refusal => {
            return Err(provider(format!("the provider refused to answer. {}", answer.trim()).trim_end()));
        }
        Stop::Length => {
            let failure = provider(
                "the model keeps running into its output limit; raise parts.model.body.max_tokens or the server's window",
            );
            return object(
                "cut reply",
                "Your reply was cut off by the output limit. Go on from exactly where it stopped, briefly."
                    .into(),
                failure,
            );
        }
        Stop::End if answer.trim().is_empty() => {
            let failure = provider(
                "the model keeps sending empty replies; try again with --continue, or use another model",
            );
            return object(
                "empty reply",
                "Your reply was empty. Go on with the task, or give your final answer.".into(),
                failure,
            );
        }
        Stop::End | Stop::Pause => {}
    }
    let answer = match schema.map_or_else(|| Ok(answer.trim().into()), |schema| schema.check(&answer)) {
        Ok(answer) => answer,
        Err(problem) => {
            let note = format!(
                "Your answer does not fit the schema: {problem}. Reply with the corrected JSON alone."
            );
            return object(
                "answer format",
                note,
                Halt::Failed(format!("the answer does not fit the output schema: {problem}")),
            );
        }
    };
    let Some(result) = turn.verify().await?.filter(|result| result.status != CallStatus::Ok) else {
        return Ok(Ok(answer));
    };
    let (command, output) = (options.verify.unwrap_or_default(), Content::join(&result.content));
    let failure = Halt::Failed(format!("the check `{command}` does not pass"));
    object(
        "check",
        format!(
            "The task is not done: the check `{command}` fails. Fix the cause, without weakening the check.\n{output}"
        ),
        failure,
    )
}

/// Counts one more objection of this kind in this turn. The count is in the log, so a crash does not reset it.
async fn count(turn: &Turn, kind: &str) -> Result<u64, Halt> {
    let (key, number) = (format!("driver:{kind}"), turn.state().number);
    let earlier =
        turn.value(&key).filter(|kept| kept["turn"] == number).and_then(|kept| kept["count"].as_u64());
    let count = earlier.unwrap_or(0) + 1;
    turn.set_value(&key, serde_json::json!({"turn": number, "count": count})).await?;
    Ok(count)
}
