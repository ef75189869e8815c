//! A session's files, which follow it from worker to worker.
//!
//! The checkpoint is a patch on the commit that the session started from. It is committed before the result of each
//! call that may write is logged, so what the model knows to be done is never lost without its being told.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::Checkpoints;
use hames_kernel::shorten;
use hames_protocol::methods::{Restoration, RestoreParams};
use hames_protocol::{Effects, Fragment, SessionId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::Worker;
use super::custody::Custody;
use crate::fleet::{Result, failed, invalid, query};
use crate::results::NOT_PUSHED;
use crate::site::Site;
use crate::terms::Terms;

const SCRIPT: &str = include_str!("workspace.sh");
const GIT_TIME: Duration = Duration::from_secs(900);
const MAX_PATCH: u64 = 64 << 20;
const MAX_NAMED: usize = 30;
/// For so long, a session that comes back to this worker finds all of its files.
const KEPT_FOR: Duration = Duration::from_secs(3_600);
/// Holds the epoch of the visit that has left the files as the checkpoint has them.
const LEFT: &str = "left";
const JOBS: &str = "whatever background jobs have written since the last call";

pub struct Workspace {
    custody: Arc<Custody>,
    folder: PathBuf,
    push_to: Option<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    base: String,
    /// The checkpoint's.
    tree: String,
    left_out: Vec<String>,
    /// The turn at work, and the tree that it began with.
    turn: (u64, String),
    /// The lines that it has added and removed.
    lines: (u64, u64),
    /// Calls that may be writing.
    running: Vec<String>,
    has_jobs: bool,
    /// The files may differ from the checkpoint.
    is_dirty: bool,
}

/// A row of `fleet.workspaces`, with the patch of its last turn.
#[derive(Default)]
struct Kept<'a> {
    base: String,
    patch: &'a [u8],
    turn: i64,
    turn_patch: Option<&'a [u8]>,
    unsaved: Vec<String>,
    left_out: Vec<String>,
    told: String,
    epoch: i64,
}

fn describe(effects: &Effects) -> String {
    let runs =
        effects.runs.iter().map(|command| format!("what the command `{}` wrote", shorten(command, 200)));
    let writes = effects.writes.iter().map(|path| format!("the change to {}", path.display()));
    Vec::from_iter(runs.chain(writes)).join(", ").replace('\0', "")
}

fn note(epoch: u64, unsaved: &[String], left_out: &[String]) -> String {
    let list = |heading: &str, items: &[String]| {
        let more = items.len().checked_sub(MAX_NAMED + 1).map(|more| format!("\n- and {} more", more + 1));
        let lines: String =
            items.iter().take(MAX_NAMED).map(|item| format!("\n- {item}")).chain(more).collect();
        if items.is_empty() { lines } else { format!("\n{heading}{lines}") }
    };
    let lost = list("These changes to files are lost:", unsaved)
        + &list("These paths, which git ignores or cannot hold, are gone:", left_out);
    if lost.is_empty() {
        return lost;
    }
    format!(
        "You have moved to another machine (move {epoch}), and the project was restored from its last checkpoint. \
         What you had committed is there as uncommitted changes. Effects outside the project are not undone.{lost}"
    )
}

/// The lines that a patch adds and removes. Within a hunk, no other line starts as these do.
fn lines(patch: &[u8]) -> (u64, u64) {
    let (mut in_hunk, mut counts) = (false, (0, 0));
    for line in patch.split(|byte| *byte == b'\n') {
        in_hunk = line.starts_with(b"@@") || (in_hunk && !line.starts_with(b"diff "));
        counts.0 += u64::from(in_hunk && line.starts_with(b"+"));
        counts.1 += u64::from(in_hunk && line.starts_with(b"-"));
    }
    counts
}

fn discard(path: &Path) -> std::io::Result<()> {
    // Moved first: a frozen worker on this machine may still have commands in it.
    let aside = path.with_extension(format!("old-{}", crate::vault::new_id()));
    match std::fs::rename(path, &aside) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        moved => moved.map(|()| drop(tokio::task::spawn_blocking(move || std::fs::remove_dir_all(aside)))),
    }
}

impl Workspace {
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    fn repository(&self, epoch: i64) -> PathBuf {
        self.folder.join(format!("git-{epoch}"))
    }

    fn branch(&self) -> String {
        format!("hames/{}", self.custody.address.session)
    }

    #[allow(clippy::disallowed_methods, reason = "the worker's own git, which is waited for")]
    async fn run(&self, operation: &str, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, String> {
        let variables = self.custody.worker.fleet.variables.iter();
        let mut command = tokio::process::Command::new("bash");
        command
            .args(["-c", SCRIPT, "workspace", operation])
            .arg(self.repository(self.custody.fence()))
            .arg(self.files())
            .args(arguments);
        command
            .env_clear()
            .envs(variables.filter(|(name, _)| !name.starts_with("HAMES_") && !name.ends_with("_API_KEY")));
        command
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let run = async {
            let (mut child, mut output) = (command.spawn()?, Vec::new());
            let (stdin, stdout) =
                child.stdin.take().zip(child.stdout.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
            let write = async { { stdin }.write_all(input).await };
            let read = async { { stdout }.take(MAX_PATCH + 1).read_to_end(&mut output).await };
            let (_the_status_tells, read, ended) = tokio::join!(write, read, child.wait_with_output());
            read.and(ended).map(|ended| (ended, output))
        };
        let ended = tokio::time::timeout(GIT_TIME, run)
            .await
            .map_err(|_| format!("git took more than {GIT_TIME:?}"))?;
        match ended.map_err(|error| format!("cannot run bash and git: {error}"))? {
            (_, output) if output.len() as u64 > MAX_PATCH => Err(format!(
                "the changes come to more than {} MB; have .gitignore name what is generated",
                MAX_PATCH >> 20
            )),
            (ended, output) if ended.status.success() => Ok(output),
            (ended, _) => Err(shorten(String::from_utf8_lossy(&ended.stderr).trim(), 600)),
        }
    }

    async fn git(&self, operation: &str, arguments: &[&str], input: &[u8]) -> Result<String, String> {
        self.run(operation, arguments, input)
            .await
            .map(|output| String::from_utf8_lossy(&output).trim().into())
    }

    /// Also returns what the model is to be told.
    pub async fn open(
        custody: Arc<Custody>,
        site: &Site,
        terms: &Terms,
    ) -> Result<(Arc<Self>, Option<Fragment>)> {
        let (url, reference) = terms.repository().unwrap_or_default();
        let folder = site.folder.join("sessions").join(custody.address.session.as_str());
        let own =
            Self { custody, folder, push_to: terms.pushes().then(|| url.into()), state: Mutex::default() };
        let (custody, fleet) = (&own.custody, &own.custody.worker.fleet);
        let sql = "SELECT base, w.patch, w.turn, c.patch, unsaved, left_out, note, epoch
            FROM fleet.workspaces w LEFT JOIN fleet.changes c USING (session, turn) WHERE session = $1";
        let kept = query!(fleet, sql, custody.key)?.pop();
        let Kept { mut base, patch, turn, turn_patch, unsaved, mut left_out, mut told, epoch } = kept
            .as_ref()
            .map(|row| Kept {
                base: row.get(0),
                patch: row.get(1),
                turn: row.get(2),
                turn_patch: row.get(3),
                unsaved: row.get(4),
                left_out: row.get(5),
                told: row.get(6),
                epoch: row.get(7),
            })
            .unwrap_or_default();

        let unusable =
            |error: std::io::Error| failed(format!("cannot use {}: {error}", own.folder.display()));
        let unrestored = |why| failed(format!("cannot restore the workspace: {why}"));
        let left = std::fs::read_to_string(own.folder.join(LEFT))
            .ok()
            .and_then(|text| text.split_once(' ').map(|(epoch, tree)| (epoch.parse(), tree.to_owned())));
        let is_intact = |(left, _): &(Result<i64, _>, String)| {
            *left == Ok(epoch)
                && std::fs::remove_file(own.folder.join(LEFT)).is_ok()
                && std::fs::rename(own.repository(epoch), own.repository(custody.fence())).is_ok()
        };
        let tree = match left.filter(is_intact) {
            Some((_, tree)) => tree,
            None => {
                discard(&own.folder).and_then(|()| std::fs::create_dir_all(&own.folder)).map_err(unusable)?;
                let cloned = own.git("clone", &[url, reference, &base, &own.branch()], b"").await;
                base = cloned.map_err(|why| {
                    invalid(format!(
                        "cannot clone {url}: {why}; check the URL, and the workers' git credentials"
                    ))
                })?;
                told = Some(note(custody.epoch, &unsaved, &std::mem::take(&mut left_out)))
                    .filter(|note| !note.is_empty())
                    .unwrap_or(told);
                own.git("restore", &[&base], patch).await.map_err(unrestored)?
            }
        };
        let before = match turn_patch {
            Some(patch) => own.git("before", &[&tree], patch).await.map_err(unrestored)?,
            None => tree.clone(),
        };
        let sql = "INSERT INTO fleet.workspaces (session, epoch, base) SELECT $1, $2, $3 WHERE fleet.holds($1, $2)
            ON CONFLICT (session) DO UPDATE SET epoch = $2, unsaved = '{}', left_out = $4, note = $5 RETURNING epoch";
        query!(fleet, sql, custody.key, custody.fence(), base, left_out, told)?
            .pop()
            .ok_or_else(|| custody.lose())?;
        let lines = lines(turn_patch.unwrap_or_default());
        *own.state.lock().await =
            State { base, tree, left_out, turn: (turn as u64, before), lines, ..State::default() };
        Ok((own.into(), (!told.is_empty()).then(|| Fragment::new("workspace", told))))
    }

    async fn save(&self, state: &mut State) -> Result<(), String> {
        let unsaved = |why: String| {
            format!(
                "the workspace has no new checkpoint, so its changes would not outlast this worker: {why}"
            )
        };
        let listing = self.git("snapshot", &[], b"").await.map_err(unsaved)?;
        let (tree, left_out) = listing.split_once('\n').unwrap_or((&listing, ""));
        let left_out = Vec::from_iter(left_out.lines().take(10 * MAX_NAMED).map(String::from));
        let (mut whole, mut of_turn) = (None, None);
        if tree != state.tree {
            whole = Some(self.run("patch", &[&state.base, tree], b"").await.map_err(unsaved)?);
            of_turn = Some(self.run("patch", &[&state.turn.1, tree], b"").await.map_err(unsaved)?);
        }
        let sql = "WITH saved AS (
                UPDATE fleet.workspaces SET patch = coalesce($3, patch), turn = CASE WHEN $3 IS NULL THEN turn ELSE $4 END, unsaved = $6, left_out = $7
                WHERE session = $1 AND fleet.holds($1, $2) RETURNING session
            ), changed AS (
                INSERT INTO fleet.changes SELECT session, $4, $5 FROM saved WHERE $5::bytea IS NOT NULL
                ON CONFLICT (session, turn) DO UPDATE SET patch = $5
            ) SELECT FROM saved";
        let (custody, turn) = (&self.custody, state.turn.0 as i64);
        let running =
            Vec::from_iter(state.running.iter().map(String::as_str).chain(state.has_jobs.then_some(JOBS)));
        let saved = query!(
            custody.worker.fleet,
            sql,
            custody.key,
            custody.fence(),
            whole,
            turn,
            of_turn,
            running,
            left_out
        );
        saved
            .and_then(|mut rows| rows.pop().ok_or_else(|| custody.lose()))
            .map_err(|error| unsaved(error.message))?;
        state.lines = of_turn.as_deref().map_or(state.lines, lines);
        (state.tree, state.left_out, state.is_dirty) = (tree.into(), left_out, !running.is_empty());
        Ok(())
    }

    /// Once the session's processes have ended.
    pub async fn close(&self) {
        let state = &mut *self.state.lock().await;
        (state.running, state.has_jobs) = (Vec::new(), false);
        if self.custody.fault.lock().is_none() && (!state.is_dirty || self.save(state).await.is_ok()) {
            let _or_it_is_restored =
                std::fs::write(self.folder.join(LEFT), format!("{} {}", self.custody.epoch, state.tree));
        }
    }
}

#[async_trait]
impl Checkpoints for Workspace {
    async fn begin(&self, _: &SessionId, turn: u64, has_jobs: bool) {
        let mut state = self.state.lock().await;
        (state.has_jobs, state.running) = (has_jobs, Vec::new());
        if state.turn.0 != turn {
            (state.turn, state.lines) = ((turn, state.tree.clone()), (0, 0));
        }
    }

    async fn before(&self, effects: &Effects) -> Result<(), String> {
        let (mut state, custody, call) = (self.state.lock().await, &self.custody, describe(effects));
        state.running.push(call.clone());
        state.is_dirty = true;
        let sql = "UPDATE fleet.workspaces SET unsaved = array_remove(unsaved, $3) || $3::text WHERE session = $1 AND fleet.holds($1, $2)";
        query!(custody.worker.fleet, sql, custody.key, custody.fence(), call)
            .map(drop)
            .map_err(|error| error.message)
    }

    async fn after(&self, effects: &Effects, has_jobs: bool) -> Result<(), String> {
        let (state, call) = (&mut *self.state.lock().await, describe(effects));
        state.running.iter().position(|running| *running == call).map(|at| state.running.remove(at));
        state.has_jobs = has_jobs;
        self.save(state).await
    }

    async fn end(&self) -> Result<(u64, u64), String> {
        let state = &mut *self.state.lock().await;
        state.running.clear();
        // A turn that only moves on has not ended.
        if self.custody.ended.is_cancelled() {
            return Ok(state.lines);
        }
        // Before a push too, as it tells whether this worker still has the session.
        if state.is_dirty || self.push_to.is_some() {
            self.save(state).await?;
        }
        if let Some(url) = &self.push_to {
            let (branch, message) =
                (self.branch(), format!("Apply the work of hames session {}", self.custody.address.session));
            let pushed = self.git("push", &[url, &branch, &state.base, &state.tree, &message], b"").await;
            pushed.map_err(|why| {
                let session = &self.custody.address.session;
                format!("the branch {branch} {NOT_PUSHED}: {why}; `hames diff {session}` has the changes")
            })?;
        }
        Ok(state.lines)
    }

    async fn diff(&self, _: &SessionId, _: Option<u64>, _: bool) -> Result<String, String> {
        Err("the gateway has a session's changes".into())
    }

    async fn restore(&self, _: &RestoreParams, _: &[u64]) -> Result<Option<Restoration>, String> {
        Ok(None)
    }
}

/// Removes the workspaces that no session has used for a while.
pub async fn tidy(worker: &Worker) -> Infallible {
    let is_old = |entry: &std::fs::DirEntry| {
        entry
            .metadata()
            .and_then(|own| own.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR))
    };
    loop {
        for (tenant, site) in &worker.sites {
            for entry in
                std::fs::read_dir(site.folder.join("sessions")).into_iter().flatten().flatten().filter(is_old)
            {
                let sql = "SELECT FROM hames.sessions WHERE tenant = $1 AND id = $2 AND hames.lives(writer)";
                if query!(worker.fleet, sql, tenant, entry.file_name().to_string_lossy())
                    .is_ok_and(|rows| rows.is_empty())
                    && is_old(&entry)
                {
                    let _next_time = discard(&entry.path());
                }
            }
        }
        tokio::time::sleep(KEPT_FOR / 6).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_of_hunks_are_counted() {
        let patch = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -1 +1,2 @@\n--- rule\n+a\n+++b\ndiff --git a/g b/g\n--- a/g\n+++ b/g\n@@ -0,0 +1 @@\n+c\n";
        assert_eq!(lines(patch.as_bytes()), (3, 1));
    }
}
