//! What a tenant may ask for in a session's setup. All else would reach the worker's own files, programs or keys.

use std::collections::BTreeMap;

use hames_protocol::methods::{HostTool, Setting, Setup};
use hames_protocol::{AGENT_OF, AGENT_ROLE, Budget, Fragment, SessionId, dollars};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Tenant;

const REPOSITORY: &str = "repository";
const PUSH: &str = "push";
const KEYS: [&str; 13] = [
    "model",
    "effort",
    "mode",
    "context_window",
    "budget_usd",
    "budget_tokens",
    "max_steps",
    "max_time",
    "permissions.allow",
    "permissions.ask",
    "permissions.deny",
    REPOSITORY,
    PUSH,
];
const EMBEDDED: &str = "embedded";
const PROFILES: [&str; 3] = ["coding", "minimal", EMBEDDED];

/// A session's setup, as far as it is the tenant's to choose. It is stored: add fields with defaults, and never rename one.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    profile: Option<String>,
    api_key: Option<String>,
    pub settings: BTreeMap<String, Value>,
    system: Option<String>,
    pub fragments: Vec<Fragment>,
    pub tools: Vec<HostTool>,
    pub host: String,
    pub tool_wait: Option<f64>,
    pub headless: bool,
    bare: bool,
    pub entry: String,
    pub labels: BTreeMap<String, String>,
    /// The session that this one works for, and whose budget it spends. No client sets it.
    pub root: Option<SessionId>,
}

fn flatten(key: String, value: Value, settings: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(table) => {
            table.into_iter().for_each(|(name, value)| flatten(format!("{key}.{name}"), value, settings))
        }
        Value::Null => {}
        value => drop(settings.insert(key, value)),
    }
}

impl Terms {
    pub fn is_a_clients(key: &str) -> bool {
        KEYS.contains(&key)
    }

    /// The client's folder and environment are of another machine, and are passed over.
    pub fn admit(setup: Setup, tenant: &Tenant) -> Result<Self, String> {
        let lists = [&setup.config_files, &setup.policy_files, &setup.guarded_files];
        if lists.iter().any(|files| !files.is_empty())
            || !setup.mcp_servers.is_empty()
            || setup.trust_project
            || setup.buffers
        {
            return Err("a fleet takes no files, MCP servers, trust or editor from a client; its operator can add to the tenant's configuration".into());
        }
        if let Some(profile) = setup.profile.as_deref().filter(|profile| !PROFILES.contains(profile)) {
            return Err(format!("a fleet has no profile {profile:?}; there are {}", PROFILES.join(", ")));
        }
        let mut settings = BTreeMap::new();
        // For clients that ask a person only for a folder.
        settings.extend(
            setup
                .folder
                .to_str()
                .filter(|folder| folder.contains("://"))
                .map(|url| (REPOSITORY.into(), url.into())),
        );
        for (key, value) in
            setup.config.into_iter().chain(setup.settings.into_iter().map(|set| (set.key, set.value)))
        {
            flatten(key, value, &mut settings);
        }
        if let Some(key) = settings.keys().find(|key| !Self::is_a_clients(key)) {
            return Err(format!(
                "in a fleet, only its operator sets `{key}`; a client sets {}",
                KEYS.join(", ")
            ));
        }
        let Setup {
            profile,
            api_key,
            system,
            fragments,
            tools,
            host,
            tool_wait,
            headless,
            bare,
            entry,
            labels,
            ..
        } = setup;
        let terms = Self {
            profile,
            api_key,
            settings,
            system,
            fragments,
            tools,
            host,
            tool_wait,
            headless,
            bare,
            entry,
            labels,
            root: None,
        };
        terms.check(tenant).map(|()| terms)
    }

    /// Also at each visit, as the operator may have withdrawn a repository.
    pub fn check(&self, tenant: &Tenant) -> Result<(), String> {
        let is_text = self.settings.get(REPOSITORY).is_none_or(Value::is_string);
        if !is_text || self.settings.get(PUSH).is_some_and(|push| !push.is_boolean()) {
            return Err(
                "`repository` is a git URL, with #BRANCH if you like, and `push` is true or false".into()
            );
        }
        match self.repository() {
            Some(_) if !self.has_workspace() => {
                Err("the profile `embedded` has no files; use `coding` with a repository".into())
            }
            Some((url, _))
                if url
                    .split('/')
                    .nth(2)
                    .and_then(|host| host.split_once('@'))
                    .is_some_and(|(user, _)| user.contains(':')) =>
            {
                Err("a repository's URL must hold no password; workers clone with their own credentials"
                    .into())
            }
            Some((url, _)) if !tenant.admits(url) => Err(format!(
                "this tenant may not use the repository {url:?}; the fleet's operator can add it to `repositories`"
            )),
            _ => Ok(()),
        }
    }

    pub fn pushes_nowhere(&self) -> bool {
        self.repository().is_none() && self.settings.get(PUSH) == Some(&Value::Bool(true))
    }

    /// What a resume brings is laid over what the session has. Its profile, repository and labels stay.
    pub fn amend(&mut self, mut new: Self) {
        new.settings.remove(REPOSITORY);
        self.settings.append(&mut new.settings);
        (self.api_key, self.tool_wait) =
            (new.api_key.or(self.api_key.take()), new.tool_wait.or(self.tool_wait));
        self.headless = new.headless;
        if !new.tools.is_empty() {
            (self.tools, self.host) = (new.tools, new.host);
        }
        if !new.fragments.is_empty() {
            self.fragments = new.fragments;
        }
    }

    /// Those of an agent that works for this session, `root`, under its caps.
    pub fn of_agent(mut self, root: &SessionId, role: &str, caps: Budget) -> Self {
        self.settings.remove(PUSH);
        self.settings.extend(caps.nanos.map(|nanos| ("budget_usd".into(), dollars(nanos).into())));
        self.settings.extend(caps.tokens.map(|tokens| ("budget_tokens".into(), tokens.into())));
        self.labels.extend([(AGENT_OF.into(), root.to_string()), (AGENT_ROLE.into(), role.into())]);
        Self { root: Some(root.clone()), headless: true, entry: "agent".into(), ..self }
    }

    pub fn has_workspace(&self) -> bool {
        self.profile.as_deref() != Some(EMBEDDED)
    }

    /// Its URL, and the branch or tag to start from, which may be empty.
    pub fn repository(&self) -> Option<(&str, &str)> {
        let whole = self.settings.get(REPOSITORY)?.as_str()?;
        Some(whole.split_once('#').unwrap_or((whole, "")))
    }

    pub fn set_repository(&mut self, url: &str) {
        self.settings.insert(REPOSITORY.into(), url.into());
    }

    pub fn pushes(&self) -> bool {
        self.repository().is_some() && self.settings.get(PUSH).is_some_and(|push| push == true)
    }

    pub fn setup(&self) -> Setup {
        let Self {
            profile,
            api_key,
            settings,
            system,
            fragments,
            tools,
            host,
            tool_wait,
            headless,
            bare,
            entry,
            labels,
            root,
        } = self.clone();
        let settings = settings.into_iter().filter(|(key, _)| key != REPOSITORY && key != PUSH);
        // Agents of its own would be of a second tree.
        let alone = root.map(|_| ("parts.tool.agent.enabled".into(), false.into()));
        let settings = settings
            .chain(alone)
            .map(|(key, value)| Setting { key, value, source: "the session's setup".into() })
            .collect();
        Setup {
            profile,
            api_key,
            settings,
            system,
            fragments,
            tools,
            host,
            tool_wait,
            headless,
            bare,
            entry,
            labels,
            ..Setup::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{from_value, json};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn however_a_key_is_nested_only_those_of_the_list_reach_the_runtime(
            names in proptest::collection::vec("model|permissions|allow|parts|base_url|permissions\\.allow|parts\\.env", 1..4),
            as_setting: bool,
        ) {
            let value = names[1..].iter().rfold(json!("x"), |inner, name| json!({name: inner}));
            let setup = if as_setting { json!({"settings": [{"key": names[0], "value": value}]}) } else { json!({"config": {&names[0]: value}}) };
            let admitted = Terms::admit(from_value(setup).unwrap(), &Tenant::default()).map(|terms| terms.setup().settings);
            let key = names.join(".");
            let wanted = Setting { key: key.clone(), value: json!("x"), source: "the session's setup".into() };
            prop_assert_eq!(admitted.ok(), KEYS.contains(&&*key).then(|| vec![wanted]));
        }
    }
}
