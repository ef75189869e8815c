//! The two parts that work on a whole turn.

use async_trait::async_trait;
use futures_util::FutureExt;
use hames_kernel::parts::{CompactRequest, Compactor, Driver};
use hames_kernel::{Halt, Turn};
use hames_protocol::{Content, Fragment, Item};
use serde::Deserialize;
use serde_json::json;

use super::Wrapping;
use crate::plugins::callbacks::Scope;
use crate::plugins::remote::{answer, wrapped};

#[async_trait]
impl Driver for Wrapping<dyn Driver> {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        let (Self(remote, inner), scope) = (self, &Scope { drives: true, ..Scope::of_turn(turn) });
        let next = |_| {
            async move { answer(wrapped(inner)?.run(turn).await.map_err(|halt| scope.halted(halt))?) }.boxed()
        };
        let answer: Result<Option<String>, _> = remote.ask("run", json!({}), scope, &next).await;
        answer.map(Option::unwrap_or_default).map_err(|fault| scope.halt_for(remote, fault))
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a summary, or a list of items")]
enum Compacted {
    Summary(String),
    Items(Vec<Item>),
}

#[async_trait]
impl Compactor for Wrapping<dyn Compactor> {
    async fn compact(&self, turn: &Turn, request: &CompactRequest<'_>) -> Result<Vec<Item>, Halt> {
        let (Self(remote, inner), scope) = (self, &Scope::of_turn(turn));
        let next = |params: serde_json::Value| {
            async move {
                let mut changed = request.clone();
                changed.focus = params["focus"].as_str().unwrap_or_default();
                changed.room = params["room"].as_u64().unwrap_or(request.room);
                answer(wrapped(inner)?.compact(turn, &changed).await.map_err(|halt| scope.halted(halt))?)
            }
            .boxed()
        };
        let params = json!({"history": request.history, "focus": request.focus, "room": request.room});
        Ok(
            match remote
                .ask("compact", params, scope, &next)
                .await
                .map_err(|fault| scope.halt_for(remote, fault))?
            {
                Compacted::Summary(text) if text.trim().is_empty() => Vec::new(),
                Compacted::Summary(text) => {
                    vec![Item::User { content: vec![Content::Fragment(Fragment::new("summary", text))] }]
                }
                Compacted::Items(items) => items,
            },
        )
    }
}
