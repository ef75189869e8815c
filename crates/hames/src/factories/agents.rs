//! Builds the tools that start agents.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use hames_agent::team::{Roles, Team, Worktrees};
use hames_kernel::TreeLimits;
use hames_kernel::parts::Isolation;
use hames_protocol::RpcError;
use hames_protocol::methods::Setup;
use serde::Deserialize;

use crate::runtime::invalid;
use crate::{Part, Row, Runtime, Wiring};

pub const ROW: &str = "tool.agent";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// New agents in one turn, in the whole tree.
    max_agents: Option<NonZeroU64>,
    max_depth: Option<NonZeroU32>,
    /// Agents that work at once, in the whole tree.
    max_parallel: Option<NonZeroU32>,
    /// A command to run in each new worktree.
    worktree_setup: Option<String>,
    /// Ignored files to copy there, as git's patterns of paths.
    worktree_copy: Vec<String>,
}

fn worktrees(settings: &Settings, wiring: &Wiring) -> Worktrees {
    let git = hames_env::git_folders(&wiring.project).pop();
    let folder = match (&git, wiring.isolation.get()) {
        (_, Some(Isolation::Remote | Isolation::Absent)) => {
            Err("worktrees need the local environment".into())
        }
        (None, _) => {
            Err(format!("worktrees need a git repository, and {} is none", wiring.project.display()))
        }
        _ => Ok(wiring.own.state_folder.join("worktrees")),
    };
    let (setup, copy) = (settings.worktree_setup.clone(), settings.worktree_copy.clone());
    Worktrees {
        project: wiring.project.clone(),
        inside: wiring.folder.strip_prefix(&wiring.project).map(PathBuf::from).unwrap_or_default(),
        folder,
        entries: git.unwrap_or_default().join("worktrees"),
        setup,
        copy,
    }
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let (settings, usual) = (row.settings::<Settings>()?, TreeLimits::default());
    let limits = TreeLimits {
        count: settings.max_agents.map_or(usual.count, NonZeroU64::get),
        depth: settings.max_depth.map_or(usual.depth, NonZeroU32::get),
        parallel: settings.max_parallel.map_or(usual.parallel, |most| most.get() as usize),
    };
    let roles = Roles::find(&super::skills::places(wiring), &wiring.workers.borrow());
    wiring.has_roles.set(roles.has_own());
    let (context, tools) = Team::parts(roles, limits, worktrees(&settings, wiring));
    Ok(Part::Several(tools.into_iter().map(Part::Tool).chain([Part::Context(context)]).collect()))
}

impl Runtime {
    /// The folder in the worktree `name` that stands for the setup's. It is made, on the branch `hames/NAME`, unless it is there.
    #[doc(hidden)]
    pub async fn worktree(&self, setup: &Setup, name: &str) -> Result<PathBuf, RpcError> {
        crate::packages::check_name(name).map_err(|why| invalid(why.replace("plugin", "worktree")))?;
        // Making it is the person's own doing, even for a session that will only read.
        let mut setup = setup.clone();
        setup.settings.retain(|setting| setting.key != "mode" || setting.value != "plan");
        let (worktree, inside) = {
            let (rows, wiring) = Wiring::resolve(self, &setup, None).map_err(invalid)?;
            let settings = rows.iter().find(|row| row.id == ROW).map(Row::known).unwrap_or_default();
            (
                worktrees(&settings, &wiring).named(name).map_err(invalid)?,
                wiring.folder.strip_prefix(&wiring.project).map(PathBuf::from).unwrap_or_default(),
            )
        };
        let env = self.sandbox(&setup)?.env;
        let made = match worktree.create(&*env, &format!("hames/{name}")).await {
            Ok(Some(command)) => worktree.set_up(&*env, command).await,
            other => other.map(drop),
        };
        env.close().await;
        made.map(|()| worktree.path.join(inside).components().collect()).map_err(invalid)
    }
}
