//! One row's part in a plugin.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hames_protocol::{ErrorCode, RpcError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::callbacks::Scope;
use super::link::{Fault, Waiting};
use super::{Described, Kind, Plugin};

/// Runs the wrapped part, with the request's parameters as the plugin has changed them.
pub type Next<'a> = dyn Fn(Value) -> BoxFuture<'a, Result<Value, RpcError>> + Sync + 'a;

/// One row's part in a plugin.
pub struct Remote {
    /// Its plugin.
    pub plugin: Arc<Plugin>,
    /// What that says of it.
    pub part: Described,
    /// The row's settings.
    pub settings: Map<String, Value>,
    /// The longest silence, if the row sets one.
    pub patience: Option<Duration>,
}

impl Remote {
    /// As a row's `use` names it.
    pub fn name(&self) -> String {
        format!("{}/{}", self.plugin.name, self.part.name)
    }

    fn patience(&self) -> Duration {
        self.patience.unwrap_or(Duration::from_secs(match self.part.kind {
            Kind::Policy | Kind::Context | Kind::Command | Kind::Observer | Kind::Store | Kind::Env => 30,
            Kind::Driver | Kind::Tool | Kind::Compactor => 120,
            Kind::Model | Kind::Worker => 600,
        }))
    }

    /// What it sends may end up in the log. A store's and an environment's bytes must stay as they are.
    fn masked(&self, value: Value) -> Value {
        match value {
            _ if matches!(self.part.kind, Kind::Store | Kind::Env) => value,
            Value::String(text) => self.plugin.secrets.mask(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.masked(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (key, self.masked(field))).collect()
            }
            other => other,
        }
    }

    pub(super) fn misshapen(&self, method: &str, why: impl std::fmt::Display) -> Fault {
        Fault::Lost(format!(
            "the plugin {} gave a wrong answer to {}/{method}: {why}",
            self.name(),
            self.part.kind
        ))
    }

    /// For the person, or for a failure's cause.
    pub(super) fn explain(&self, fault: &Fault) -> String {
        match fault {
            Fault::Refused(error) => format!("the plugin {} failed: {error}", self.name()),
            other => other.to_string(),
        }
    }

    /// Asks the plugin, or if that has no such method, the wrapped part.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
        scope: &Scope<'_>,
        next: &Next<'_>,
    ) -> Result<T, Fault> {
        let answer = if self.part.has(method) {
            self.request(method, params, scope, next).await?
        } else {
            next(params).await.map_err(Fault::Refused)?
        };
        serde_path_to_error::deserialize(answer).map_err(|error| self.misshapen(method, error))
    }

    async fn request(
        &self,
        method: &str,
        mut params: Value,
        scope: &Scope<'_>,
        next: &Next<'_>,
    ) -> Result<Value, Fault> {
        let link = self.plugin.link(self.part.kind).await.map_err(Fault::Unstarted)?;
        let original = self.part.wraps.then(|| params.clone());
        let patience = self.patience() + Duration::from_millis(params["wait_ms"].as_u64().unwrap_or(0));
        (params["part"], params["settings"]) = (json!(self.part.name), json!(self.settings));
        if let Some(turn) = scope.turn {
            params["session"] = json!(turn.session_id());
        }
        let serve = |name: String, params: Value| {
            let (mut params, original) = (self.masked(params), &original);
            async move {
                if name != "next" {
                    return scope.serve(&self.plugin.name, &name, params).await;
                }
                let mut all = original.clone().ok_or_else(not_wrapping)?;
                for (key, value) in params["params"].as_object_mut().map(std::mem::take).unwrap_or_default() {
                    all[key] = value;
                }
                next(all).await
            }
            .boxed()
        };
        let cancelled = scope.call.map_or(std::future::pending().boxed(), |call| call.cancelled().boxed());
        let name = format!("{}/{method}", self.part.kind);
        match link.request(&name, params, Waiting { patience, cancelled, serve: &serve }).await {
            Ok(answer) => Ok(self.masked(answer)),
            Err(Fault::Refused(RpcError { code, message })) => {
                Err(Fault::Refused(RpcError { code, message: self.plugin.secrets.mask(message) }))
            }
            Err(why) => {
                Err(Fault::Lost(self.plugin.secrets.mask(format!("the plugin {} {why}", self.name()))))
            }
        }
    }
}

fn not_wrapping() -> RpcError {
    RpcError::new(ErrorCode::Invalid, "there is nothing for `next` to run; declare the part with `wraps`")
}

/// The wrapped part, for a [`Next`].
pub fn wrapped<T: ?Sized>(inner: &Option<Arc<T>>) -> Result<&T, RpcError> {
    inner.as_deref().ok_or_else(not_wrapping)
}

pub fn failed(error: impl ToString) -> RpcError {
    RpcError::new(ErrorCode::Failed, error)
}

/// A [`Next`]'s result.
pub fn answer(result: impl Serialize) -> Result<Value, RpcError> {
    serde_json::to_value(result).map_err(failed)
}
