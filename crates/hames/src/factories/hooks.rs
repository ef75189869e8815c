//! Gathers the hooks of all files, and decides which of them may run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames_bridge::hooks::{FOLDERS, Hook, Hooks, Runner, Session, Source, mentions_guard};
use hames_kernel::rules::wildcard;
use hames_protocol::methods::Loaded;
use serde::Deserialize;

use crate::compose::credentials;
use crate::config::{Level, suggestion};
use crate::{Part, Row, Wiring};

const ALLOWS: &str = "these hooks to run outside the sandbox with all of your rights, \
    as does whatever they start, such as tests that the agent can change";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Hooks whose names hold one of these are left out.
    skip: Vec<String>,
}

impl Wiring<'_> {
    fn hooks(&self) -> &[(Level, Arc<Hook>)] {
        self.hooks.get_or_init(|| {
            let (project, mut all) = (&self.project, Vec::new());
            let mut add =
                |level, origin: &str, folder: &Path, base: &Path, event: &str, listed: &_, variables| {
                    let (origin, folder, home) = (origin.into(), folder.into(), self.home());
                    let source = Arc::new(Source {
                        origin,
                        folder,
                        base: base.into(),
                        project: project.clone(),
                        home,
                        variables,
                    });
                    let hooks = Hook::all(event, listed, &source, &|rule| {
                        self.claudes_rule(rule, false, base, project)
                    });
                    all.extend(hooks.into_iter().map(|hook| (level, Arc::new(hook))));
                };
            for (event, listed, origin, level) in self.table.hooks() {
                add(level, origin, project, project, event, listed, Vec::new());
            }
            // The person has read these when they trusted their package.
            for package in &self.packages {
                for (event, listed) in &package.contents.hooks {
                    add(
                        Level::User,
                        &format!("the plugin {}", package.name()),
                        project,
                        project,
                        event,
                        listed,
                        package.variables(),
                    );
                }
            }
            let mut are_claudes_off = false;
            for (file, json) in self.foreign.iter().filter_map(|file| Some((file, file.json.as_ref().ok()?)))
            {
                // A project's file cannot switch off the guards of another.
                let is_off = json["disableAllHooks"] == true || (are_claudes_off && !file.is_cursors());
                are_claudes_off |= is_off && file.level == Level::User;
                let is_projects = file.path.parent() != Some(&file.base);
                let base = if is_projects { &file.base } else { project };
                let folder = if file.is_cursors() { &file.base } else { base };
                for (event, listed) in json["hooks"].as_object().into_iter().flatten().filter(|_| !is_off) {
                    add(
                        file.level,
                        &file.path.display().to_string(),
                        folder,
                        base,
                        event,
                        listed,
                        Vec::new(),
                    );
                }
            }
            all
        })
    }

    /// What commands must not change, as it restricts them or runs outside the sandbox.
    pub(crate) fn guarded(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.foreign.iter().map(|file| file.path.clone()).collect();
        for (_, hook) in self.hooks() {
            let folders = FOLDERS.map(|folder| hook.source.base.join(folder));
            let whole = |path: &PathBuf| {
                folders.iter().find(|folder| path.starts_with(folder)).unwrap_or(path).clone()
            };
            paths.extend(hook.scripts.iter().map(|script| whole(&script.path)));
        }
        paths.sort();
        paths.dedup();
        paths
    }
}

/// What the person reads. It names no absolute path, so that worktrees share the trust.
fn to_trust(hooks: &[&Arc<Hook>], project: &Path) -> String {
    let mut text: String = hooks.iter().map(|hook| format!("{}\n", hook.written)).collect();
    let scripts: BTreeMap<_, _> =
        hooks.iter().flat_map(|hook| &hook.scripts).map(|script| (&script.path, script)).collect();
    for (path, script) in scripts {
        let content = script.text.as_deref().unwrap_or("(This is long or not text; read it yourself.)");
        let path = path.strip_prefix(project).unwrap_or(path).display();
        text += &format!("\n## {path}, SHA-256 {}\n{}\n", script.hash, content.trim_end());
    }
    text
}

/// The hooks that wait for trust.
fn untrusted<'a>(hooks: &[&'a (Level, Arc<Hook>)], wiring: &Wiring) -> Result<Vec<&'a Arc<Hook>>, String> {
    let mut by_file: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (level, hook) in hooks {
        // A hook of the user's may run a script that came with the project.
        let is_projects = *level == Level::Project || (*level == Level::User && !hook.scripts.is_empty());
        if is_projects && (hook.fault().is_none() || hook.is_guard()) {
            by_file.entry(hook.source.origin.as_str()).or_default().push(hook);
        }
    }
    by_file.retain(|origin, hooks| !wiring.trusts(origin, ALLOWS, &to_trust(hooks, &wiring.project), false));
    let all: Vec<_> = by_file.into_values().flatten().collect();
    match all.iter().find(|hook| hook.is_guard() && wiring.setup.headless) {
        Some(guard) => Err(format!(
            "{} has the guard hook `{}`, which is not trusted as it is now, and hames does not work without it. \
             Read it with `hames trust`, or pass --trust-project; --bare leaves it out",
            guard.source.origin, guard.name
        )),
        None => Ok(all),
    }
}

fn broken_files(wiring: &Wiring) -> Result<Vec<Loaded>, String> {
    let mut listed = Vec::new();
    for (file, why) in wiring.foreign.iter().filter_map(|file| Some((file, file.json.as_ref().err()?))) {
        if mentions_guard(&file.text) || ["\"deny\"", "\"ask\""].iter().any(|list| file.text.contains(list)) {
            return Err(format!(
                "{why}. It has guard hooks or rules that restrict, so mend it, or pass --bare"
            ));
        }
        wiring.notices.borrow_mut().push(format!("{why}; it is left out"));
        let (name, origin) = ("the whole file".into(), file.path.display().to_string());
        listed.push(Loaded { kind: "hook".into(), name, origin, note: why.clone(), skipped: true });
    }
    Ok(listed)
}

fn runner(wiring: &Wiring) -> Runner {
    let variables = credentials::without_provider_keys(wiring);
    let mut programs = variables
        .get("PATH")
        .into_iter()
        .flat_map(|path| path.split(':'))
        .map(|folder| Path::new(folder).join("bash"));
    let bash = programs.find(|bash| bash.is_absolute() && bash.is_file());
    let proxies = variables.clone();
    Runner {
        launcher: wiring.outside("hooks"),
        shell: bash.map_or("/bin/sh".into(), |bash| bash.display().to_string()),
        post: Box::new(move |address, headers, body| {
            let proxies = proxies.clone();
            Box::pin(async move { hames_models::post(&address, &headers, body, &proxies).await })
        }),
        variables,
        mcp: wiring.mcp.clone(),
    }
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let Settings { skip } = row.settings()?;
    // Other agents' files gain keys that hames does not know, so only its own are held to this.
    for (event, listed, origin, _) in wiring.table.hooks() {
        if let Some(key) = Hook::unknown_key(listed) {
            let hint = suggestion(key, &Vec::from_iter(Hook::KEYS.split(' ')));
            return Err(format!("{origin}: unknown key `{key}` in `hooks.{event}`; {hint}"));
        }
    }
    let mut listed = [broken_files(wiring)?, wiring.foreign_rules.clone()].concat();
    if listed.is_empty() && wiring.hooks().is_empty() {
        return Ok(Part::Several(Vec::new()));
    }
    let is_wanted = |hook: &Hook| !skip.iter().any(|part| wildcard(&format!("*{part}*"), &hook.name));
    let wanted: Vec<_> = wiring.hooks().iter().filter(|(_, hook)| is_wanted(hook)).collect();
    let (waiting, runner, mut active) = (untrusted(&wanted, wiring)?, runner(wiring), Vec::new());
    for (_, hook) in wiring.hooks() {
        let (name, origin) = (hook.name.clone(), hook.source.origin.clone());
        let (note, skipped) = match hook.fault().or(runner.launcher.as_ref().err().map(String::as_str)) {
            _ if !is_wanted(hook) => (format!("`parts.{}.skip` names it", row.id), true),
            _ if waiting.iter().any(|other| Arc::ptr_eq(other, hook)) => {
                ("it is not trusted; read it with `hames trust`".into(), true)
            }
            Some(why) if hook.is_idle() => (why.into(), true),
            Some(why) => {
                let result = if hook.is_guard() { "denies what it guards" } else { "is left out" };
                let remedy = format!("mend it, or name it in `parts.{}.skip`", row.id);
                wiring
                    .notices
                    .borrow_mut()
                    .push(format!("{origin}: the hook `{name}` {result}: {why}; {remedy}"));
                (if hook.is_guard() { format!("it {result}: {why}") } else { why.into() }, !hook.is_guard())
            }
            None => (if hook.is_guard() { "guard" } else { "" }.into(), false),
        };
        active.extend((!skipped).then(|| hook.clone()));
        listed.push(Loaded { kind: "hook".into(), name, origin, note, skipped });
    }
    let (mode, has_any) = (wiring.mode.clone(), !active.is_empty());
    let session = Session {
        folder: wiring.folder.clone(),
        logs: wiring.host.data_folder.join("sessions"),
        model: wiring.model.get().map(|model| model.profile().name()).unwrap_or_default(),
        role: wiring.role.clone(),
        mode: Box::new(move || mode.get()),
        covers: hames_policy::covers,
    };
    let hooks = Arc::new(Hooks::new(active, listed, runner, session));
    let at_work =
        [Part::Policy(hooks.clone()), Part::Observer(hooks.clone())].into_iter().filter(|_| has_any);
    Ok(Part::Several(at_work.chain([Part::Context(hooks)]).collect()))
}
