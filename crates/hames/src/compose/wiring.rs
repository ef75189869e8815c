//! What the configuration comes to for one session, before any part is built.

use std::cell::{OnceCell, RefCell};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hames_bridge::plugins::Faults;
use hames_kernel::State;
use hames_kernel::parts::{Env, Isolation, Launcher, Limits};
use hames_kernel::rules::Rules;
use hames_policy::{Mode, ModeSwitch, Permissions};
use hames_protocol::methods::{Loaded, Setup, Untrusted};
use hames_protocol::{ModelProfile, Rule};

use crate::compose::kept;
use crate::config::{
    Effect, Foreign, Level, Managed, Patch, Profile, Project, Settings, Table, Written, profile,
};
use crate::factories::cell::Ground;
use crate::factories::{builtins, routing};
use crate::packages::{Package, Standing};
use crate::{Host, Row, Runtime};

/// The key under which a session keeps its effort.
pub const KEPT_EFFORT: &str = "setting:effort";
const DAY: Duration = Duration::from_secs(86_400);

/// What a factory may go by, besides its row.
pub struct Wiring<'a> {
    /// Where hames keeps things.
    pub host: &'a Host,
    /// The real path of the folder that the session works in.
    pub folder: PathBuf,
    /// The enclosing git root, else that folder.
    pub project: PathBuf,
    pub(crate) setup: &'a Setup,
    pub(crate) connections: &'a hames_models::Connections,
    pub(crate) profile: Profile,
    pub(crate) packages: Vec<Arc<Package>>,
    pub(crate) ground: OnceCell<Result<Arc<Ground>, String>>,
    pub(crate) patches: Vec<Patch>,
    /// Set for an agent that works for another.
    pub(crate) role: Option<String>,
    /// Each with its description. Their rows are built before the one that starts agents.
    pub(crate) workers: RefCell<Vec<(String, String)>>,
    /// The user has roles or workers of their own.
    pub(crate) has_roles: std::cell::Cell<bool>,
    pub(crate) faults: Arc<Faults>,
    pub(crate) table: Table,
    pub(crate) settings: Settings,
    pub(crate) own: Project,
    pub(crate) added_folders: Vec<PathBuf>,
    pub(crate) rules: Vec<Written>,
    pub(crate) foreign: Vec<Foreign>,
    /// What became of the rules in those files.
    pub(crate) foreign_rules: Vec<Loaded>,
    pub(crate) hooks: OnceCell<Vec<(Level, Arc<hames_bridge::hooks::Hook>)>>,
    pub(crate) managed: Vec<Managed>,
    pub(crate) mode: ModeSwitch,
    pub(crate) logged: Option<&'a ModelProfile>,
    /// The variables that the configuration says hold keys, and the keys that it holds itself.
    pub(crate) key_variables: Vec<String>,
    pub(crate) key_words: Vec<String>,
    pub(crate) notices: RefCell<Vec<String>>,
    pub(crate) untrusted: RefCell<Vec<Untrusted>>,
    /// Made when it is first needed, by which time the mode is settled.
    pub(crate) agent: OnceCell<Arc<hames_store::identity::Agent>>,
    /// Known once the row `model` is built.
    pub(crate) model: OnceCell<Arc<dyn hames_kernel::parts::Model>>,
    pub(crate) mcp: hames_bridge::mcp::Handle,
    /// Known once the row `env` is built, which comes before those that ask.
    pub(crate) isolation: OnceCell<Isolation>,
}

/// What an open session keeps when its parts change.
#[derive(Clone)]
pub struct Carried {
    profile: String,
    packages: Vec<Arc<Package>>,
    pub patches: Vec<Patch>,
    faults: Arc<Faults>,
    has_roles: bool,
    pub mode: ModeSwitch,
    pub agent: Option<Arc<hames_store::identity::Agent>>,
    pub mcp: hames_bridge::mcp::Handle,
}

/// A session's state, and its model if that may be taken from it.
type Resumed<'a, 'b> = Option<(&'b State, Option<&'a ModelProfile>)>;

fn real_folder(path: &Path) -> Result<PathBuf, String> {
    let real = fs::canonicalize(path)
        .map_err(|error| format!("cannot use the folder {}: {error}", path.display()))?;
    if real.is_dir() { Ok(real) } else { Err(format!("{} is not a folder", path.display())) }
}

fn home(setup: &Setup) -> Option<PathBuf> {
    fs::canonicalize(setup.env.get("HOME")?).ok()
}

impl<'a> Wiring<'a> {
    pub(crate) fn resolve(
        runtime: &'a Runtime,
        setup: &'a Setup,
        resumed: Resumed<'a, '_>,
    ) -> Result<(Vec<Row>, Self), String> {
        Self::resolve_again(runtime, setup, resumed, None)
    }

    /// `open` has what an open session keeps, and whether its packages are read again.
    pub(crate) fn resolve_again(
        runtime: &'a Runtime,
        setup: &'a Setup,
        resumed: Resumed<'a, '_>,
        open: Option<(&Carried, bool)>,
    ) -> Result<(Vec<Row>, Self), String> {
        let (carried, state) = (open.map(|(carried, _)| carried), resumed.map(|(state, _)| state));
        let mut wiring = Self::without_rows(runtime, setup, resumed, carried)?;
        wiring.packages = match open {
            Some((carried, false)) => carried.packages.clone(),
            _ => wiring.find_packages(carried.map_or(&[], |carried| &carried.packages))?,
        };
        let kept = || state.map_or(Ok(Vec::new()), |state| kept::patches(state, wiring.host, &wiring.own));
        match carried.map_or_else(kept, |carried| Ok(carried.patches.clone())) {
            Ok(patches) => wiring.patches = patches,
            Err(notice) => wiring.notices.get_mut().push(notice),
        }
        Ok((wiring.settle_rows()?, wiring))
    }

    /// No bundle can change the store, so packages are read only if one of them is the store.
    pub(crate) fn resolve_store(runtime: &'a Runtime, setup: &'a Setup) -> Result<(Vec<Row>, Self), String> {
        let wiring = Self::without_rows(runtime, setup, None, None)?;
        let rows = Row::all(&wiring.layered().only("parts.store"), &builtins::ROWS[..1])?;
        if rows.iter().any(|row| row.implementation.contains('/')) {
            Self::resolve(runtime, setup, None)
        } else {
            Ok((rows, wiring))
        }
    }

    /// Once the packages and patches are known.
    pub(crate) fn settle_rows(&mut self) -> Result<Vec<Row>, String> {
        self.table = self.layered();
        let rows = Row::all(&self.table, builtins::ROWS)?;
        let (main, Self { settings, table, .. }) = (routing::own_settings(&rows)?, &*self);
        let models = settings.providers.values().chain(settings.models.values()).chain([&main]);
        let variables = models.clone().flat_map(|model| model.secret_variables()).map(String::from);
        (self.key_variables, self.key_words) = (
            variables.chain(table.texts_of(".token_env")).collect(),
            models.flat_map(|model| model.secret_words()).map(String::from).collect(),
        );
        Ok(rows)
    }

    /// The bundles, the user's layers, the patches, and what managed policies pin, the system's last.
    fn layered(&self) -> Table {
        let bundles = |is_wanted: &dyn Fn(Standing) -> bool| {
            let mut table = Table::default();
            self.packages
                .iter()
                .filter(|package| is_wanted(package.standing))
                .for_each(|package| table.extend(package.bundle()));
            table
        };
        let mut table = bundles(&|standing| !matches!(standing, Standing::Managed(_)));
        table.extend(self.table.clone());
        self.patches.iter().zip(1..).for_each(|(patch, number)| table.extend(Table::patch(patch, number)));
        for (at, managed) in self.managed.iter().enumerate().rev() {
            let mut pins = bundles(&|standing| standing == Standing::Managed(at));
            pins.extend(managed.pins.clone());
            table.pin(&pins);
        }
        table
    }

    pub(crate) fn carried(&self) -> Carried {
        Carried {
            profile: self.profile.name.clone(),
            packages: self.packages.clone(),
            patches: self.patches.clone(),
            faults: self.faults.clone(),
            has_roles: self.has_roles.get(),
            mode: self.mode.clone(),
            agent: self.agent.get().cloned(),
            mcp: self.mcp.clone(),
        }
    }

    /// All but packages and rows, so that a broken plugin cannot keep the user from removing it.
    pub(crate) fn without_rows(
        runtime: &'a Runtime,
        setup: &'a Setup,
        resumed: Resumed<'a, '_>,
        carried: Option<&Carried>,
    ) -> Result<Self, String> {
        let Runtime { host, connections, .. } = runtime;
        let (folder, home) = (real_folder(&setup.folder)?, home(setup));
        let project = hames_env::git_root(&folder).unwrap_or(&folder).to_owned();
        let own = Project::new(&project, &host.data_folder);
        let name = match (carried.map(|carried| &carried.profile).or(setup.profile.as_ref()), resumed) {
            (None, Some((state, _))) => kept::profile(state, host, &own)?,
            (named, _) => named.cloned(),
        };
        let profile = Profile::load(name.as_deref().unwrap_or(profile::CODING), &host.config_file)?;
        let (table, mut notices) = Table::load(host, &own, resumed, setup, &profile)?;
        notices.retain(|_| carried.is_none());
        let settings = Settings::from_table(&table)?;
        // One that cannot be looked at is an error, and never taken for none.
        let is_there = |file: &&PathBuf| {
            !file.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let policies = Some(&host.policy_file).filter(is_there).into_iter().chain(&setup.policy_files);
        let load = |root: &Path| -> Result<Vec<_>, _> {
            policies.clone().map(|file| Managed::load(file, root, home.as_deref())).collect()
        };
        // A rule's paths are those that calls name.
        let remote_root = |table: &Table| table.texts_of("parts.env.folder").pop().map(PathBuf::from);
        let mut root = remote_root(&table).unwrap_or(project.clone());
        let mut managed = load(&root)?;
        if let Some(pinned) = managed.iter().find_map(|managed| remote_root(&managed.pins)) {
            (managed, root) = (load(&pinned)?, pinned);
        }

        let is_admitted = |mode: &Mode| managed.iter().all(|managed| managed.admits_mode(*mode));
        let mode = settings
            .mode
            .or_else(|| [Mode::Auto, Mode::Ask, Mode::Plan].into_iter().find(is_admitted))
            .unwrap_or_default();
        if let Some(managed) = managed.iter().find(|managed| !managed.admits_mode(mode)) {
            return Err(managed.refusal(&format!("the mode {mode:?}").to_lowercase()));
        }
        let mut wiring = Self {
            key_variables: Vec::new(),
            key_words: Vec::new(),
            packages: Vec::new(),
            ground: OnceCell::new(),
            patches: Vec::new(),
            role: None,
            workers: RefCell::default(),
            has_roles: carried.is_some_and(|carried| carried.has_roles).into(),
            faults: carried.map(|carried| carried.faults.clone()).unwrap_or_default(),
            added_folders: settings
                .add_dirs
                .iter()
                .map(|added| real_folder(&folder.join(added)))
                .collect::<Result<_, _>>()?,
            rules: table.rules(&root, home.as_deref())?,
            foreign: Vec::new(),
            foreign_rules: Vec::new(),
            hooks: OnceCell::new(),
            mode: carried.map_or(ModeSwitch::new(mode), |carried| carried.mode.clone()),
            logged: resumed.and_then(|(_, logged)| logged),
            notices: notices.into(),
            untrusted: RefCell::default(),
            isolation: OnceCell::new(),
            agent: carried.and_then(|carried| carried.agent.clone()).map(OnceCell::from).unwrap_or_default(),
            model: OnceCell::new(),
            mcp: hames_bridge::mcp::Handle {
                secrets: carried.map(|carried| carried.mcp.secrets.clone()).unwrap_or_default(),
                servers: Arc::default(),
            },
            host,
            connections,
            profile,
            table,
            folder,
            project,
            setup,
            settings,
            own,
            managed,
        };
        if !wiring.profile.is_embedded && !setup.bare {
            wiring.read_foreign(&root);
        }
        Ok(wiring)
    }

    /// Starts programs outside the sandbox, with the client's environment less provider keys. Managed policy may forbid that.
    pub fn outside(&self, what: &str) -> Result<Arc<dyn Launcher>, String> {
        match self.managed.iter().find(|managed| managed.needs_sandbox()) {
            Some(managed) => Err(managed.refusal(&format!("running {what} outside the sandbox"))),
            None => Ok(Arc::new(hames_env::Outside::new(
                self.host.binary.clone(),
                crate::compose::credentials::without_provider_keys(self),
            ))),
        }
    }

    pub(crate) fn all_rules(&self) -> Rules {
        sorted(self.rules.iter().chain(self.managed.iter().flat_map(|managed| &managed.rules)))
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        home(self.setup)
    }

    /// Takes note of the environment, unless a policy needs a sandbox and it has none.
    pub(crate) fn admit_env(&self, env: Arc<dyn Env>) -> Result<Arc<dyn Env>, String> {
        let isolation = self.isolation.get_or_init(|| env.isolation());
        match self.managed.iter().find(|managed| {
            managed.needs_sandbox() && !matches!(isolation, Isolation::Sandbox | Isolation::Absent)
        }) {
            Some(managed) => Err(managed.refusal("working without a sandbox on this machine")),
            None => Ok(env),
        }
    }

    pub(crate) fn permissions(&self) -> Permissions {
        let (own, isolation) = (self.own.clone(), self.isolation.get().cloned().unwrap_or(Isolation::None));
        Permissions {
            mode: self.mode.clone(),
            rules: sorted(&self.rules),
            isolation,
            save: Box::new(move |rule| own.save(rule)),
        }
    }

    /// `auto` needs a sandbox, which a session that started without one cannot get.
    pub(crate) fn usable_modes(&self) -> Vec<Mode> {
        let is_usable = |mode: &Mode| {
            self.managed.iter().all(|managed| {
                managed.admits_mode(*mode) && !(*mode == Mode::Full && managed.needs_sandbox())
            }) && (*mode != Mode::Auto || self.isolation.get() != Some(&Isolation::None))
        };
        [Mode::Plan, Mode::Ask, Mode::Auto, Mode::Full]
            .into_iter()
            .filter(|mode| is_usable(mode) || *mode == self.mode.get())
            .collect()
    }

    pub(crate) fn mode_after_plan(&self) -> Mode {
        self.usable_modes().into_iter().rfind(|mode| *mode < Mode::Full).unwrap_or(Mode::Plan)
    }

    pub(crate) fn limits(&self) -> Limits {
        self.managed.iter().fold(self.settings.limits(), |limits, managed| managed.cap(limits))
    }

    /// Once a day, if retention is limited: the time before which sessions are deleted.
    pub(crate) fn expiry(&self) -> Option<u64> {
        let days = self
            .managed
            .iter()
            .map(|managed| managed.retention_days)
            .chain([self.settings.retention_days])
            .flatten()
            .min()?;
        let mark = self.host.data_folder.join(format!("expired-{days}"));
        if mark
            .metadata()
            .and_then(|mark| mark.modified())
            .is_ok_and(|last| last.elapsed().is_ok_and(|since| since < DAY))
        {
            return None;
        }
        let _otherwise_it_is_done_each_time = fs::write(mark, "done");
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        Some(now.saturating_sub(DAY.saturating_mul(days.get().try_into().ok()?)).as_millis() as u64)
    }
}

pub fn sorted<'a>(all: impl IntoIterator<Item = &'a Written> + Clone) -> Rules {
    let of = |effect| -> Vec<Rule> {
        all.clone()
            .into_iter()
            .filter(|written| written.effect == effect)
            .map(|written| written.rule.clone())
            .collect()
    };
    Rules { allow: of(Effect::Allow), ask: of(Effect::Ask), deny: of(Effect::Deny) }
}
