use std::path::Path;
use std::time::Duration;

use hames_protocol::Hash;

use super::{Checked, Report, outcome, same};
use crate::new_session_id;
use crate::parts::{Change, Command, Entry, Env, EnvError};

const POLL: Duration = Duration::from_millis(50);

/// Runs the suite in a folder that it makes in `project`, and then removes.
pub async fn check_env(env: &dyn Env, project: &Path) -> Report {
    let (name, mut report) = (format!("conformance-{}", new_session_id()), Report::new());
    macro_rules! run {
        ($($check:ident),*) => {$(
            let check = async {
                let folder = env.resolve(&project.join(&name).join(stringify!($check))).await?.path;
                env.write(vec![change(&folder.join("first"), None, Some(b"1"))]).await?;
                $check(env, &folder).await
            };
            report.push((stringify!($check), outcome(check).await));
        )*};
    }
    run!(
        files_come_back_byte_for_byte,
        a_write_makes_all_changes_or_none,
        links_resolve_to_the_real_file,
        a_command_gives_its_output_and_exit_code,
        a_command_never_starts_in_another_folder,
        output_arrives_while_a_command_runs,
        a_kill_ends_every_process_of_the_job
    );
    let removed = async { run(env, project, &format!("rm -r {name}")).await.map(drop) };
    report.push(("its_files_can_be_removed", outcome(removed).await));
    report
}

fn change(path: &Path, before: Option<&[u8]>, after: Option<&[u8]>) -> Change {
    Change { path: path.into(), expected: before.map(Hash::of), content: after.map(Vec::from), like: None }
}

async fn start(env: &dyn Env, folder: &Path, text: &str) -> Result<u32, EnvError> {
    env.spawn(Command { text: text.into(), folder: folder.into(), terminal: false, output_limit: 10_000 })
        .await
}

/// Follows a job until it exits, or has printed `enough`.
async fn follow(env: &dyn Env, job: u32, enough: &str) -> Checked<(String, Option<i32>)> {
    let mut said = String::new();
    loop {
        let poll = env.poll(job, POLL).await?;
        let (head, _, tail) = poll.output.parts();
        said += &String::from_utf8_lossy(&[head, tail].concat());
        if poll.exit.is_some() || said == enough {
            return Ok((said, poll.exit.map(|exit| exit.code)));
        }
    }
}

async fn run(env: &dyn Env, folder: &Path, text: &str) -> Checked<(String, Option<i32>)> {
    follow(env, start(env, folder, text).await?, "\0").await
}

async fn files_come_back_byte_for_byte(env: &dyn Env, folder: &Path) -> Checked {
    let (path, bytes) = (folder.join("new folder/é 'x'"), b"\xef\xbb\xbf\r\n\0\xff");
    same("a missing file", env.read(&path).await?, Entry::Missing)?;
    env.write(vec![change(&path, None, Some(bytes))]).await?;
    same("the file", env.read(&path).await?, Entry::File(bytes.into()))?;
    same(
        "its folder's folder",
        env.read(folder).await?,
        Entry::Folder(vec!["first".into(), "new folder/".into()]),
    )?;
    env.write(vec![change(&path, Some(bytes), None)]).await?;
    same("a removed file", env.read(&path).await?, Entry::Missing)
}

async fn a_write_makes_all_changes_or_none(env: &dyn Env, folder: &Path) -> Checked {
    let (first, second) = (folder.join("first"), folder.join("second"));
    for wrong in [None, Some(&b"other"[..])] {
        let both = vec![change(&second, None, Some(b"2")), change(&first, wrong, Some(b"3"))];
        same(
            "a write over what was not expected",
            env.write(both).await,
            Err(EnvError::Changed(first.clone())),
        )?;
    }
    let found = (env.read(&first).await?, env.read(&second).await?);
    same("the files after that", found, (Entry::File(b"1".into()), Entry::Missing))
}

/// Rules are about real paths.
async fn links_resolve_to_the_real_file(env: &dyn Env, folder: &Path) -> Checked {
    same(
        "making links",
        run(env, folder, "mkdir -p a/b && ln -s a/b in && ln -s first link").await?.1,
        Some(0),
    )?;
    for (written, real) in [("link", "first"), ("in/missing", "a/b/missing"), ("in/../c", "a/c")] {
        same(written, env.resolve(&folder.join(written)).await?.path, folder.join(real))?;
    }
    Ok(())
}

async fn a_command_gives_its_output_and_exit_code(env: &dyn Env, folder: &Path) -> Checked {
    let found = run(env, folder, "cat - first; echo ' and errors' >&2; exit 7").await?;
    same("a command that also reads its input", found, ("1 and errors\n".into(), Some(7)))
}

async fn a_command_never_starts_in_another_folder(env: &dyn Env, folder: &Path) -> Checked {
    let gone = folder.join("gone");
    same("a start in a missing folder", start(env, &gone, "true").await, Err(EnvError::NoFolder(gone)))
}

async fn output_arrives_while_a_command_runs(env: &dyn Env, folder: &Path) -> Checked {
    let job = start(env, folder, "echo early; until [ -e go ]; do sleep 0.02; done; echo late").await?;
    same("the first output", follow(env, job, "early\n").await?, ("early\n".into(), None))?;
    same("whether it is listed", env.jobs().await?.iter().any(|listed| listed.id == job), true)?;
    env.write(vec![change(&folder.join("go"), None, Some(b""))]).await?;
    same("the rest, once", follow(env, job, "\0").await?, ("late\n".into(), Some(0)))
}

async fn a_kill_ends_every_process_of_the_job(env: &dyn Env, folder: &Path) -> Checked {
    let stubborn = "(trap '' TERM HUP INT; echo up; while sleep 0.02; do echo >>beats; done) & wait";
    let job = start(env, folder, stubborn).await?;
    follow(env, job, "up\n").await?;
    env.kill(job).await?;
    let before = env.read(&folder.join("beats")).await?;
    tokio::time::sleep(6 * POLL).await;
    same(
        "whether a child that ignores SIGTERM went on",
        env.read(&folder.join("beats")).await? != before,
        false,
    )
}
