//! The session's mode, what the model is told of it, and the one way out of plan mode.

use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{Context, ContextRequest, ToolError, TypedTool};
pub use hames_protocol::methods::Mode;
use hames_protocol::{Content, Effects, Fragment};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

/// The key under which a session keeps a mode that is narrower than the default.
pub const KEPT_MODE: &str = "setting:mode";

/// A session's mode, shared by the parts that go by it. As a context, it tells the model of plan mode.
#[derive(Clone)]
pub struct ModeSwitch(Arc<Mutex<Mode>>, Mode);

impl ModeSwitch {
    /// Starts in `mode`.
    pub fn new(mode: Mode) -> Self {
        Self(Arc::new(mode.into()), Mode::Full)
    }

    /// The mode now.
    pub fn get(&self) -> Mode {
        self.1.min(*self.0.lock())
    }

    /// For an agent below: it follows this one, but is never wider than `widest`.
    pub fn within(&self, widest: Mode) -> Self {
        Self(self.0.clone(), self.1.min(widest))
    }

    /// The widest that it can be.
    pub fn widest(&self) -> Mode {
        self.1
    }

    /// Changes it.
    pub fn set(&self, mode: Mode) {
        *self.0.lock() = mode;
    }
}

#[async_trait]
impl Context for ModeSwitch {
    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let text = "You are in plan mode: the project is read-only. Look around, then give a plan.";
        Ok(Vec::from_iter((self.get() == Mode::Plan).then(|| Fragment::new("mode", text))))
    }
}

/// Puts a plan before the person. Their approval ends plan mode.
pub struct ExitPlan {
    /// The session's mode.
    pub mode: ModeSwitch,
    /// The mode in which the plan is carried out.
    pub next: Mode,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    plan: String,
}

#[async_trait]
impl TypedTool for ExitPlan {
    type Args = Args;
    const NAME: &'static str = "exit_plan";
    const DESCRIPTION: &'static str = "Show the user your finished plan. If they approve it, plan mode ends.";

    async fn effects(&self, args: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        if self.mode.get() != Mode::Plan {
            return Err(ToolError::new("This session is not in plan mode. Go on with the work."));
        }
        Ok(Effects { question: Some(args.plan.clone()), exclusive: true, ..Effects::default() })
    }

    async fn run(&self, _: Args, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        self.mode.set(self.next);
        call.set_value(KEPT_MODE, serde_json::Value::Null);
        let words = call.answer().unwrap_or_default();
        Ok(vec![Content::text(
            format!("The user approved the plan, and plan mode has ended. Carry it out. {words}").trim_end(),
        )])
    }
}
