//! Agents that work for another: their roles, their worktrees, and graphs of tasks for them.
//!
//! An agent is found again by a key, so every step here can be repeated after a crash without doing its work twice.

mod foreign;
mod graph;
mod job;
mod roles;
mod tools;
mod worktree;

use std::sync::Arc;

use async_trait::async_trait;
pub use foreign::Foreign;
pub use graph::Graph;
use hames_kernel::parts::{Context, Moment, Tool};
use hames_kernel::{Role, TreeLimits, Turn};
use hames_protocol::Fragment;
use hames_protocol::methods::Loaded;
use job::Job;
pub use roles::{Narrowing, Roles};
pub use worktree::{Worktree, Worktrees};

/// Begins the result of a call whose task or graph is wrong.
pub const REFUSED: &str = "No agent was started: ";
/// Under this a session keeps each job that runs in the background, until it has had the report.
const BACKGROUND: &str = "background-agent:";

/// A session's means of delegating.
pub struct Team {
    roles: Roles,
    limits: TreeLimits,
    worktrees: Worktrees,
    /// One merge at a time, so that each is checked against all before it.
    merging: tokio::sync::Mutex<()>,
    /// The keys of the jobs that run in the background.
    running: parking_lot::Mutex<Vec<String>>,
}

/// Takes up a team's background jobs after a restart.
struct Resumer(Arc<Team>);

impl Team {
    /// Its context, and the tools `agent`, `agent_control` and `tasks`.
    pub fn parts(
        roles: Roles,
        limits: TreeLimits,
        worktrees: Worktrees,
    ) -> (Arc<dyn Context>, [Arc<dyn Tool>; 3]) {
        let team = Arc::new(Self {
            roles,
            limits,
            worktrees,
            merging: Default::default(),
            running: Default::default(),
        });
        (
            Arc::new(Resumer(team.clone())),
            [Arc::new(tools::Agent(team.clone())), Arc::new(tools::Control), Arc::new(tools::Tasks(team))],
        )
    }

    fn role(&self, name: Option<&str>) -> Result<&Role, String> {
        self.roles.named(name.unwrap_or(roles::GENERAL))
    }

    fn run_in_background(self: &Arc<Self>, turn: &Turn, job: Job) {
        if self.running.lock().contains(&job.message) {
            return;
        }
        self.running.lock().push(job.message.clone());
        let (team, own) = (self.clone(), turn.clone());
        turn.spawn_awaited(format!("{BACKGROUND}{}", job.message), async move {
            let report = team.run(&own, &job).await;
            team.running.lock().retain(|key| *key != job.message);
            Fragment::new("agent", report.text())
        });
    }
}

#[async_trait]
impl Context for Resumer {
    async fn at(&self, moment: Moment, turn: &Turn) {
        let kept = turn
            .values_under(BACKGROUND)
            .into_values()
            .filter(|_| moment == Moment::Start && turn.state().options.is_task());
        kept.filter_map(|job| serde_json::from_value(job).ok())
            .for_each(|job| self.0.run_in_background(turn, job));
    }

    async fn loaded(&self) -> Vec<Loaded> {
        self.0.roles.listed.clone()
    }
}
