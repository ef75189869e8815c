//! A worker: it takes sessions from Temporal, and runs each on the same server and kernel as `hames serve` does.

mod custody;
mod relay;
mod remote;
mod requests;
mod seats;
mod visit;
mod workspace;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hames_protocol::methods::InterruptParams;
use hames_protocol::{ErrorCode, Method};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::fleet::{Address, Fleet, Result, tell};
use crate::site::Site;
use crate::workflow::{Batch, BatchWorkflow, Order, Pause, SessionWorkflow};

/// For sessions to close, once their calls have had their time.
const FAREWELL: Duration = Duration::from_secs(10);
const WORKFLOW_TASKS: usize = 50;

pub struct Worker {
    fleet: Arc<Fleet>,
    sites: BTreeMap<String, Site>,
    visits: TaskTracker,
    /// Each session leaves before its next step.
    draining: CancellationToken,
    /// Each session leaves now.
    drained: CancellationToken,
}

pub struct Activities(Arc<Worker>);

#[activities]
impl Activities {
    /// The visit is a task of its own. While Temporal is down it goes on, and the next attempt waits for its lease.
    #[activity(name = "visit")]
    pub async fn visit(
        self: Arc<Self>,
        ctx: ActivityContext,
        address: Address,
    ) -> Result<Pause, ActivityError> {
        let (worker, fleet) = (&self.0, &self.0.fleet);
        let mut visit = worker.visits.spawn(visit::run(worker.clone(), address));
        let mut beats =
            tokio::time::interval(ctx.info().heartbeat_timeout.unwrap_or(fleet.config.timeout()) / 8);
        loop {
            tokio::select! {
                biased;
                pause = &mut visit => return Ok(pause??),
                () = ctx.cancelled() => return Err(ActivityError::cancelled()),
                _ = beats.tick() => {
                    let doing = if fleet.database.is_down() { "paused: the database cannot be reached" } else { "working" };
                    ctx.record_heartbeat(doing.to_owned()).await?;
                }
            }
        }
    }

    #[activity(name = "interrupt")]
    pub async fn interrupt(
        self: Arc<Self>,
        _: ActivityContext,
        address: Address,
    ) -> Result<(), ActivityError> {
        let (fleet, params) = (&self.0.fleet, serde_json::json!({"session": address.session}));
        match fleet.record(&address).await {
            Err(error) if error.is(ErrorCode::NotFound) => Ok(()),
            record => Ok(fleet
                .post(&address.tenant, record?.key, crate::vault::new_id(), InterruptParams::NAME, &params)
                .await?),
        }
    }

    #[activity(name = "prepare")]
    pub async fn prepare(
        self: Arc<Self>,
        _: ActivityContext,
        run: (Batch, String),
    ) -> Result<Vec<Order>, ActivityError> {
        Ok(self.0.fleet.prepare(run.0, &run.1).await?)
    }
}

pub async fn run(
    fleet: Arc<Fleet>,
    sessions: usize,
    drain: Duration,
    stop: impl Future<Output = ()>,
) -> Result<(), Box<dyn std::error::Error>> {
    let sites = fleet
        .config
        .tenants
        .keys()
        .map(|name| Ok((name.clone(), Site::new(&fleet, name)?)))
        .collect::<Result<_>>()?;
    let (visits, draining, drained) = Default::default();
    let worker = Arc::new(Worker { fleet: fleet.clone(), sites, visits, draining, drained });
    let slots = FixedSizeSlotSupplier::new;
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(slots(sessions))
        .workflow_task_slot_supplier(slots(WORKFLOW_TASKS))
        .local_activity_task_slot_supplier(slots(1))
        .nexus_task_slot_supplier(slots(1));
    let options = WorkerOptions::new(&fleet.config.queue)
        .register_workflow::<SessionWorkflow>()?
        .register_workflow::<BatchWorkflow>()?
        .register_activities(Activities(worker.clone()))
        .tuner(tuner.build())
        .max_heartbeat_throttle_interval(fleet.config.timeout() / 4)
        // A history is a few events. Replaying it costs less than waiting for a dead worker that has it cached.
        .max_cached_workflows(0);
    let runtime = Runtime::from_current_tokio(Default::default())?;
    let mut temporal = temporalio_sdk::Worker::new(&runtime, fleet.temporal.clone(), options.build())?;
    let shut_down = temporal.shutdown_handle();
    let leave = async {
        stop.await;
        tell("stopping: each session moves on before its next step");
        shut_down();
        worker.draining.cancel();
        tokio::time::sleep(drain).await;
        worker.drained.cancel();
        tokio::time::sleep(FAREWELL).await;
    };
    let work = async {
        let outcome = temporal.run().await;
        worker.draining.cancel();
        worker.visits.close();
        worker.visits.wait().await;
        outcome
    };
    tell(&format!("a worker for up to {sessions} sessions"));
    tokio::select! {
        outcome = work => Ok(outcome?),
        () = leave => Err("some sessions did not close; other workers go on with them".into()),
        never = workspace::tidy(&worker) => match never {},
    }
}
