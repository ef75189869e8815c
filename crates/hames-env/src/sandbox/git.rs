//! Where a project keeps its repository, and which files of that would run code at the user's next `git`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_SUBMODULE_DEPTH: usize = 8;

/// The path that a one-line file of git's holds, relative to that file's folder.
fn named_in(file: &Path) -> Option<PathBuf> {
    let text = file.is_file().then(|| fs::read_to_string(file).ok())??;
    fs::canonicalize(file.parent()?.join(text.trim_start_matches("gitdir:").trim())).ok()
}

fn setting(git: &Path, name: &str) -> Option<String> {
    let config = git.join("config");
    let text = config.is_file().then(|| fs::read_to_string(config).ok())??;
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs
        .rfind(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches('"').into())
}

/// The repository that holds `folder`. Anyone can leave a `.git` in a shared folder such as `/tmp`, which
/// would then be writable as a project, so such a folder counts only for work that starts in it.
pub fn git_root(folder: &Path) -> Option<&Path> {
    let is_shared = |root: &Path| root.metadata().is_ok_and(|root| root.mode() & 0o1002 == 0o1002);
    folder.ancestors().find(|root| root.join(".git").exists() && (*root == folder || !is_shared(root)))
}

/// The project's own git folder, then the one that it shares with other worktrees, if that is another.
/// A `.git` file can name any folder, so that folder must name the project back.
pub fn git_folders(project: &Path) -> Vec<PathBuf> {
    let dot_git = project.join(".git");
    if dot_git.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return vec![dot_git];
    }
    let Some(own) = named_in(&dot_git).filter(|own| !own.starts_with(project)) else { return Vec::new() };
    if named_in(&own.join("gitdir")) == Some(dot_git) {
        let shared = own
            .ancestors()
            .nth(2)
            .map(PathBuf::from)
            .filter(|shared| named_in(&own.join("commondir")).as_ref() == Some(shared));
        return [own].into_iter().chain(shared).collect();
    }
    let checkout = setting(&own, "worktree").and_then(|checkout| fs::canonicalize(own.join(checkout)).ok());
    Vec::from_iter((checkout.as_deref() == Some(project)).then_some(own))
}

/// Hooks, configuration, and the files that could point git at others.
pub fn git_guarded(project: &Path, folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut guarded = Vec::from_iter(Some(project.join(".git")).filter(|file| file.is_file()));
    let mut pending: Vec<_> = folders.iter().map(|folder| (folder.clone(), 0)).collect();
    while let Some((folder, depth)) = pending.pop() {
        let children = |folder: PathBuf| {
            let entries =
                fs::read_dir(folder).into_iter().flatten().flatten().filter(|_| depth < MAX_SUBMODULE_DEPTH);
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| (entry.path(), depth + 1))
                .collect::<Vec<_>>()
        };
        // A submodule's name may hold slashes.
        if depth > 0 && !folder.join("HEAD").exists() {
            pending.extend(children(folder));
            continue;
        }
        guarded.extend(
            ["hooks", "config", "config.worktree", "commondir", "gitdir"].map(|name| folder.join(name)),
        );
        if depth > 0
            && folder.ancestors().nth(2).is_some_and(|shared| setting(shared, "worktreeConfig").is_some())
        {
            let _ = fs::File::create_new(folder.join("config.worktree"));
        }
        if folder.join("config").exists() {
            // What does not exist cannot be made read-only.
            let _ = fs::create_dir(folder.join("hooks"));
            setting(&folder, "worktreeConfig").map(|_| fs::File::create_new(folder.join("config.worktree")));
            let checkout =
                setting(&folder, "worktree").map_or(project.into(), |checkout| folder.join(checkout));
            guarded.extend(
                setting(&folder, "hooksPath")
                    .filter(|hooks| !matches!(&**hooks, "" | "."))
                    .map(|hooks| checkout.join(hooks)),
            );
            guarded.extend(Some(checkout.join(".git")).filter(|file| file.is_file()));
            pending.extend(["modules", "worktrees"].into_iter().flat_map(|name| children(folder.join(name))));
        }
    }
    guarded
}

/// In a main repository, a `commondir` would send git to a configuration that a command wrote. As it does
/// not exist, no mount can guard it.
pub fn set_aside_redirection(project: &Path) {
    let _almost_never_there =
        fs::rename(project.join(".git/commondir"), project.join(".git/commondir.blocked"));
}
