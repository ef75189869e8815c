//! What keeps a session's record besides its log: checkpoints, and the keys that sign.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use hames_env::checkpoints::Shadow;
use hames_kernel::Secrets;
use hames_kernel::parts::Isolation;
use hames_kernel::rules::path_matches;
use hames_models::Mint;
use hames_protocol::methods::{Mode, Setup};
use hames_protocol::{RpcError, Rule, RuleKind};
use hames_store::identity::{Agent, Identity};
use serde::Deserialize;
use serde_json::json;

use crate::listing::invalid;
use crate::wiring::sorted;
use crate::{Row, Runtime, Wiring, credentials};

/// Holds the installation's private key where there is no lasting data folder, as in CI.
pub const IDENTITY_KEY: &str = "HAMES_IDENTITY_KEY";
/// A little longer than a model keeps a key before it asks for the next.
const TOKEN_SECONDS: u64 = 300;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    quota_mb: Option<u32>,
}

impl Wiring<'_> {
    fn all_rules(&self) -> hames_kernel::rules::Rules {
        sorted(self.rules.iter().chain(self.managed.iter().flat_map(|managed| &managed.rules)))
    }

    pub(crate) fn shadow(&self, row: &Row) -> Result<Shadow, String> {
        let quota = u64::from(row.settings::<Settings>()?.quota_mb.unwrap_or(2_048)) << 20;
        let (home, data_folder) =
            (self.home(), fs::canonicalize(&self.host.data_folder).unwrap_or(self.host.data_folder.clone()));
        let at_home =
            home.iter().flat_map(|home| hames_env::CREDENTIALS.iter().map(move |name| home.join(name)));
        let own: Vec<_> =
            at_home.chain([data_folder]).filter(|path| path.starts_with(&self.project)).collect();
        let denied: Vec<_> =
            self.all_rules().deny.into_iter().filter(|rule| rule.kind == RuleKind::Read).collect();
        let is_secret = move |path: &Path| {
            own.iter().any(|own| path.starts_with(own))
                || denied.iter().any(|rule| path_matches(Path::new(&rule.pattern), path))
        };
        let rules = self.all_rules().allow.into_iter().filter(|rule| rule.kind == RuleKind::Write);
        let places = rules.map(|rule| rule.pattern.into()).chain(self.added_folders.iter().cloned());
        let is_free = self.mode.get() == Mode::Full || self.isolation.get() == Some(&Isolation::None);
        let beyond = places
            .filter(|place| !place.starts_with(&self.project))
            .map(|place| format!("{} (it is outside the project)", place.display()))
            .chain(is_free.then(|| "all outside the project".into()));
        Ok(Shadow::new(
            self.project.clone(),
            &self.host.data_folder,
            quota,
            self.setup.env.get("PATH").map_or("", String::as_str),
            is_secret,
        )
        .reaching(beyond.collect()))
    }

    fn identity(&self) -> Result<Identity, String> {
        Identity::open(&self.host.data_folder, self.setup.env.get(IDENTITY_KEY).map(String::as_str))
    }

    pub(crate) fn agent(&self) -> Result<Arc<Agent>, String> {
        if let Some(agent) = self.agent.get() {
            return Ok(agent.clone());
        }
        let mut rules = self.all_rules();
        rules
            .allow
            .extend(self.added_folders.iter().map(|folder| Rule::new(RuleKind::Write, folder.display())));
        let mut grant = json!({"mode": self.mode.get(), "project": self.project.to_string_lossy()});
        for (key, rules) in [("allow", rules.allow), ("ask", rules.ask), ("deny", rules.deny)]
            .into_iter()
            .filter(|(_, rules)| !rules.is_empty())
        {
            grant[key] = json!(rules);
        }
        let agent = Arc::new(
            self.identity()?.agent(grant).map_err(|error| format!("cannot make the agent's key: {error}"))?,
        );
        Ok(self.agent.get_or_init(|| agent).clone())
    }

    pub(crate) fn mint(&self) -> Result<Mint, String> {
        let agent = self.agent()?;
        Ok(Arc::new(move |audience| agent.token(audience, TOKEN_SECONDS)))
    }
}

/// For the `hames` binary. These hand out types that are not part of the supported API.
#[doc(hidden)]
impl Runtime {
    fn wired<T>(
        &self,
        setup: &Setup,
        work: impl FnOnce(&[Row], &Wiring) -> Result<T, String>,
    ) -> Result<T, RpcError> {
        Wiring::resolve(self, setup, None).and_then(|(rows, wiring)| work(&rows, &wiring)).map_err(invalid)
    }

    pub fn identity(&self, setup: &Setup) -> Result<Identity, RpcError> {
        self.wired(setup, |_, wiring| wiring.identity())
    }

    pub fn agent(&self, setup: &Setup) -> Result<Arc<Agent>, RpcError> {
        self.wired(setup, |_, wiring| wiring.agent())
    }

    pub fn project(&self, setup: &Setup) -> Result<std::path::PathBuf, RpcError> {
        self.wired(setup, |_, wiring| Ok(wiring.project.clone()))
    }

    pub fn secrets(&self, setup: &Setup) -> Result<Secrets, RpcError> {
        self.wired(setup, |_, wiring| Ok(credentials::secrets(wiring)))
    }
}
