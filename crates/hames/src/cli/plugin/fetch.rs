//! Brings a package from its source into the cache, and runs none of it.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use hames::packages::{Cache, Package};
use serde_json::Value;

use crate::cli::Failure;

/// Where a package comes from.
#[derive(Debug, PartialEq)]
enum Source<'a> {
    Folder(&'a str),
    Git { url: &'a str, revision: &'a str, path: &'a str },
    Npm(&'a str),
}

impl<'a> Source<'a> {
    fn parse(text: &'a str) -> Result<Self, String> {
        if let Some(spec) = text.strip_prefix("npm:") {
            // Any other kind of spec has npm run the package's `prepare` script.
            let name = spec
                .strip_prefix('@')
                .and_then(|scoped| scoped.split_once('/'))
                .map_or(spec, |(_, name)| name);
            let is_named = name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && !name.contains(['/', ':', '\\'])
                && !spec.contains("@.");
            return if is_named {
                Ok(Self::Npm(spec))
            } else {
                Err(format!("{text:?} is not npm:NAME or npm:NAME@VERSION"))
            };
        }
        let (url, rest) = text.split_once('#').unwrap_or((text, ""));
        let host = url.split_once("://").map(|(_, rest)| rest.split('/').next().unwrap_or_default());
        let is_ssh = url.split_once(':').is_some_and(|(user, _)| user.contains('@') && !user.contains('/'));
        if host.is_none() && !is_ssh {
            return Ok(Self::Folder(text));
        }
        if url.starts_with("http") && host.is_some_and(|host| host.contains('@')) {
            return Err("the lock file would keep the credentials in this URL; leave them out, and let git's credential helper supply them".into());
        }
        let (revision, path) = rest.split_once(':').unwrap_or((rest, ""));
        if [url, revision].iter().any(|word| word.starts_with('-'))
            || !Path::new(path)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(format!("{text:?} is not URL#REF:PATH, with a path inside the repository"));
        }
        Ok(Self::Git { url, revision, path })
    }
}

pub fn is_folder(source: &str) -> bool {
    matches!(Source::parse(source), Ok(Source::Folder(_)))
}

#[expect(clippy::disallowed_methods, reason = "a person's own command, which may ask them for credentials")]
fn run(program: &str, arguments: &[&str], folder: &Path) -> Result<String, Failure> {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file");
    // As when hames runs in a git hook.
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let output = command
        .output()
        .map_err(|error| Failure::failed(format!("cannot run {program}: {error}; install it")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().into());
    }
    Err(Failure::failed(format!("{program} failed:\n{}", String::from_utf8_lossy(&output.stderr).trim())))
}

fn package_json(folder: &Path) -> Value {
    fs::read(folder.join("package.json"))
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        .unwrap_or_default()
}

fn last_name(path: &str) -> &str {
    path.trim_end_matches(['/', '.']).rsplit(['/', ':']).next().unwrap_or_default().trim_end_matches(".git")
}

/// The package, and the source that gives exactly it again. A relative folder starts at `base`.
pub fn fetch(source: &str, base: &Path, cache: &Cache) -> Result<(Package, String), Failure> {
    let scratch = cache.scratch().map_err(Failure::failed)?;
    let here = scratch.path();
    let (folder, name, resolved): (PathBuf, String, _) = match Source::parse(source)
        .map_err(Failure::usage)?
    {
        Source::Folder(folder) => {
            let real = base.join(folder).canonicalize().map_err(|error| {
                Failure::usage(format!(
                    "cannot use the folder {folder}: {error}; a source is a folder, npm:NAME or a git URL, which for a local repository starts with file://"
                ))
            })?;
            (real.clone(), last_name(&real.to_string_lossy()).into(), source.into())
        }
        Source::Git { url, revision, path } => {
            let git = |arguments: &[&str]| {
                run(
                    "git",
                    &[&["-c", "core.hooksPath=/dev/null", "-c", "core.autocrlf=false"], arguments].concat(),
                    here,
                )
            };
            git(&["init", "-q"])?;
            git(&[
                "fetch",
                "-q",
                "--depth=1",
                "--",
                url,
                if revision.is_empty() { "HEAD" } else { revision },
            ])?;
            git(&["checkout", "-q", "FETCH_HEAD"])?;
            let resolved = format!("{url}#{}:{path}", git(&["rev-parse", "HEAD"])?);
            let folder = here.join(path).canonicalize().ok().filter(|real| real.starts_with(here));
            let folder = folder.ok_or_else(|| Failure::usage(format!("{url} has no folder {path}")))?;
            (
                folder,
                last_name(if last_name(path).is_empty() { url } else { path }).into(),
                resolved.trim_end_matches(':').into(),
            )
        }
        Source::Npm(spec) => {
            // A dependency from git or a folder could run a script in spite of the first.
            let inert = ["--ignore-scripts", "--git=false", "--script-shell=false", "--no-bin-links"];
            // Its dependencies go inside it, and so under its hash.
            let whole = [
                "--install-strategy=shallow",
                "--legacy-peer-deps",
                "--omit=dev",
                "--no-audit",
                "--no-fund",
                "--save",
                "--prefix=.",
            ];
            run("npm", &[&["install"], &inert[..], &whole, &["--", spec]].concat(), here)?;
            let name = package_json(here)["dependencies"]
                .as_object()
                .and_then(|all| all.keys().next().cloned())
                .unwrap_or_default();
            let folder = here.join("node_modules").join(&name);
            let resolved =
                format!("npm:{name}@{}", package_json(&folder)["version"].as_str().unwrap_or_default());
            (folder, last_name(&name).into(), resolved)
        }
    };
    Ok((cache.take(&folder, Path::new(source), &name).map_err(Failure::usage)?, resolved))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_told_by_its_form() {
        let git = |url, revision, path| Ok(Source::Git { url, revision, path });
        assert_eq!(Source::parse("https://example.com/a.git"), git("https://example.com/a.git", "", ""));
        assert_eq!(
            Source::parse("git@example.com:a/b#v1:plugins/c"),
            git("git@example.com:a/b", "v1", "plugins/c")
        );
        assert_eq!(Source::parse("npm:@scope/name@^1.2"), Ok(Source::Npm("@scope/name@^1.2")));
        assert_eq!(Source::parse("./a@b:c#d"), Ok(Source::Folder("./a@b:c#d")));
        for wrong in [
            "npm:",
            "npm:--x",
            "npm:a/b",
            "npm:a@file:b",
            "npm:a@.",
            "npm:.",
            "https://u:p@example.com/a",
            "file:///a#--x",
            "file:///a#:../b",
        ] {
            assert!(Source::parse(wrong).is_err(), "{wrong}");
        }
    }
}
