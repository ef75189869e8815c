//! Resolves the rows, once, into the parts that a session runs on.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hames_kernel::Toolbox;
use hames_kernel::parts::*;
use hames_policy::Mode;
use hames_protocol::methods::Setup;
use hames_protocol::{Hash, ModelProfile};
use hames_server::{Composed, Composer};

use crate::config::{Settings, Table, suggestion};
use crate::{Host, Row, Runtime, builtins, credentials, routing};

/// What a factory makes.
#[non_exhaustive]
pub enum Part {
    /// For the row `store`.
    Store(Arc<dyn Store>),
    /// For the row `env`.
    Env(Arc<dyn Env>),
    /// For the row `model`.
    Model(Arc<dyn Model>),
    /// For the row `driver`.
    Driver(Arc<dyn Driver>),
    /// For the row `compactor`.
    Compactor(Arc<dyn Compactor>),
    /// For a row `context.<name>`.
    Context(Arc<dyn Context>),
    /// For a row `policy.<name>`.
    Policy(Arc<dyn Policy>),
    /// For a row `tool.<name>`.
    Tool(Arc<dyn Tool>),
    /// For a row `observer.<name>`.
    Observer(Arc<dyn Observer>),
}

/// What a factory may go by, besides its row.
pub struct Wiring<'a> {
    /// Where hames keeps things.
    pub host: &'a Host,
    /// The real path of the folder that the session works in.
    pub folder: PathBuf,
    /// The enclosing git root, else that folder.
    pub project: PathBuf,
    pub(crate) setup: &'a Setup,
    pub(crate) settings: Settings,
    pub(crate) writable: Vec<PathBuf>,
    pub(crate) logged: Option<&'a ModelProfile>,
    /// The variables that the configuration says hold keys.
    pub(crate) key_variables: Vec<String>,
}

fn real_folder(path: &Path) -> Result<PathBuf, String> {
    let real = fs::canonicalize(path)
        .map_err(|error| format!("cannot use the folder {}: {error}", path.display()))?;
    if real.is_dir() { Ok(real) } else { Err(format!("{} is not a folder", path.display())) }
}

fn misfit(row: &Row) -> String {
    format!("{}: `{}` is not the kind of part that `parts.{}` needs", row.origin, row.implementation, row.id)
}

impl Runtime {
    pub(crate) fn resolve<'a>(
        &'a self,
        setup: &'a Setup,
        logged: Option<&'a ModelProfile>,
    ) -> Result<(Vec<Row>, Wiring<'a>), String> {
        let table = Table::load(&self.host.config_file, logged, setup)?;
        let (settings, rows) = (Settings::from_table(&table)?, Row::all(&table, builtins::ROWS)?);
        let folder = real_folder(&setup.folder)?;
        let project =
            folder.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&folder).to_owned();
        let added = settings.add_dirs.iter().map(|added| real_folder(&folder.join(added)));
        let writable = [Ok(project.clone())].into_iter().chain(added).collect::<Result<_, _>>()?;
        let own = routing::own_settings(&rows)?;
        let configured = settings.providers.values().chain(settings.models.values()).chain([&own]);
        let key_variables = configured.flat_map(|model| model.secret_variables()).map(String::from).collect();
        Ok((
            rows,
            Wiring { host: &self.host, folder, project, setup, settings, writable, logged, key_variables },
        ))
    }

    fn build(&self, row: &Row, wiring: &Wiring) -> Result<Part, String> {
        let unknown = || {
            let known: Vec<_> = self.factories.keys().map(String::as_str).collect();
            let hint = suggestion(&row.implementation, &known);
            format!(
                "{}: `parts.{}` cannot use `{}`, which does not exist; {hint}",
                row.origin, row.id, row.implementation
            )
        };
        self.factories.get(&row.implementation).ok_or_else(unknown)?(row, wiring)
    }

    pub(crate) fn build_store(&self, setup: &Setup) -> Result<Arc<dyn Store>, String> {
        let (rows, wiring) = self.resolve(setup, None)?;
        let row = rows
            .iter()
            .find(|row| row.id == "store" && row.enabled)
            .ok_or("`parts.store` cannot be disabled; `use = \"memory\"` keeps nothing")?;
        if let Part::Store(store) = self.build(row, &wiring)? { Ok(store) } else { Err(misfit(row)) }
    }

    /// Marks an endpoint that the user has named. A log may come from anyone, so only such an
    /// endpoint is taken from it: another would get the user's key, and then run commands here.
    fn endpoint_mark(&self, profile: &ModelProfile) -> PathBuf {
        self.host.data_folder.join("endpoints").join(Hash::of(&profile.base_url).to_string())
    }
}

impl Composer for Runtime {
    fn compose(&self, setup: &Setup, logged: Option<&ModelProfile>) -> Result<Composed, String> {
        let (rows, wiring) =
            self.resolve(setup, logged.filter(|logged| self.endpoint_mark(logged).exists()))?;
        let (mut env, mut model, mut driver, mut compactor) = (None, None, None, None);
        let (mut tools, mut contexts, mut policies, mut observers) =
            (Toolbox::default(), Vec::new(), Vec::new(), Vec::new());
        for row in rows.iter().filter(|row| row.enabled && row.id != "store") {
            let kind = row.id.split_inclusive('.').next().unwrap_or_default();
            match (kind, self.build(row, &wiring)?) {
                ("env", Part::Env(part)) => env = Some(part),
                ("model", Part::Model(part)) => model = Some(part),
                ("driver", Part::Driver(part)) => driver = Some(part),
                ("compactor", Part::Compactor(part)) => compactor = Some(part),
                ("context.", Part::Context(part)) => contexts.push(part),
                ("policy.", Part::Policy(part)) => policies.push((row.id.clone(), part)),
                ("tool.", Part::Tool(part)) => tools.add(
                    part,
                    row.exposure.unwrap_or(builtins::exposure(
                        &row.id,
                        model.as_ref().map(|model: &Arc<dyn Model>| model.profile()),
                    )),
                )?,
                ("observer.", Part::Observer(part)) => observers.push(part),
                _ => return Err(misfit(row)),
            }
        }
        let needed = |id: &str| format!("`parts.{id}` cannot be disabled; give it another `use` instead");
        let (env, model, driver) = (
            env.ok_or_else(|| needed("env"))?,
            model.ok_or_else(|| needed("model"))?,
            driver.ok_or_else(|| needed("driver"))?,
        );

        let mut notices = Vec::new();
        if env.sandbox().is_none() && wiring.settings.mode != Mode::Plan {
            notices.push("there is no sandbox: commands run with all of your rights".into());
        }
        let name = model.profile().name();
        if let Some(logged) = logged.map(ModelProfile::name).filter(|logged| *logged != name) {
            notices.push(format!("the session changes its model from {logged} to {name}"));
        }
        let mark = self.endpoint_mark(model.profile());
        if !mark.exists() {
            // Without it, a resume only needs the endpoint named again.
            let _ = fs::create_dir_all(mark);
        }
        let (models, secrets) = (routing::models(model, &rows, &wiring)?, credentials::secrets(&wiring));
        let Wiring { folder, project, settings, .. } = wiring;
        let (limits, headless) = (settings.limits(), setup.headless);
        let parts = Parts {
            folder,
            project,
            driver,
            models,
            tools,
            contexts,
            compactor,
            policies,
            env,
            observers,
            secrets,
            limits,
            headless,
            entry: setup.entry.clone(),
            labels: setup.labels.clone(),
        };
        Ok(Composed { parts, notices })
    }
}
