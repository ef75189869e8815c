//! The fleet's file, which all of its gateways and workers share.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hames_kernel::rules::wildcard;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Where workspaces are. The same on all workers, so that the paths in a conversation stay true.
    pub folder: PathBuf,
    /// Temporal's task queue.
    pub queue: String,
    /// Configuration and managed policy for all sessions.
    pub config: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    /// Further variables of a worker's that its sessions get.
    pub variables: Vec<String>,
    /// Seconds of silence after which a worker is taken for dead.
    timeout: NonZeroU16,
    /// Seconds for which a session at rest stays on its worker.
    linger: u16,
    /// Visits in a row that may get nowhere.
    pub attempts: NonZeroU16,
    /// Of each process, to the database.
    pub connections: NonZeroU16,
    /// Requests a minute, by a pattern of models' names.
    pub rates: BTreeMap<String, NonZeroU32>,
    pub tenants: BTreeMap<String, Tenant>,
    #[serde(skip)]
    pub file: PathBuf,
    /// What else of this machine's no command may read.
    #[serde(skip)]
    pub hidden: Vec<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tenant {
    /// Sessions at work at one time.
    pub concurrency: NonZeroU32,
    pub daily_budget_usd: Option<f64>,
    /// Patterns of the git URLs that it may clone and push to.
    pub repositories: Vec<String>,
    /// The only hosts that its sessions can be allowed to reach.
    pub hosts: Vec<String>,
    pub config: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    /// Its sessions can give tasks to agents on other workers.
    pub remote_agents: bool,
    /// Raising it withdraws the tenant's tokens.
    pub generation: u32,
}

impl Default for Config {
    fn default() -> Self {
        let number = |value| NonZeroU16::new(value).unwrap_or(NonZeroU16::MIN);
        let (config, policy, variables, rates, tenants, file, hidden) = Default::default();
        Self {
            folder: "/var/lib/hames-fleet".into(),
            queue: "hames".into(),
            timeout: number(30),
            linger: 3,
            attempts: number(5),
            connections: number(16),
            config,
            policy,
            variables,
            rates,
            tenants,
            file,
            hidden,
        }
    }
}

impl Default for Tenant {
    fn default() -> Self {
        let (daily_budget_usd, repositories, hosts, config, policy, remote_agents, generation) =
            Default::default();
        let concurrency = NonZeroU32::MIN.saturating_add(19);
        Self { concurrency, daily_budget_usd, repositories, hosts, config, policy, remote_agents, generation }
    }
}

/// Names go into paths, tokens and the ids of workflows.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
    let fits = (1..=64).contains(&name.len()) && name.bytes().all(is_plain);
    fits.then_some(())
        .ok_or(format!("{name:?} cannot name {what}: use up to 64 lower-case letters, digits, '-' and '_'"))
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, String> {
        let unreadable =
            |error| format!("cannot read {}: {error}; name the fleet's file with --fleet", file.display());
        let (text, real) =
            (std::fs::read_to_string(file).map_err(unreadable)?, file.canonicalize().map_err(unreadable)?);
        Self::parse(&text, real).map_err(|why| format!("{}: {why}", file.display()))
    }

    fn parse(text: &str, file: PathBuf) -> Result<Self, String> {
        let mut config = Self { file, ..toml::from_str(text).map_err(|error| error.to_string())? };
        if config.tenants.is_empty() {
            return Err("there is no tenant; add a table such as [tenants.acme]".into());
        }
        if config.queue.trim().is_empty() {
            return Err("`queue` is empty; name a task queue, or leave the key out".into());
        }
        config.tenants.keys().try_for_each(|name| check_name("a tenant", name))?;
        let is_wrong =
            |tenant: &Tenant| tenant.daily_budget_usd.is_some_and(|cap| !cap.is_normal() || cap < 0.0);
        if let Some((name, _)) = config.tenants.iter().find(|(_, tenant)| is_wrong(tenant)) {
            return Err(format!("the `daily_budget_usd` of {name} must be above 0"));
        }
        let own = config.tenants.values_mut().flat_map(|tenant| [&mut tenant.config, &mut tenant.policy]);
        for path in own.chain([&mut config.config, &mut config.policy]).flatten().chain([&mut config.folder])
        {
            *path = config.file.with_file_name("").join(&path);
        }
        Ok(config)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.get().into())
    }

    pub fn linger(&self) -> Duration {
        Duration::from_secs(self.linger.into())
    }
}

impl Tenant {
    /// The worker clones with its own credentials, so a URL must not lead anywhere but where it seems to.
    pub fn admits(&self, url: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/:@+".contains(&byte);
        let fits = |pattern: &String| {
            // Piece by piece, so that a `*` in a host cannot match a path.
            let (wanted, pieces) = (pattern.split('/'), url.split('/'));
            wanted.clone().count() == pieces.clone().count()
                && wanted.zip(pieces).all(|(wanted, piece)| wildcard(wanted, piece))
        };
        url.bytes().all(is_plain)
            && !url.starts_with('-')
            && !url.contains("..")
            && self.repositories.iter().any(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_admitted_only_where_its_pattern_leads() {
        let tenant = Tenant { repositories: vec!["https://*.corp.test/acme/*".into()], ..Tenant::default() };
        assert!(tenant.admits("https://git.corp.test/acme/shop.git"));
        let others = [
            "https://git.corp.test/acme/../rival",
            "https://git.corp.test/acme/..",
            "https://git.corp.test/acme/%2e%2e%2frival",
            "https://other.test/.corp.test/acme/x",
            "https://other.test?.corp.test/acme/x",
            "https://git.corp.test/rival/x",
        ];
        assert_eq!(others.map(|url| tenant.admits(url)), [false; 6]);
    }

    #[test]
    fn paths_are_relative_to_the_file_and_a_mistake_is_named() {
        let parse = |text| Config::parse(text, "/etc/fleet/fleet.toml".into());
        assert_eq!(
            parse("[tenants.a]\npolicy = 'a.toml'").unwrap().tenants["a"].policy,
            Some("/etc/fleet/a.toml".into())
        );
        let cases = [
            ("", "no tenant"),
            ("[tenants.'../x']", "cannot name"),
            ("[tenants.a]\nconcurency = 1", "line 2"),
            ("queue = ''\n[tenants.a]", "`queue` is empty"),
            ("timeout = 0", "nonzero"),
            ("[tenants.a]\ndaily_budget_usd = -1", "of a must be above 0"),
        ];
        for (text, words) in cases {
            assert!(parse(text).unwrap_err().contains(words), "{text}");
        }
    }
}
