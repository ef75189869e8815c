use std::sync::Arc;

use async_trait::async_trait;
use hames_protocol::{CallStatus, Content, Effects, ToolSpec, builder};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::EnvError;
use crate::{CallContext, Exposure, arguments};

/// Something that a model can call. [`TypedTool`] is the easier way to write one.
#[async_trait]
pub trait Tool: Send + Sync {
    /// How a model is told of it.
    fn spec(&self) -> ToolSpec;

    /// Validates the arguments and declares what the call would do. It must have no effect itself.
    async fn effects(&self, arguments: &Value, call: &CallContext) -> Result<Effects, ToolError>;

    /// Carries out the call. When [`CallContext::cancelled`] resolves, it stops its work and returns.
    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError>;

    /// For a tool that stands for another: that tool's name and arguments. The gate judges those.
    fn forward(&self, _arguments: &Value) -> Result<Option<(String, Value)>, ToolError> {
        Ok(None)
    }
}

/// Supplies tools that come and go while a session is open, such as a server's.
#[async_trait]
pub trait ToolSource: Send + Sync {
    /// The tools that it has now, in a stable order.
    fn tools(&self) -> Vec<Arc<Offered>>;

    /// Whether it cannot yet say if it has a tool of this name.
    fn is_pending(&self, name: &str) -> bool;

    /// Waits a bounded time for tools that are on their way. An error says why they have not come.
    async fn wait(&self, wanted: Wanted<'_>) -> Result<(), String>;
}

/// A tool, and how the model learns of it.
#[non_exhaustive]
pub struct Offered {
    /// What the model is told.
    pub spec: ToolSpec,
    /// When it is told.
    pub exposure: Exposure,
    /// The tool.
    pub tool: Arc<dyn Tool>,
}

builder! { Offered::new(spec: ToolSpec, exposure: Exposure, tool: Arc<dyn Tool>) }

/// Which tools someone waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wanted<'a> {
    /// Those without which no turn should begin.
    Required,
    /// All, for a search.
    All,
    /// One that has been called.
    Named(&'a str),
}

/// A [`Tool`] whose schema and validation come from its argument type.
#[async_trait]
pub trait TypedTool: Send + Sync {
    /// Its arguments. Their doc comments are what the model reads.
    type Args: DeserializeOwned + JsonSchema + Send + Sync;
    /// Its name.
    const NAME: &'static str;
    /// What it does and when to use it.
    const DESCRIPTION: &'static str;

    /// See [`Tool::effects`].
    async fn effects(&self, args: &Self::Args, call: &CallContext) -> Result<Effects, ToolError>;

    /// See [`Tool::run`].
    async fn run(&self, args: Self::Args, call: &CallContext) -> Result<Vec<Content>, ToolError>;
}

#[async_trait]
impl<T: TypedTool> Tool for T {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new(T::NAME.into(), T::DESCRIPTION.trim_end().into(), arguments::schema::<T::Args>())
    }

    async fn effects(&self, arguments: &Value, call: &CallContext) -> Result<Effects, ToolError> {
        TypedTool::effects(self, &arguments::parse(T::NAME, arguments)?, call).await
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        TypedTool::run(self, arguments::parse(T::NAME, arguments)?, call).await
    }
}

/// A call that did not succeed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct ToolError {
    /// How it ended.
    pub status: CallStatus,
    /// For the model: what went wrong, and what a second try needs.
    pub message: String,
}

impl ToolError {
    /// An ordinary failure.
    pub fn new(message: impl Into<String>) -> Self {
        Self { status: CallStatus::Error, message: message.into() }
    }

    /// Sets `status`.
    #[must_use]
    pub fn status(self, status: CallStatus) -> Self {
        Self { status, ..self }
    }
}

impl From<String> for ToolError {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<EnvError> for ToolError {
    fn from(error: EnvError) -> Self {
        let status =
            if matches!(error, EnvError::Lost(_)) { CallStatus::OutcomeUnknown } else { CallStatus::Error };
        Self { status, message: error.to_string() }
    }
}
