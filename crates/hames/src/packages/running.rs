//! A package's program, in a sandbox of its own with the rights of its manifest.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use hames_bridge::plugins::{self, Description, Kind, Launchers, Plugin};
use hames_env::{LocalEnv, Outside, Rights, Stance};
use hames_kernel::parts::{Env, EnvError, Launcher, Process, Program};
use hames_kernel::rules::allows;
use hames_policy::Mode;
use hames_protocol::{Rule, RuleKind};
use serde_json::json;

use super::{MANIFEST, Package, Standing, sdk};
use crate::config::absolute;
use crate::{Wiring, credentials, environment};

type Made = Result<Arc<dyn Launcher>, String>;

/// Does nothing until the first launch.
struct Lazy(LazyLock<Made, Box<dyn FnOnce() -> Made + Send>>);

#[async_trait]
impl Launcher for Lazy {
    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.0.clone().map_err(EnvError::Failed)?.launch(program).await
    }
}

struct Confined(LocalEnv);

#[async_trait]
impl Launcher for Confined {
    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.0.launch(program).await
    }
}

impl Package {
    /// The folder that holds the cache and the SDKs.
    fn plugins_folder(&self) -> PathBuf {
        self.entry.ancestors().nth(3).unwrap_or(&self.entry).into()
    }

    fn launcher(&self, granted: Vec<Rule>, wiring: &Wiring) -> Result<Arc<dyn Launcher>, String> {
        let (plugins, binary) = (self.plugins_folder(), wiring.host.binary.clone());
        let mut variables = credentials::without_provider_keys(wiring);
        variables.retain(|name, _| !credentials::is_credential(name));
        let is_free = granted.iter().any(|right| right.kind == RuleKind::Unsandboxed);
        let readable = sdk::folders(&plugins)
            .into_iter()
            .chain([self.root()])
            .map(|folder| Rule::new(RuleKind::Read, folder.display()));
        let basic: Vec<_> = readable.chain([Rule::new(RuleKind::Write, self.data.display())]).collect();
        let mut rights = Rights {
            stance: Box::new(|| Stance::Confined),
            only: Some(self.data.clone()),
            state_folder: plugins.join("state").join(self.name()),
            ..environment::rights(wiring)
        };
        rights.rules.allow = [&basic[..], &granted].concat();
        // Nobody is asked on a plugin's behalf, so what it was not given is refused at once.
        let (ceiling, is_managed) = (rights.admits, matches!(self.standing, Standing::Managed(_)));
        rights.admits = Box::new(move |need| {
            let is_given = granted.iter().any(|right| right == need || allows(right, need));
            basic.contains(need) || (is_given && (is_managed || ceiling(need)))
        });
        let (choice, is_full) = (environment::Choice::for_plugins(wiring)?, wiring.mode.get() == Mode::Full);
        let make = move || -> Made {
            sdk::provide(&plugins)
                .map_err(|error| format!("cannot write in {}: {error}", plugins.display()))?;
            match (!is_free).then(|| choice.protection()) {
                Some(Ok(protection)) => {
                    let variables = (variables.clone(), variables);
                    Ok(Arc::new(Confined(LocalEnv::new(
                        Some(protection),
                        rights,
                        binary,
                        choice.temporary_root,
                        variables,
                        Default::default(),
                    ))))
                }
                Some(Err(why)) if !is_full => {
                    Err(format!("no sandbox works here ({why}); only --mode full runs a plugin without one"))
                }
                _ => Ok(Arc::new(Outside::new(binary, variables))),
            }
        };
        Ok(Arc::new(Lazy(LazyLock::new(Box::new(make)))))
    }

    /// Its manifest's rights with absolute paths, unless a managed policy refuses them.
    fn rights(&self, wiring: &Wiring) -> Result<Vec<Rule>, String> {
        let (name, base) =
            (self.name(), if wiring.setup.confined { &wiring.folder } else { &wiring.project });
        let rights = self.manifest.rights.iter().map(|right| absolute(right, base, wiring.home().as_deref()));
        let rights: Vec<_> = rights
            .collect::<Result<_, _>>()
            .map_err(|why| format!("{}: {why}", self.shown.join(MANIFEST).display()))?;
        // A policy vouches for its own plugins, but not against the policies before it.
        let judges = if let Standing::Managed(at) = self.standing {
            &wiring.managed[..at]
        } else {
            &wiring.managed[..]
        };
        for managed in judges {
            let right = rights.iter().find(|right| !managed.ceiling.admits(right)).map(Rule::to_string);
            if let Some(refused) = right.or(self
                .manifest
                .variables
                .iter()
                .find(|name| !managed.admits_credential(name))
                .cloned())
            {
                return Err(managed.refusal(&format!("{refused}, which the plugin {name} needs")));
            }
        }
        Ok(rights)
    }

    fn new_plugin(&self, wiring: &Wiring) -> Result<Plugin, String> {
        let rights = self.rights(wiring)?;
        let mut reading = rights.clone();
        reading.retain(|right| matches!(right.kind, RuleKind::Read | RuleKind::Host | RuleKind::Port));
        let planning = (reading != rights).then(|| self.launcher(reading, wiring)).transpose()?;
        let (usual, mode) = (self.launcher(rights, wiring)?, wiring.mode.clone());
        let launchers: Launchers = Box::new(move |kind| {
            // The log is written in plan mode too.
            let is_planning = mode.get() == Mode::Plan && !matches!(kind, Kind::Store | Kind::Observer);
            planning.clone().filter(|_| is_planning).unwrap_or(usual.clone())
        });
        let declared = self
            .manifest
            .variables
            .iter()
            .filter_map(|name| Some((name.clone(), wiring.setup.env.get(name)?.clone())));
        let [python, _] = sdk::folders(&self.plugins_folder());
        let variables = declared.chain([("PYTHONPATH".into(), python.display().to_string())]).collect();
        let program =
            Program { command: self.manifest.command.clone(), folder: self.root(), variables, input: None };
        let [folder, project, data] =
            [&wiring.folder, &wiring.project, &self.data].map(|path| path.to_string_lossy());
        let places = json!({"folder": folder, "project": project, "data": data});
        Ok(Plugin::new(
            self.name(),
            program,
            places,
            launchers,
            credentials::secrets(wiring),
            wiring.faults.clone(),
        ))
    }

    pub(crate) fn plugin(&self, wiring: &Wiring) -> Result<Arc<Plugin>, String> {
        if let Some(plugin) = self.plugin.get() {
            return Ok(plugin.clone());
        }
        let plugin = self.new_plugin(wiring)?;
        Ok(self.plugin.get_or_init(|| plugin.into()).clone())
    }

    /// Its parts. The program is asked once for each hash, so that no later start has to run it.
    pub(crate) fn describe(&self, wiring: &Wiring) -> Result<&Description, String> {
        let file = self.entry.join(format!("parts-{}.json", plugins::VERSION));
        let ask = || {
            if self.manifest.command.is_empty() {
                return Ok(Description { parts: Vec::new() });
            }
            let plugin = self.new_plugin(wiring)?;
            // Rows are resolved without a runtime, or on the one thread of one.
            let asking = std::thread::spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                runtime.map_err(|error| error.to_string())?.block_on(async move { plugin.describe().await })
            });
            let description = asking
                .join()
                .map_err(|_| format!("cannot ask the plugin {} for its parts", self.name()))??;
            let _otherwise_it_is_asked_again =
                hames_models::replace_file(&file, json!(description).to_string().as_bytes());
            Ok(description)
        };
        let kept = || serde_json::from_slice(&fs::read(&file).ok()?).ok();
        self.description.get_or_init(|| kept().map_or_else(ask, Ok)).as_ref().map_err(String::clone)
    }
}
