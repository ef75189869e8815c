//! The built-in implementations of the row `env`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hames_env::{Backend, HelperEnv, LocalEnv, Protection, Requirements, Rights, Service, Stance};
use hames_kernel::parts::Env;
use hames_policy::Mode;
use hames_protocol::{Rule, RuleKind};
use serde::Deserialize;

use crate::compose::credentials;
use crate::compose::wiring::sorted;
use crate::config::profile;
use crate::factories::builtins;
use crate::{Host, Row, Wiring};

pub const LOCAL: &str = "local";

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Local {
    backend: Option<Backend>,
    landlock_abi: Option<u8>,
    namespaces: Option<bool>,
    /// Credentials that sandboxed commands get after all.
    pass_variables: Vec<String>,
    services: BTreeMap<String, Service>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Remote {
    /// Runs the `hames` binary at the other end.
    command: Vec<String>,
    /// The project's path there.
    folder: Option<PathBuf>,
}

pub fn remote(Remote { command, folder }: Remote, wiring: &Wiring) -> Result<Arc<dyn Env>, String> {
    if command.is_empty() || folder.as_ref().is_some_and(|folder| folder.is_relative()) {
        return Err(r#"a remote environment needs `parts.env.command`, such as ["ssh", "HOST", "hames"], and its `folder` must be absolute"#.into());
    }
    wiring
        .notices
        .borrow_mut()
        .push(format!("commands run through `{}`, with the rights that they have there", command.join(" ")));
    let command = command.into_iter().map(Into::into).collect();
    Ok(Arc::new(HelperEnv::remote(
        command,
        credentials::without_provider_keys(wiring),
        folder.unwrap_or(wiring.folder.clone()),
    )))
}

/// The keys of [`Local`] that also hold for the sandboxes of plugins.
pub const CHOICE_KEYS: [&str; 3] = ["backend", "landlock_abi", "namespaces"];

/// All that the choice of a sandbox depends on.
pub struct Choice {
    settings: Local,
    host: Host,
    path: String,
    project: PathBuf,
    pub temporary_root: PathBuf,
}

impl Choice {
    fn new(&Local { backend, landlock_abi, namespaces, .. }: &Local, wiring: &Wiring) -> Self {
        let variable = |name: &str| wiring.setup.env.get(name).cloned().unwrap_or_default();
        let temporary_root =
            Some(PathBuf::from(variable("TMPDIR"))).filter(|root| root.is_absolute() && root.is_dir());
        Self {
            settings: Local { backend, landlock_abi, namespaces, ..Local::default() },
            host: wiring.host.clone(),
            path: variable("PATH"),
            project: wiring.project.clone(),
            temporary_root: temporary_root.unwrap_or("/tmp".into()),
        }
    }

    pub fn for_plugins(wiring: &Wiring) -> Result<Self, String> {
        let rows = Row::all(&wiring.table, builtins::ROWS)?;
        Ok(Self::new(&rows.iter().find(|row| row.id == "env").map(Row::known).unwrap_or_default(), wiring))
    }

    pub fn protection(&self) -> Result<Protection, String> {
        Protection::choose(&Requirements {
            backend: self.settings.backend,
            landlock_abi: self.settings.landlock_abi,
            namespaces: self.settings.namespaces.unwrap_or(true),
            binary: &self.host.binary,
            path: &self.path,
            project: &self.project,
            data_folder: &self.host.data_folder,
            temporary_root: &self.temporary_root,
        })
    }
}

pub fn local(mut settings: Local, wiring: &Wiring) -> Result<(Arc<dyn Env>, Option<Protection>), String> {
    let choice = Choice::new(&settings, wiring);
    let protection = protection(&choice, wiring)?;
    for name in
        settings.pass_variables.iter().chain(settings.services.values().map(|service| &service.token_env))
    {
        if let Some(managed) = wiring.managed.iter().find(|managed| !managed.admits_credential(name)) {
            return Err(managed.refusal(&format!("the credential {name}")));
        }
    }
    for (name, service) in &mut settings.services {
        let host =
            service.prepare(&wiring.setup.env).map_err(|why| format!("parts.env.services.{name}: {why}"))?;
        if let Some(managed) = wiring.managed.iter().find(|managed| !managed.ceiling.admits(&host)) {
            return Err(managed.refusal(&format!("{host}, where the service {name} is")));
        }
    }
    for folder in [&wiring.project].into_iter().chain(&wiring.added_folders) {
        let refusing = wiring
            .managed
            .iter()
            .find(|managed| !managed.ceiling.admits(&Rule::new(RuleKind::Write, folder.display())));
        wiring
            .notices
            .borrow_mut()
            .extend(refusing.map(|managed| managed.refusal(&format!("writing in {}", folder.display()))));
    }
    let outside = credentials::without_provider_keys(wiring);
    let mut inside = outside.clone();
    inside.retain(|name, _| !credentials::is_credential(name) || settings.pass_variables.contains(name));
    let env = LocalEnv::new(
        protection.clone(),
        rights(wiring),
        wiring.host.binary.clone(),
        choice.temporary_root,
        (outside, inside),
        settings.services,
    );
    if protection.as_ref().is_some_and(|protection| !protection.guards_in_project) {
        let others: String = env.unguarded().iter().map(|path| format!(", {}", path.display())).collect();
        let notice = format!(
            "the sandbox is Landlock, which cannot keep commands from git's hooks and configuration{others}; bubblewrap can. See `hames sandbox`"
        );
        wiring.notices.borrow_mut().push(notice);
    }
    Ok((Arc::new(env), protection))
}

/// Without a sandbox, nothing runs unasked unless the user chose that.
fn protection(choice: &Choice, wiring: &Wiring) -> Result<Option<Protection>, String> {
    let notice = match (wiring.mode.get(), (wiring.mode.get() != Mode::Full).then(|| choice.protection())) {
        (_, Some(Ok(protection))) => return Ok(Some(protection)),
        (_, None) => "there is no sandbox in full mode: commands run with all of your rights".into(),
        (Mode::Auto, Some(Err(why))) if wiring.setup.headless => {
            return Err(format!(
                "no sandbox works here: {why}. Install bubblewrap and allow user namespaces, or use Linux 5.13 or later with Landlock. \
                 In a container or machine that you can throw away, --mode full needs no sandbox; nor does --mode plan, which only reads"
            ));
        }
        (Mode::Plan, Some(Err(why))) => {
            format!("no sandbox works here ({why}), so plan mode runs no commands")
        }
        (_, Some(Err(why))) => {
            wiring.mode.set(Mode::Ask);
            format!(
                "no sandbox works here ({why}), so the mode is ask, and a command that you approve has all of your rights"
            )
        }
    };
    wiring.notices.borrow_mut().push(notice);
    Ok(None)
}

pub fn rights(wiring: &Wiring) -> Rights {
    let (mode, ceilings) = (
        wiring.mode.clone(),
        wiring.managed.iter().map(|managed| managed.ceiling.clone()).collect::<Vec<_>>(),
    );
    let mut rules =
        sorted(wiring.rules.iter().chain(wiring.managed.iter().flat_map(|managed| &managed.rules)));
    rules
        .allow
        .extend(wiring.added_folders.iter().map(|folder| Rule::new(RuleKind::Write, folder.display())));
    // A skill may name its plugin's scripts.
    let with_skills = wiring.packages.iter().filter(|package| package.contents.feeds("skills"));
    rules.allow.extend(with_skills.map(|package| Rule::new(RuleKind::Read, package.root().display())));
    let (host, setup) = (wiring.host, wiring.setup);
    Rights {
        stance: Box::new(move || match mode.get() {
            Mode::Plan => Stance::ReadOnly,
            Mode::Ask | Mode::Auto => Stance::Confined,
            Mode::Full => Stance::Open,
        }),
        project: wiring.project.clone(),
        only: Some(wiring.folder.clone()).filter(|folder| setup.confined && *folder != wiring.project),
        home: wiring.home(),
        data_folder: host.data_folder.clone(),
        state_folder: wiring.own.state_folder.clone(),
        configuration: [&host.config_file, &host.policy_file]
            .into_iter()
            .chain(&setup.config_files)
            .chain(&setup.policy_files)
            .chain(&setup.guarded_files)
            .cloned()
            .chain([host.config_file.with_file_name("mcp.json"), profile::folder(&host.config_file)])
            .chain(wiring.plugin_sources())
            .chain(wiring.guarded())
            .collect(),
        rules,
        admits: Box::new(move |need| ceilings.iter().all(|ceiling| ceiling.admits(need))),
    }
}
