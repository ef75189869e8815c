//! One delegated task, from its worktree to its report.

use std::sync::Arc;

use futures_util::future::join_all;
use hames_kernel::{Delegation, Halt, Role, Session, Submission, Turn, shorten};
use hames_protocol::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Team;
use super::worktree::{Prepared, Worktree};

const MAX_ATTEMPTS: u32 = 8;
const MAX_NAMED_FILES: usize = 20;
/// Seconds. The root's time cap comes first.
const COMMAND_TIME: u64 = 86_400;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// Names the agent.
    pub key: String,
    /// Names this message to it.
    pub message: String,
    pub name: Option<String>,
    pub prompt: String,
    pub role: Option<String>,
    pub fork: bool,
    pub worktree: bool,
    pub verify: Option<String>,
    /// So many agents try it, if that is more than one.
    pub attempts: u32,
}

pub struct Report {
    pub name: String,
    pub state: AgentState,
    /// What became of the work.
    pub detail: String,
    /// The agent's last words.
    pub answer: String,
}

impl Report {
    pub fn heading(&self) -> String {
        format!(
            "{}: {}{}{}",
            self.name,
            self.state.name(),
            if self.detail.is_empty() { "" } else { "; " },
            self.detail
        )
    }

    pub fn text(&self) -> String {
        format!("Agent {}\n{}", self.heading(), self.answer).trim_end().into()
    }
}

type Ending = (AgentState, String);

/// One agent's go at a job.
struct Attempt {
    id: SessionId,
    worktree: Option<Worktree>,
    session: Option<Arc<Session>>,
    /// Its turn, or why that is not done.
    ended: Result<TurnEnded, Ending>,
}

fn failure(why: impl ToString) -> Ending {
    (AgentState::Failed, why.to_string())
}

fn halted(halt: Halt) -> Ending {
    if matches!(halt, Halt::Failed(_)) { failure(halt) } else { (AgentState::Stopped, halt.to_string()) }
}

fn named(files: &[String]) -> String {
    let more = files
        .len()
        .checked_sub(MAX_NAMED_FILES)
        .filter(|more| *more > 0)
        .map(|more| format!(" and {more} more"));
    files[..files.len().min(MAX_NAMED_FILES)].join(", ") + &more.unwrap_or_default()
}

/// Runs a turn of the agent's to its end, which comes early if the parent's turn is stopped.
async fn take_turn(turn: &Turn, agent: &Arc<Session>, submission: Submission) -> Result<TurnEnded, Ending> {
    if turn.is_stopped() {
        return Err(halted(Halt::Interrupted));
    }
    let number = agent.submit(submission).await.map_err(failure)?;
    tokio::select! {
        ended = agent.wait_for(Some(number)) => return ended.map_err(failure),
        () = turn.stopped() => agent.interrupt().await.map_err(failure)?,
    }
    agent.wait_for(Some(number)).await.map_err(failure)
}

fn require_done(ended: TurnEnded) -> Result<TurnEnded, Ending> {
    match ended.outcome {
        Outcome::Done => Ok(ended),
        Outcome::Interrupted | Outcome::Limit => Err((AgentState::Stopped, ended.error.unwrap_or_default())),
        Outcome::Failed | Outcome::Provider => Err(failure(ended.error.unwrap_or_default())),
    }
}

/// In the agent's own folder and sandbox, and through its gate.
async fn command(turn: &Turn, agent: &Arc<Session>, command: &str) -> Result<(), Ending> {
    let arguments = json!({"command": command, "workdir": agent.parts().folder, "timeout": COMMAND_TIME});
    let options =
        TurnOptions { call: Some(OnlyCall { tool: "shell".into(), arguments }), ..TurnOptions::default() };
    require_done(take_turn(turn, agent, Submission { options, ..Submission::default() }).await?).map(drop)
}

fn last_words(agent: &Session) -> String {
    let words = |item: &Arc<Item>| {
        if let Item::Step { reply, .. } = &**item { Some(reply.text.clone()) } else { None }
    };
    agent
        .read(|state| state.history.iter().rev().filter_map(words).find(|text| !text.trim().is_empty()))
        .unwrap_or_default()
}

impl Job {
    pub fn check(&self, team: &Team) -> Result<(), String> {
        let role = team.role(self.role.as_deref())?;
        match self.attempts {
            _ if self.prompt.trim().is_empty() => Err("its `prompt` is empty".into()),
            2.. if self.verify.is_none() => {
                Err("`attempts` needs a `verify` command, which tells which of them pass".into())
            }
            0..=MAX_ATTEMPTS if self.has_worktree(role) => team.worktrees.folder.clone().map(drop),
            0..=MAX_ATTEMPTS => Ok(()),
            _ => Err(format!("`attempts` is at most {MAX_ATTEMPTS}")),
        }
    }

    fn has_worktree(&self, role: &Role) -> bool {
        self.worktree || role.worktree || self.attempts > 1
    }

    /// Each agent's key and name.
    fn agents(&self) -> Vec<(String, Option<String>)> {
        let numbered = |number| {
            (format!("{}/{number}", self.key), self.name.as_ref().map(|name| format!("{name}/{number}")))
        };
        if self.attempts > 1 {
            (1..=self.attempts).map(numbered).collect()
        } else {
            vec![(self.key.clone(), self.name.clone())]
        }
    }
}

impl Team {
    fn worktree(&self, id: &SessionId) -> Result<Worktree, String> {
        self.worktrees.named(&format!("agent-{}", &id.as_str().replace('-', "")[..12]))
    }

    /// Enters its agents in the tree. An error says why there can be none.
    pub(super) async fn enlist(&self, turn: &Turn, job: &Job) -> Result<Vec<(SessionId, Delegation)>, Halt> {
        let (role, mut all) = (self.role(job.role.as_deref()).map_err(Halt::Failed)?, Vec::new());
        for (key, name) in job.agents() {
            let worktree = job
                .has_worktree(role)
                .then(|| self.worktree(&turn.agent_id(&key)))
                .transpose()
                .map_err(Halt::Failed)?;
            let delegation = Delegation {
                key,
                name,
                task: job.prompt.clone(),
                role: role.clone(),
                worktree: worktree.map(|tree| tree.path),
                fork: job.fork,
            };
            match turn.enlist(&delegation, self.limits).await {
                Ok(id) => all.push((id, delegation)),
                // Fewer attempts will do.
                Err(_) if !all.is_empty() => break,
                Err(halt) => return Err(halt),
            }
        }
        Ok(all)
    }

    /// The report of a job that was done before a restart, or by an earlier call.
    async fn earlier(&self, turn: &Turn, job: &Job) -> Option<Report> {
        let records =
            Vec::from_iter(job.agents().iter().filter_map(|(key, _)| turn.agent(&turn.agent_id(key))));
        let answered =
            |record: &AgentUpdated| record.answered.clone().filter(|(message, _)| *message == job.message);
        let (record, (_, number)) = records.iter().find_map(|record| Some((record, answered(record)?)))?;
        let answer = turn
            .end_of(&record.session, number)
            .await
            .map_or_else(|why| format!("Its report is lost: {why}"), |ended| ended.answer);
        for tree in records
            .iter()
            .filter(|record| record.worktree && record.answered == answered(record))
            .filter_map(|record| self.worktree(&record.session).ok())
        {
            tree.remove().await;
        }
        Some(Report {
            name: record.name.clone(),
            state: AgentState::Done,
            detail: record.detail.clone(),
            answer,
        })
    }

    pub(super) async fn run(&self, turn: &Turn, job: &Job) -> Report {
        if let Some(report) = self.earlier(turn, job).await {
            return report;
        }
        let agents = match self.enlist(turn, job).await.map_err(halted) {
            Ok(agents) => agents,
            Err((state, detail)) => {
                return Report {
                    name: job.name.clone().unwrap_or("not started".into()),
                    state,
                    detail,
                    answer: String::new(),
                };
            }
        };
        turn.leave_seat();
        let mut attempts =
            join_all(agents.into_iter().map(|(id, delegation)| self.attempt(turn, job, id, delegation)))
                .await;
        let cost = |attempt: &Attempt| {
            turn.agent(&attempt.id).map(|record| {
                (record.spend.nanos, record.usage.all_input().saturating_add(record.usage.output))
            })
        };
        attempts.sort_by_key(|attempt| (attempt.ended.is_err(), cost(attempt)));
        let mut best: Option<Report> = None;
        for attempt in attempts {
            let has_winner = best.as_ref().is_some_and(|best| best.state == AgentState::Done);
            let report = self.conclude(turn, job, attempt, has_winner).await;
            if best.is_none() || report.state == AgentState::Done {
                best = Some(report);
            }
        }
        if turn.depth() == 0 && turn.agents().iter().all(|agent| !agent.state.is_active()) {
            self.worktrees.tidy().await;
        }
        best.expect("at least one agent is enlisted")
    }

    async fn attempt(&self, turn: &Turn, job: &Job, id: SessionId, delegation: Delegation) -> Attempt {
        let (worktree, mut session) =
            (delegation.worktree.as_ref().and_then(|_| self.worktree(&id).ok()), None);
        let work = async {
            let env = turn.env();
            let setup = if let Some(tree) = &worktree {
                tree.create(&*env, "").await.map_err(failure)?.zip(Some(tree))
            } else {
                None
            };
            let agent = &*session.insert(turn.delegate(&delegation).await.map_err(halted)?);
            if let Some((setup, tree)) = setup {
                command(turn, agent, setup)
                    .await
                    .map_err(|(state, why)| (state, format!("its set-up `{setup}` failed: {why}")))?;
                tree.mark_ready(&*env).await.map_err(failure)?;
            }
            let options = TurnOptions { verify: job.verify.clone(), ..TurnOptions::default() };
            let say = |text: &str, key: String| Submission {
                content: vec![Content::text(text)],
                options: options.clone(),
                key: Some(key),
                if_busy: None,
            };
            // Each key starts one turn. If that was over before and is not done, this is a second try.
            let (mut submission, mut tries) = (say(&job.prompt, job.message.clone()), 0);
            loop {
                let was_over = agent.has_ended(submission.key.as_deref().unwrap_or_default());
                match require_done(take_turn(turn, agent, submission).await?) {
                    Err(_) if was_over => tries += 1,
                    other => return other,
                }
                submission = say("Continue.", format!("{}+{tries}", job.message));
            }
        };
        let ended = work.await;
        Attempt { id, worktree, session, ended }
    }

    /// Merges an attempt's work, unless another's has been, and closes it.
    async fn conclude(
        &self,
        turn: &Turn,
        job: &Job,
        Attempt { id, worktree, session, ended }: Attempt,
        is_beaten: bool,
    ) -> Report {
        let outcome = match (&ended, worktree.as_ref().zip(session.as_ref())) {
            _ if is_beaten => Err((AgentState::Stopped, "another attempt was kept".into())),
            (Err(ending), _) => Err(ending.clone()),
            (Ok(_), Some((tree, agent))) => self.merge(turn, job, tree, agent).await,
            (Ok(_), None) => Ok(String::new()),
        };
        let answer = ended.as_ref().map_or_else(
            |_| session.as_deref().map(last_words).unwrap_or_default(),
            |ended| ended.answer.clone(),
        );
        if let Some(agent) = session {
            agent.close().await;
        }
        let (state, mut detail) = outcome.map_or_else(|ending| ending, |merged| (AgentState::Done, merged));
        let (goes, answered) = (
            state == AgentState::Done || is_beaten,
            ended.ok().filter(|_| state == AgentState::Done).map(|ended| (job.message.clone(), ended.turn)),
        );
        detail = shorten(detail.trim_end_matches(['.', '\n']), 2_000);
        detail.extend(
            worktree
                .as_ref()
                .filter(|tree| !goes && tree.path.exists())
                .map(|tree| format!(". Its work is kept in {}", tree.path.display())),
        );
        // Before the worktree goes, so that a restart never finds a job undone and its work gone.
        let is_logged = turn
            .update_agent(&id, |record| {
                (record.state, record.detail, record.answered) = (state, detail.clone(), answered)
            })
            .await
            .is_ok();
        if let Some(tree) = worktree.filter(|_| goes && is_logged) {
            tree.remove().await;
        }
        Report { name: turn.agent(&id).map(|record| record.name).unwrap_or_default(), state, detail, answer }
    }

    /// Three-way, and checked in the worktree before the project is touched.
    async fn merge(
        &self,
        turn: &Turn,
        job: &Job,
        tree: &Worktree,
        agent: &Arc<Session>,
    ) -> Result<String, Ending> {
        let (_alone, env) = (self.merging.lock().await, turn.env());
        let conflict = |why: String| (AgentState::Conflict, format!("nothing was merged, as {why}"));
        let (is_checked, trees, files) =
            match tree.prepare(&*env).await.map_err(|why| failure(format!("cannot merge: {why}")))? {
                Prepared::Conflict(files) => {
                    return Err(conflict(format!(
                        "it and the project have both changed the same lines of {}",
                        named(&files)
                    )));
                }
                Prepared::Nested(folders) => {
                    return Err(conflict(format!(
                        "git cannot merge the repositories within it: {}",
                        named(&folders)
                    )));
                }
                Prepared::Merged { files, .. } if files.is_empty() => return Ok("nothing to merge".into()),
                Prepared::Merged { is_checked, trees, files } => (is_checked, trees, files),
            };
        if let Some(check) = job.verify.as_ref().filter(|_| !is_checked) {
            command(turn, agent, check).await.map_err(|(state, output)| match state {
                AgentState::Failed => {
                    conflict(format!("`{check}` fails with its changes and the project's together: {output}"))
                }
                _ => (state, output),
            })?;
        }
        let effects = Effects {
            writes: files.iter().map(|file| self.worktrees.project.join(file)).collect(),
            ..Effects::default()
        };
        let needs = env.needs(&effects);
        if !needs.is_empty() {
            return Err(conflict(format!(
                "that needs {}, which the sandbox does not give",
                Rule::list(&needs)
            )));
        }
        turn.recorded(&effects, tree.apply(&*env, &trees))
            .await
            .map_err(halted)?
            .map_err(|why| conflict(format!("the project changed meanwhile: {why}")))?;
        Ok(format!("merged {}", named(&files)))
    }
}
