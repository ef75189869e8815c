//! The workflows. They carry ids only: all state is in the database, so a history stays small and holds no secret.
//!
//! Temporal replays them. A change to what they do, or in which order, needs `ctx.patched`.

use std::time::Duration;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use temporalio_common::{Priority, RetryPolicy};
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::{join_all, select};
use temporalio_sdk::{
    ActivityOptions, ChildWorkflowOptions, ContinueAsNewOptions, ParentClosePolicy, SyncWorkflowContext,
    WorkflowCancellationToken, WorkflowContext, WorkflowResult,
};

use crate::fleet::Address;
use crate::worker::Activities;

/// A visit lasts as long as there is work. Its heartbeat is what bounds it.
const LONGEST_VISIT: Duration = Duration::from_secs(366 * 86_400);
/// In case the signal that a seat is free gets lost.
const QUEUE_POLL: Duration = Duration::from_secs(60);

/// A session, and the seconds of silence after which its worker is taken for dead.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub address: Address,
    pub timeout: u64,
}

/// Why a worker has let go of a session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    /// Nothing is owed.
    Done,
    /// A call waits for a person, or for an agent on another worker.
    Waiting,
    /// Its tenant has no seat free.
    Queued,
    /// The worker is stopping.
    Moved,
}

/// Where Temporal's fairness is switched on, tenants take turns in a backlog.
pub fn priority(tenant: &str) -> Priority {
    Priority::builder().fairness_key(tenant).build()
}

/// Temporal tries for ever, as an outage must not use up a session's attempts. The database counts those.
fn patiently(limit: Duration, heartbeat: Option<u64>, token: WorkflowCancellationToken) -> ActivityOptions {
    ActivityOptions::with_start_to_close_timeout(limit)
        .maybe_heartbeat_timeout(heartbeat.map(Duration::from_secs))
        .retry_policy(RetryPolicy::builder().maximum_interval(Duration::from_secs(5)).build())
        .cancellation_token(token)
        // Else the worker that runs the workflow would keep the session, however busy it is.
        .do_not_eagerly_execute(true)
        .build()
}

/// One for each session that is owed something. Each signal carries the id of a request.
#[workflow]
#[derive(Default)]
pub struct SessionWorkflow {
    has_news: bool,
}

#[workflow_methods]
impl SessionWorkflow {
    #[run(name = "session")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<()> {
        let served = serve(ctx, &order).await;
        if !ctx.cancellation_token().is_cancelled() {
            return served;
        }
        let options = |limit, heartbeat| patiently(limit, heartbeat, WorkflowCancellationToken::new());
        ctx.execute_activity(Activities::interrupt, order.address.clone(), options(QUEUE_POLL, None)).await?;
        loop {
            ctx.state_mut(|own| own.has_news = false);
            let visit = ctx.execute_activity(
                Activities::visit,
                order.address.clone(),
                options(LONGEST_VISIT, Some(order.timeout)),
            );
            if visit.await? != Pause::Moved && !ctx.state(|own| own.has_news) {
                return served;
            }
        }
    }

    #[signal]
    pub fn input(&mut self, _: &mut SyncWorkflowContext<Self>, _request: i64) {
        self.has_news = true;
    }

    #[signal]
    pub fn approval(&mut self, _: &mut SyncWorkflowContext<Self>, _request: i64) {
        self.has_news = true;
    }

    #[signal]
    pub fn cancel(&mut self, _: &mut SyncWorkflowContext<Self>, _request: i64) {
        self.has_news = true;
    }

    #[signal]
    pub fn request(&mut self, _: &mut SyncWorkflowContext<Self>, _request: i64) {
        self.has_news = true;
    }
}

async fn serve(ctx: &mut WorkflowContext<SessionWorkflow>, order: &Order) -> WorkflowResult<()> {
    loop {
        ctx.state_mut(|own| own.has_news = false);
        let options = patiently(LONGEST_VISIT, Some(order.timeout), ctx.cancellation_token());
        match ctx.execute_activity(Activities::visit, order.address.clone(), options).await? {
            Pause::Done if !ctx.state(|own| own.has_news) => return Ok(()),
            Pause::Done | Pause::Moved => {}
            Pause::Waiting => ctx.wait_condition(|own| own.has_news).await?,
            Pause::Queued => select! {
                news = ctx.wait_condition(|own| own.has_news).fuse() => news?,
                _ = ctx.timer(QUEUE_POLL) => {}
            },
        }
        if ctx.continue_as_new_suggested() {
            ctx.continue_as_new(order.clone(), ContinueAsNewOptions::default())?;
        }
    }
}

/// Names a stored task.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub tenant: String,
    pub name: String,
}

/// One run of a task: a child workflow for each of its repositories.
#[workflow]
#[derive(Default)]
pub struct BatchWorkflow;

#[workflow_methods]
impl BatchWorkflow {
    #[run(name = "batch")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, batch: Batch) -> WorkflowResult<()> {
        let options = patiently(10 * QUEUE_POLL, None, ctx.cancellation_token());
        let orders =
            ctx.execute_activity(Activities::prepare, (batch, ctx.workflow_id().to_owned()), options).await?;
        let ctx = &*ctx;
        let child = |order: Order| async move {
            let options = ChildWorkflowOptions::builder()
                .workflow_id(order.address.to_string())
                .parent_close_policy(ParentClosePolicy::RequestCancel)
                .build();
            // One that a client's request has started already does the same work, and one that fails spares the others.
            if let Ok(started) = ctx.start_child_workflow(SessionWorkflow::run, order, options).await {
                let _ = started.result().await;
            }
        };
        join_all(orders.into_iter().map(child)).await;
        Ok(())
    }
}
