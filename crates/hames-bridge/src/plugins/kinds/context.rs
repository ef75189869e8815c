//! Contexts and commands. The work goes on without a context that fails, and the person is told.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hames_kernel::parts::{Context, ContextRequest, Finished, Moment};
use hames_kernel::{CallContext, Turn};
use hames_protocol::foreign::field;
use hames_protocol::methods::{CommandListing, Loaded};
use hames_protocol::{Content, Fragment};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::plugins::Remote;
use crate::plugins::callbacks::Scope;
use crate::plugins::remote::{answer, failed, wrapped};

/// More than this of one answer would crowd out the work.
const MAX_BYTES: usize = 1 << 20;

/// A plugin's context.
pub struct RemoteContext {
    remote: Remote,
    inner: Option<Arc<dyn Context>>,
    /// These stand while it fails.
    standing: Mutex<Vec<Fragment>>,
}

impl RemoteContext {
    /// The wrapped context keeps its commands.
    pub fn new(remote: Remote, inner: Option<Arc<dyn Context>>) -> Self {
        Self { remote, inner, standing: Mutex::default() }
    }

    /// `None` if the plugin has failed.
    async fn ask<'a, T: Default + Serialize + DeserializeOwned>(
        &'a self,
        method: &str,
        params: Value,
        scope: Scope<'_>,
        of_inner: impl Fn(&'a dyn Context) -> BoxFuture<'a, Result<T, String>> + Sync,
    ) -> Option<Result<T, String>> {
        let (Self { remote, inner, .. }, of_inner) = (self, &of_inner);
        if !remote.part.has(method) {
            return Some(if let Some(inner) = inner { of_inner(&**inner).await } else { Ok(T::default()) });
        }
        let next = |_| async move { answer(of_inner(wrapped(inner)?).await.map_err(failed)?) }.boxed();
        let asked = remote.ask::<Option<T>>(method, params, &scope, &next).await.and_then(|found| {
            let is_short = serde_json::to_vec(&found).is_ok_and(|bytes| bytes.len() <= MAX_BYTES);
            is_short.then_some(found).ok_or_else(|| remote.misshapen(method, "it has more than 1 MB"))
        });
        asked
            .map_err(|fault| remote.plugin.faults.add(remote.explain(&fault)))
            .ok()
            .map(|found| Ok(found.unwrap_or_default()))
    }
}

#[async_trait]
impl Context for RemoteContext {
    async fn system(&self, request: &ContextRequest<'_>) -> Option<String> {
        self.ask("system", json!({}), Scope::default(), |inner| inner.system(request).map(Ok).boxed())
            .await?
            .ok()?
    }

    async fn fragments(&self, request: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        if let Some(found) =
            self.ask("fragments", json!({}), Scope::default(), |inner| inner.fragments(request)).await
        {
            *self.standing.lock() = found?;
        }
        Ok(self.standing.lock().clone())
    }

    async fn with_input(&self, input: &[Content], turn: &Turn) -> Result<Vec<Fragment>, String> {
        let params = json!({"text": Content::join(input)});
        self.ask("input", params, Scope::of_turn(turn), |inner| inner.with_input(input, turn))
            .await
            .unwrap_or(Ok(Vec::new()))
    }

    async fn with_result(&self, result: &Finished<'_>, call: &CallContext) -> Vec<Fragment> {
        let params = json!({"tool": result.tool, "arguments": result.arguments, "status": result.status, "text": result.text});
        let found = self.ask("result", params, Scope::of_turn(result.turn), |inner| {
            inner.with_result(result, call).map(Ok).boxed()
        });
        found.await.and_then(Result::ok).unwrap_or_default()
    }

    async fn objection(&self, answer: &str, turn: &Turn) -> Option<String> {
        let params = json!({"answer": answer});
        self.ask("objection", params, Scope::of_turn(turn), |inner| {
            inner.objection(answer, turn).map(Ok).boxed()
        })
        .await?
        .ok()?
    }

    async fn at(&self, moment: Moment, turn: &Turn) {
        if let Some(inner) = &self.inner {
            inner.at(moment, turn).await;
        }
    }

    fn commands(&self) -> Vec<CommandListing> {
        self.inner.iter().flat_map(|inner| inner.commands()).collect()
    }

    async fn expand(&self, name: &str, arguments: &str) -> Option<Result<String, String>> {
        self.inner.as_ref()?.expand(name, arguments).await
    }

    async fn loaded(&self) -> Vec<Loaded> {
        if let Some(inner) = &self.inner { inner.loaded().await } else { Vec::new() }
    }
}

/// A plugin's slash command.
pub struct RemoteCommand {
    /// What a person types after the slash.
    pub name: String,
    /// Its part.
    pub remote: Remote,
    /// The command that it wraps.
    pub inner: Option<Arc<dyn Context>>,
}

#[async_trait]
impl Context for RemoteCommand {
    fn commands(&self) -> Vec<CommandListing> {
        let (description, hint) = (self.remote.part.description.clone(), self.remote.part.hint.clone());
        vec![
            CommandListing::new(self.name.clone(), description.unwrap_or_default())
                .hint(hint.unwrap_or_default()),
        ]
    }

    async fn expand(&self, name: &str, arguments: &str) -> Option<Result<String, String>> {
        (name == self.name).then_some(())?;
        let next = |params: Value| {
            async move {
                let text = wrapped(&self.inner)?.expand(name, &field::<String>(&params, "arguments")?).await;
                answer(text.transpose().map_err(failed)?)
            }
            .boxed()
        };
        let text = self.remote.ask("expand", json!({"arguments": arguments}), &Scope::default(), &next).await;
        Some(text.map_err(|fault| self.remote.explain(&fault)))
    }
}
