//! The default loop: run calls, take input, make room, sample, and before stopping check that the work is done.

use async_trait::async_trait;
use hames_kernel::parts::{Driver, ModelErrorKind};
use hames_kernel::{Halt, Turn};
use hames_protocol::RequestSettings;
use serde::Deserialize;

use crate::review::{ANSWER_FORMAT, count, review};
use crate::{AnswerSchema, loop_guard};

/// The default loop. Its fields are the settings of its row.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DefaultDriver {
    /// How often in one turn the model is sent back to mend each kind of unfit answer.
    second_chances: u64,
    loop_guard: bool,
}

impl Default for DefaultDriver {
    fn default() -> Self {
        Self { second_chances: 2, loop_guard: true }
    }
}

#[async_trait]
impl Driver for DefaultDriver {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        let schema =
            turn.state().options.output_schema.map(AnswerSchema::new).transpose().map_err(Halt::Failed)?;
        let (mut settings, mut futile) = (RequestSettings::default(), 0);
        loop {
            turn.run_calls().await?;
            turn.take_steers().await?;
            if let Some(schema) = &schema
                && turn.state().steps == 0
            {
                turn.add_note(ANSWER_FORMAT, &schema.instruction()).await?;
            }
            if turn.reply_owed() {
                if self.loop_guard {
                    loop_guard::check(turn).await?;
                }
                step(turn, std::mem::take(&mut settings), &mut futile).await?;
                continue;
            }
            if turn.take_follow_up().await? || turn.await_background().await? {
                continue;
            }
            let objection = match review(turn, schema.as_ref()).await? {
                Ok(answer) => return Ok(answer),
                Err(objection) => objection,
            };
            if count(turn, objection.kind).await? > self.second_chances
                && let Some(failure) = objection.failure
            {
                return Err(failure);
            }
            // Only now: a schema on every request would keep many models from calling tools at all.
            if objection.kind == ANSWER_FORMAT {
                settings.output_schema = turn.state().options.output_schema;
            }
            turn.add_note(objection.kind, &objection.note).await?;
        }
    }
}

/// Gets one reply. Compaction happens only here, with a reply owed, so it never restarts a finished task.
/// `futile` counts the compactions in a row that freed almost nothing.
async fn step(turn: &Turn, mut settings: RequestSettings, futile: &mut u32) -> Result<(), Halt> {
    let (mut compactions, mut overflowed) = (0, false);
    loop {
        let fill = turn.fill();
        if (overflowed || fill.is_full()) && turn.can_compact() {
            let is_hopeless = fill.window.is_some() && fill.room() == 0;
            if is_hopeless || compactions == 2 || *futile == 2 {
                return Err(Halt::Limit(format!(
                    "compaction cannot make room. The request has {fill}; shorten the largest of these, or use a larger window"
                )));
            }
            turn.compact(
                if overflowed { "the provider reported an overflow" } else { "the window is nearly full" },
                "",
            )
            .await?;
            *futile = if turn.fill().estimate > fill.estimate - fill.estimate / 10 { *futile + 1 } else { 0 };
            (compactions, overflowed) = (compactions + 1, false);
            continue;
        }
        match turn.sample(settings.clone()).await {
            Err(Halt::Model(error)) if error.kind == ModelErrorKind::Overflow && turn.can_compact() => {
                overflowed = true
            }
            // Not every provider can hold a reply to a schema, and a note has asked for it anyway.
            Err(Halt::Model(error))
                if error.kind == ModelErrorKind::Rejected && settings.output_schema.take().is_some() => {}
            other => return other.map(drop),
        }
    }
}
