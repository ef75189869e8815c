use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_protocol::Effects;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Output, said};

/// Asks the person a question. It waits in the log like an approval, and so survives a restart.
pub struct AskUser;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    question: String,
    /// Likely answers, the best first
    #[serde(default)]
    choices: Vec<String>,
}

#[async_trait]
impl TypedTool for AskUser {
    type Args = Args;
    const NAME: &'static str = "ask_user";
    const DESCRIPTION: &'static str = include_str!("descriptions/ask_user.md");

    async fn effects(&self, args: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        let choices: String = args.choices.iter().map(|choice| format!("\n- {choice}")).collect();
        Ok(Effects {
            question: Some(args.question.clone() + &choices),
            replayable: true,
            ..Effects::default()
        })
    }

    async fn run(&self, _: Args, call: &CallContext) -> Output {
        let answer = call.answer().filter(|answer| !answer.trim().is_empty());
        said(answer.map_or("The user agreed, and said no more.".into(), |answer| {
            format!("The user answered: {answer}")
        }))
    }
}
