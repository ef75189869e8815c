//! The two parts that carry out a call.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use hames_kernel::parts::{Task, Tool, ToolError, Worker};
use hames_kernel::{CallContext, Declared, describe_call, read_result};
use hames_protocol::foreign::field;
use hames_protocol::methods::HostEffects;
use hames_protocol::{CallStatus, Content, Effects, RpcError, ToolSpec};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Wrapping;
use crate::plugins::Remote;
use crate::plugins::callbacks::Scope;
use crate::plugins::link::Fault;
use crate::plugins::remote::{answer, failed, wrapped};

/// A plugin's tool.
pub struct RemoteTool {
    remote: Remote,
    inner: Option<Arc<dyn Tool>>,
    declared: Declared,
}

fn as_declared(effects: Option<HostEffects>) -> Effects {
    let external = effects != Some(HostEffects::ReadOnly);
    Effects { external, replayable: !external, ..Effects::default() }
}

/// The wrapped part's last failure. If the plugin passes it on, it keeps its status.
#[derive(Default)]
struct Passed(Mutex<Option<ToolError>>);

impl Passed {
    fn keep(&self, error: ToolError) -> RpcError {
        failed(self.0.lock().insert(error))
    }

    fn error(&self, fault: Fault, call: &CallContext) -> ToolError {
        let (status, message) = match (fault, self.0.lock().take()) {
            (Fault::Refused(error), Some(own))
                if own.status != CallStatus::Error || own.message == error.message =>
            {
                (own.status, error.message)
            }
            (Fault::Refused(error), _) if call.is_cancelled() => (CallStatus::Cancelled, error.message),
            (Fault::Refused(error), _) => (CallStatus::Error, error.message),
            (Fault::Unstarted(why), _) => {
                (CallStatus::NotStarted, format!("TOOL_NOT_STARTED: The call had no effect, as {why}"))
            }
            (Fault::Lost(why), _) if call.effects().replayable => {
                (CallStatus::Error, format!("The call failed, as {why}"))
            }
            (Fault::Lost(why), _) => (CallStatus::OutcomeUnknown, format!("During this call, {why}\n")),
        };
        ToolError::new(message).status(status)
    }
}

/// Whether the gate, in allowing `allowed`, has allowed `wanted`.
fn covers(allowed: &Effects, wanted: &Effects) -> bool {
    fn all<T: PartialEq>(allowed: &[T], wanted: &[T]) -> bool {
        wanted.iter().all(|one| allowed.contains(one))
    }
    let Effects {
        reads,
        writes,
        runs,
        network,
        grants,
        repeats: _,
        question,
        confirm,
        external,
        exclusive: _,
        replayable,
    } = wanted;
    all(&allowed.reads, reads)
        && all(&allowed.writes, writes)
        && all(&allowed.runs, runs)
        && all(&allowed.network, network)
        && all(&allowed.grants, grants)
        && (question.is_none() || *question == allowed.question)
        && (confirm.is_none() || *confirm == allowed.confirm)
        && (allowed.external || !external)
        && (*replayable || !allowed.replayable)
}

impl RemoteTool {
    /// The tool called `name`.
    pub fn new(name: &str, remote: Remote, inner: Option<Arc<dyn Tool>>) -> Result<Self, String> {
        let (description, parameters) =
            inner.as_ref().map(|inner| inner.spec()).map(|spec| (spec.description, spec.parameters)).unzip();
        let declared = Declared::new(ToolSpec::new(
            name.into(),
            remote.part.description.clone().or(description).unwrap_or_default(),
            remote.part.parameters.clone().or(parameters).unwrap_or(json!({"type": "object"})),
        ))?;
        Ok(Self { remote, inner, declared })
    }
}

#[async_trait]
impl Tool for RemoteTool {
    fn spec(&self) -> ToolSpec {
        self.declared.spec.clone()
    }

    fn forward(&self, arguments: &Value) -> Result<Option<(String, Value)>, ToolError> {
        self.inner.as_ref().map_or(Ok(None), |inner| inner.forward(arguments))
    }

    async fn effects(&self, arguments: &Value, call: &CallContext) -> Result<Effects, ToolError> {
        let Self { remote, inner, declared } = self;
        if remote.part.parameters.is_some() {
            declared.check(arguments)?;
        }
        if !remote.part.has("effects") {
            return match inner {
                Some(inner) => {
                    let effects = inner.effects(arguments, call).await?;
                    let external = effects.external || remote.part.effects == Some(HostEffects::External);
                    Ok(Effects { external, replayable: effects.replayable && !external, ..effects })
                }
                None => Ok(as_declared(remote.part.effects)),
            };
        }
        let next = |params: Value| {
            async move { answer(wrapped(inner)?.effects(&params["arguments"], call).await.map_err(failed)?) }
                .boxed()
        };
        let asked = remote.ask("effects", json!({"arguments": arguments}), &Scope::default(), &next).await;
        let mut effects: Effects = asked.map_err(|fault| format!("The call did not run: {fault}"))?;
        // Rules are about real paths.
        for path in effects.reads.iter_mut().chain(&mut effects.writes) {
            let resolved = call.env().resolve(&call.folder().join(&path)).await?;
            (*path, effects.exclusive) = (resolved.path, effects.exclusive || resolved.hard_linked);
        }
        Ok(effects)
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let (Self { remote, inner, declared }, passed, pictures) =
            (self, &Passed::default(), &Mutex::new(Vec::new()));
        let next = |params: Value| {
            async move {
                let (inner, changed) = (wrapped(inner)?, &params["arguments"]);
                let is_judged = changed == arguments && !remote.part.has("effects");
                if !is_judged && !covers(&call.effects(), &inner.effects(changed, call).await.map_err(failed)?) {
                    return Err(failed(
                        "The call did not run: the plugin changed it to do what the gate has not judged. Its `effects` must declare that.",
                    ));
                }
                let (images, texts): (Vec<_>, _) = (inner.run(changed, call).await.map_err(|error| passed.keep(error))?)
                    .into_iter()
                    .partition(|piece| matches!(piece, Content::Image(_)));
                *pictures.lock() = images;
                Ok(json!({"content": [Content::text(Content::join(&texts))]}))
            }
            .boxed()
        };
        let params = json!(describe_call(call, &declared.spec.name, arguments));
        let result = remote.ask("call", params, &Scope::of_call(call), &next).await;
        let content = read_result(call, result.map_err(|fault| passed.error(fault, call))?).await?;
        Ok([content, std::mem::take(&mut pictures.lock())].concat())
    }
}

#[async_trait]
impl Worker for Wrapping<dyn Worker> {
    fn description(&self) -> String {
        self.0.part.description.clone().or_else(|| Some(self.1.as_ref()?.description())).unwrap_or_default()
    }

    fn effects(&self) -> Effects {
        match &self.1 {
            Some(inner) if self.0.part.effects != Some(HostEffects::External) => inner.effects(),
            inner => {
                let Effects { external, replayable, .. } = as_declared(self.0.part.effects);
                Effects {
                    external,
                    replayable,
                    ..inner.as_ref().map(|inner| inner.effects()).unwrap_or_default()
                }
            }
        }
    }

    async fn work(&self, task: &Task, call: &CallContext) -> Result<String, ToolError> {
        let (Self(remote, inner), passed, (session, id)) = (self, &Passed::default(), call.id());
        let next = |params: Value| {
            async move {
                let task = Task::new(field::<String>(&params, "prompt")?);
                answer(wrapped(inner)?.work(&task, call).await.map_err(|error| passed.keep(error))?)
            }
            .boxed()
        };
        let params = json!({"call": id, "key": format!("{session}:{id}"), "prompt": task.prompt});
        remote
            .ask("work", params, &Scope::of_call(call), &next)
            .await
            .map_err(|fault| passed.error(fault, call))
    }
}
