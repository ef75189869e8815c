//! An agent's git worktree. Git runs in its parent's sandbox, as a repository's configuration can start programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hames_kernel::parts::{Command, Env};

const OUTPUT_LIMIT: usize = 1 << 20;
/// Git numbers the entries of worktrees without a lock.
static CREATING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Where a project's worktrees go, and how each is made ready.
#[derive(Clone)]
pub struct Worktrees {
    /// The project.
    pub project: PathBuf,
    /// The session's folder within it.
    pub inside: PathBuf,
    /// The folder for them, or why there can be none.
    pub folder: Result<PathBuf, String>,
    /// Where the repository keeps its entry for each.
    pub entries: PathBuf,
    /// A command to run in each new one.
    pub setup: Option<String>,
    /// Patterns of ignored files to copy.
    pub copy: Vec<String>,
}

/// One of them.
pub struct Worktree {
    /// Its real path.
    pub path: PathBuf,
    all: Worktrees,
}

pub enum Prepared {
    Conflict(Vec<String>),
    /// It has files in these repositories of their own.
    Nested(Vec<String>),
    Merged {
        is_checked: bool,
        trees: [String; 2],
        files: Vec<String>,
    },
}

impl Worktrees {
    /// Removes the entries of agents' worktrees that are gone. A sandbox that starts meanwhile would fail to guard them.
    pub(super) async fn tidy(&self) {
        let (Ok(folder), _alone) = (&self.folder, CREATING.lock().await) else { return };
        let is_spent = |entry: &fs::DirEntry| {
            let (name, checkout) =
                (entry.file_name(), fs::read_to_string(entry.path().join("gitdir")).unwrap_or_default());
            let own = fs::canonicalize(folder).unwrap_or_default().join(&name);
            name.as_encoded_bytes().starts_with(b"agent-")
                && Path::new(checkout.trim_end()).starts_with(&own)
                && !own.exists()
        };
        remove(
            fs::read_dir(&self.entries)
                .into_iter()
                .flatten()
                .flatten()
                .filter(is_spent)
                .map(|entry| entry.path())
                .collect(),
        )
        .await;
    }

    /// The one with this name, which need not exist.
    pub fn named(&self, name: &str) -> Result<Worktree, String> {
        let folder = self.folder.clone()?;
        let real = fs::create_dir_all(&folder).and_then(|()| fs::canonicalize(&folder));
        Ok(Worktree {
            path: real.map_err(|error| format!("cannot use {}: {error}", folder.display()))?.join(name),
            all: self.clone(),
        })
    }
}

/// Runs a script to its end, and returns its output.
async fn run(env: &dyn Env, text: String, folder: &Path) -> Result<String, String> {
    let command = Command::new(text, folder.into(), OUTPUT_LIMIT);
    let (job, mut output) = (env.spawn(command).await.map_err(|error| error.to_string())?, Vec::new());
    loop {
        let poll = env.poll(job, Duration::from_secs(60)).await.map_err(|error| error.to_string())?;
        let (head, _, tail) = poll.output.parts();
        output.extend([head, tail].concat());
        if let Some(exit) = poll.exit {
            let text = String::from_utf8_lossy(&output).trim_end().to_owned();
            return if exit.code == 0 { Ok(text) } else { Err(hames_kernel::shorten(&text, 2_000)) };
        }
    }
}

impl Worktree {
    async fn git(&self, env: &dyn Env, words: &[&str]) -> Result<String, String> {
        let quoted =
            |words: &[&str]| shlex::try_join(words.iter().copied()).map_err(|error| error.to_string());
        let [project, worktree, inside] =
            [&self.all.project, &self.path, &self.all.inside].map(|path| quoted(&[&path.to_string_lossy()]));
        let script = format!(
            "project={} worktree={} inside={}\n{}\n{}",
            project?,
            worktree?,
            inside?,
            include_str!("worktree.sh"),
            quoted(words)?
        );
        run(env, format!("(\n{script}\n)"), &self.all.project).await
    }

    /// Makes it, with the project's uncommitted work, unless it is there. Returns the command that has yet to set it up.
    pub async fn create(&self, env: &dyn Env, branch: &str) -> Result<Option<&str>, String> {
        let failed =
            |why: String| format!("cannot make a git worktree of {}: {why}", self.all.project.display());
        let _alone = CREATING.lock().await;
        let state =
            if self.path.exists() { self.git(env, &["state"]).await.map_err(failed)? } else { String::new() };
        if !matches!(&*state, "new" | "ready") {
            remove(vec![self.path.clone(), self.all.entries.join(self.path.file_name().unwrap_or_default())])
                .await;
            let words = Vec::from_iter(
                ["create", branch].into_iter().chain(self.all.copy.iter().map(String::as_str)),
            );
            self.git(env, &words).await.map_err(failed)?;
        }
        Ok(self.all.setup.as_deref().filter(|_| state != "ready"))
    }

    /// Its set-up has succeeded.
    pub async fn mark_ready(&self, env: &dyn Env) -> Result<(), String> {
        self.git(env, &["mark", "ready"]).await.map(drop)
    }

    /// Runs its set-up on the person's own word.
    pub async fn set_up(&self, env: &dyn Env, command: &str) -> Result<(), String> {
        run(env, command.into(), &self.path)
            .await
            .map_err(|output| format!("the worktree's set-up `{command}` failed:\n{output}"))?;
        self.mark_ready(env).await
    }

    pub(super) async fn prepare(&self, env: &dyn Env) -> Result<Prepared, String> {
        let output = self.git(env, &["prepare"]).await?;
        // Git may have warned of something first.
        let mut lines = output.lines().skip_while(|line| {
            !["conflict", "nested", "checked ", "unchecked "].iter().any(|word| line.starts_with(word))
        });
        let (first, files) =
            (Vec::from_iter(lines.next().unwrap_or_default().split(' ')), lines.map(String::from).collect());
        match first[..] {
            ["nested"] => Ok(Prepared::Nested(files)),
            ["conflict"] => Ok(Prepared::Conflict(files)),
            [state, ours, merged] => Ok(Prepared::Merged {
                is_checked: state == "checked",
                trees: [ours.into(), merged.into()],
                files,
            }),
            _ => Err(format!("git said {output:?}")),
        }
    }

    pub(super) async fn apply(&self, env: &dyn Env, [ours, merged]: &[String; 2]) -> Result<(), String> {
        self.git(env, &["apply", ours, merged]).await.map(drop)
    }

    /// Its entry stays until [`Worktrees::tidy`].
    pub(super) async fn remove(&self) {
        remove(vec![self.path.clone()]).await;
    }
}

/// Without git, since the sandbox guards some of a worktree's entry.
async fn remove(folders: Vec<PathBuf>) {
    // Commands can write beside these, so a link there must not be followed.
    let is_real = |folder: &&PathBuf| fs::canonicalize(folder).is_ok_and(|real| real == **folder);
    let remove = move || folders.iter().filter(is_real).for_each(|folder| drop(fs::remove_dir_all(folder)));
    let _what_stays_is_only_in_the_way = tokio::task::spawn_blocking(remove).await;
}
