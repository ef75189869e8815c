//! The keys that sign a session's log, and the tokens that are made from them.

use std::sync::Arc;

use hames_models::Mint;
use hames_protocol::{Rule, RuleKind};
use hames_store::identity::{Agent, Identity};
use serde_json::json;

use crate::Wiring;

/// Holds the installation's private key where there is no lasting data folder, as in CI.
pub const IDENTITY_KEY: &str = "HAMES_IDENTITY_KEY";
/// A little longer than a model keeps a key before it asks for the next.
const TOKEN_SECONDS: u64 = 300;

impl Wiring<'_> {
    pub(crate) fn identity(&self) -> Result<Identity, String> {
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
