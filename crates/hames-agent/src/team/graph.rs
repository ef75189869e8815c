//! Tasks with dependencies, run side by side.

use std::collections::HashMap;

use futures_util::stream::{FuturesUnordered, StreamExt};
use hames_kernel::{Turn, nearest, shorten};
use hames_protocol::{AgentState, Hash};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Team;
use super::job::{Job, Report};

const MAX_TASKS: usize = 1_000;
const MAX_ID_BYTES: usize = 64;
const PARALLEL: usize = 8;
/// Of one task's answer, for the tasks after it and in the whole report.
const MAX_ANSWER: usize = 4_000;

/// What the tool `tasks` takes, and what a file for `hames run` holds.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    /// How many run at once; 8 by default
    parallel: Option<usize>,
    #[serde(alias = "task")]
    tasks: Vec<Task>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Task {
    id: String,
    prompt: String,
    /// The ids of the tasks that must be done first
    #[serde(default)]
    after: Vec<String>,
    /// As for the tool agent, like the rest
    role: Option<String>,
    #[serde(default)]
    worktree: bool,
    verify: Option<String>,
    attempts: Option<u32>,
}

impl Task {
    fn job(&self) -> Job {
        let Self { id, prompt, role, worktree, verify, attempts, .. } = self.clone();
        // By its content, so that a later call finds the same agent, and an edited task is a new one.
        // Not by its check: mending that must neither lose an agent's work nor have it done twice.
        let key = format!(
            "task:{}",
            &Hash::of(serde_json::json!([id, prompt, role, worktree, attempts]).to_string()).to_string()
                [..32]
        );
        Job {
            message: key.clone(),
            key,
            name: Some(id),
            prompt,
            role,
            worktree,
            verify,
            attempts: attempts.unwrap_or(1),
            fork: false,
        }
    }
}

impl Graph {
    /// For each task, the places of those that it comes after. An error names what is wrong with the graph.
    pub fn order(&self) -> Result<Vec<Vec<usize>>, String> {
        if !(1..=MAX_TASKS).contains(&self.tasks.len()) || self.parallel == Some(0) {
            return Err(format!("a graph has from 1 to {MAX_TASKS} tasks, and `parallel` is at least 1"));
        }
        let mut places = HashMap::new();
        for (at, Task { id, .. }) in self.tasks.iter().enumerate() {
            if id.trim().is_empty() || id.len() > MAX_ID_BYTES || places.insert(id.as_str(), at).is_some() {
                return Err(format!(
                    "the id {id:?} of task {} is empty, over {MAX_ID_BYTES} bytes, or taken; give each its own",
                    at + 1
                ));
            }
        }
        let place = |task: &Task, name: &String| {
            places.get(name.as_str()).copied().ok_or_else(|| {
                let hint = nearest(name, places.keys().copied())
                    .map(|near| format!("; did you mean `{near}`?"))
                    .unwrap_or_default();
                format!("the task `{}` comes after `{name}`, which does not exist{hint}", task.id)
            })
        };
        let before: Vec<Vec<_>> = self
            .tasks
            .iter()
            .map(|task| task.after.iter().map(|name| place(task, name)).collect())
            .collect::<Result<_, _>>()?;
        let names = |cycle: Vec<usize>| {
            Vec::from_iter(cycle.iter().map(|at| self.tasks[*at].id.as_str())).join(" → ")
        };
        cycle(&before).map_or(Ok(before), |cycle| {
            Err(format!("these tasks wait for each other: {}; remove one `after`", names(cycle)))
        })
    }

    pub(super) fn check(&self, team: &Team) -> Result<(), String> {
        self.order()?;
        self.tasks.iter().try_for_each(|task| {
            task.job().check(team).map_err(|why| format!("the task `{}`: {why}", task.id))
        })
    }

    /// Says whether all tasks are done, and reports on each.
    pub(super) async fn run(&self, team: &Team, turn: &Turn) -> (bool, String) {
        let before = self.order().unwrap_or_default();
        let (mut reports, mut waiting) = (HashMap::<usize, Report>::new(), Vec::from_iter(0..before.len()));
        let (mut running, is_done) = (FuturesUnordered::new(), |report: Option<&Report>| {
            report.is_some_and(|report| report.state == AgentState::Done)
        });
        loop {
            let room = if turn.is_stopped() { 0 } else { self.parallel.unwrap_or(PARALLEL) - running.len() };
            for at in waiting
                .extract_if(.., |at| before[*at].iter().all(|other| is_done(reports.get(other))))
                .take(room)
            {
                let mut job = self.tasks[at].job();
                let told = |other: &usize| {
                    format!(
                        "\n\nReport of the task {}:\n{}",
                        self.tasks[*other].id,
                        shorten(&reports[other].answer, MAX_ANSWER)
                    )
                };
                job.prompt.extend(before[at].iter().map(told));
                running.push(async move { (at, team.run(turn, &job).await) });
            }
            let Some((at, report)) = running.next().await else { break };
            reports.insert(at, report);
        }
        let line = |(at, task): (usize, &Task)| match reports.get(&at) {
            Some(report) => format!("## {}\n{}", report.heading(), shorten(&report.answer, MAX_ANSWER))
                .trim_end()
                .to_owned(),
            None => {
                let lacking = Vec::from_iter(
                    before[at]
                        .iter()
                        .filter(|other| !is_done(reports.get(other)))
                        .map(|other| self.tasks[*other].id.as_str()),
                );
                format!(
                    "## {}: not started{}{}",
                    task.id,
                    if lacking.is_empty() { "" } else { "; blocked by " },
                    lacking.join(", ")
                )
            }
        };
        let (done, all) = (reports.values().filter(|report| is_done(Some(report))).count(), self.tasks.len());
        (
            done == all,
            format!(
                "{done} of {all} tasks are done.\n{}",
                Vec::from_iter(self.tasks.iter().enumerate().map(line)).join("\n")
            ),
        )
    }
}

/// A path that returns to its start, if there is one.
fn cycle(before: &[Vec<usize>]) -> Option<Vec<usize>> {
    let (mut is_clear, mut is_on_path) = (vec![false; before.len()], vec![false; before.len()]);
    for start in 0..before.len() {
        let mut path = vec![(start, 0)];
        while let Some((at, next)) = path.pop() {
            is_on_path[at] = true;
            match before[at].get(next) {
                None => (is_clear[at], is_on_path[at]) = (true, false),
                Some(other) if is_on_path[*other] => {
                    let trail = path.iter().map(|(at, _)| *at).chain([at]);
                    return Some(trail.skip_while(|at| at != other).chain([*other]).collect());
                }
                Some(other) => path
                    .extend([(at, next + 1)].into_iter().chain((!is_clear[*other]).then_some((*other, 0)))),
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cycle_is_named_exactly_if_some_task_could_never_start(before in vec(vec(0..7usize, 0..2), 7)) {
            let mut can_start = [false; 7];
            for at in (0..7).cycle().take(49) {
                can_start[at] = before[at].iter().all(|other| can_start[*other]);
            }
            prop_assert_eq!(cycle(&before).is_some(), can_start.contains(&false));
            if let Some(found) = cycle(&before) {
                prop_assert!(found.len() > 1 && found.first() == found.last() && found.windows(2).all(|pair| before[pair[0]].contains(&pair[1])));
            }
        }
    }
}
