//! A tenant's place on this machine: its folders, and the configuration and policy that its sessions run under.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use hames::{Host, Runtime};
use hames_models::KeyFiles;
use hames_protocol::methods::Setup;
use hames_server::Composer;
use serde_json::json;

use crate::fleet::{Fleet, Result, Variables, failed, invalid};
use crate::terms::Terms;
use crate::vault::Vault;

/// Of this process's variables, sessions get these, the providers' keys, and those that the fleet's file names.
const VARIABLES: [&str; 11] = [
    "PATH",
    "LANG",
    "TZ",
    "TMPDIR",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "HAMES_MODEL",
    "HAMES_BASE_URL",
];
const IDENTITY_KEY: &str = "HAMES_IDENTITY_KEY";

pub struct Site {
    pub folder: PathBuf,
    pub runtime: Runtime,
    /// What a session's terms are laid over.
    pub defaults: Setup,
}

/// All workers sign as one installation.
pub fn identity_key(vault: &Vault, variables: &Variables) -> String {
    variables.get(IDENTITY_KEY).cloned().unwrap_or_else(|| vault.derive("identity"))
}

/// What keeps a tenant from the worker and from other tenants. Neither its settings nor its approvals widen this.
fn policy(fleet: &Fleet, root: &Path, name: &str) -> Result<String> {
    let (config, tenant) = (&fleet.config, fleet.tenant(name)?);
    let others = config.tenants.iter().filter(|(other, _)| *other != name);
    let others = others
        .flat_map(|(other, tenant)| [Some(root.join(other)), tenant.config.clone(), tenant.policy.clone()]);
    let homes = fleet.variables.get("HOME").map(Path::new).into_iter();
    let credentials = homes.flat_map(|home| hames_env::CREDENTIALS.iter().map(|path| Some(home.join(path))));
    let hidden =
        others.chain(credentials).chain([Some(config.file.clone()), config.config.clone()]).flatten();
    let hidden = hidden.chain(config.hidden.clone());
    let denied = hidden.map(|path| format!("read({})", path.display())).chain(["port(*)".into()]);
    let mut policy = json!({
        "unsandboxed": false,
        "writable": ["."],
        "hosts": tenant.hosts,
        "permissions": {"deny": Vec::from_iter(denied)},
        // Memory would stay on one worker, and a change of parts could start any program there.
        "parts": {"context": {"memory": {"enabled": false}}, "tool": {"parts": {"enabled": false}}},
    });
    tenant.daily_budget_usd.inspect(|amount| policy["daily_budget_usd"] = json!(amount));
    toml::to_string(&policy).map_err(failed)
}

impl Site {
    pub fn new(fleet: &Fleet, name: &str) -> Result<Self> {
        let (config, tenant) = (&fleet.config, fleet.tenant(name)?);
        let unusable = |error: std::io::Error| {
            failed(format!(
                "cannot use {}: {error}; set `folder` to one that this user may write in",
                config.folder.display()
            ))
        };
        // A sandbox can hide only what is there when it starts.
        let own = ["home", "empty", "sessions"].map(|part| Path::new(name).join(part));
        for path in config.tenants.keys().map(PathBuf::from).chain(own) {
            fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(config.folder.join(path))
                .map_err(unusable)?;
        }
        let root = config.folder.canonicalize().map_err(unusable)?;
        let (folder, text) = (root.join(name), policy(fleet, &root, name)?);
        // By its content, so that a process with a newer file changes nothing under one that still runs.
        let own_policy =
            folder.join(format!("policy-{:.12}.toml", hames_protocol::Hash::of(&text).to_string()));
        let (data, seal) = (folder.join("data"), fleet.vault.derive(&format!("approvals {name}")));
        if !own_policy.exists() {
            hames_models::replace_file(&own_policy, text.as_bytes()).map_err(unusable)?;
        }
        // An approval that one worker has sealed must hold on the next.
        let seals = KeyFiles::new(&data.join("seal"));
        if seals.get("approvals").ok().flatten().as_ref() != Some(&seal) {
            seals.set("approvals", &seal).map_err(unusable)?;
        }

        let is_passed = |name: &String| {
            VARIABLES.contains(&name.as_str())
                || config.variables.contains(name)
                || (name.ends_with("_API_KEY") && !name.starts_with("TEMPORAL"))
        };
        let mut env = fleet.variables.clone();
        env.retain(|name, _| is_passed(name));
        env.insert("HOME".into(), folder.join("home").display().to_string());
        env.insert(IDENTITY_KEY.into(), identity_key(&fleet.vault, &fleet.variables));
        let defaults = Setup {
            folder: folder.join("empty"),
            config_files: [&config.config, &tenant.config].into_iter().flatten().cloned().collect(),
            policy_files: [&Some(own_policy), &config.policy, &tenant.policy]
                .into_iter()
                .flatten()
                .cloned()
                .collect(),
            entry: "fleet".into(),
            // The fleet's folder may lie within some repository.
            confined: true,
            env,
            ..Setup::default()
        };
        let binary =
            if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
        let site =
            Self { runtime: Runtime::new(Host::new(data, binary.map_err(unusable)?)), folder, defaults };
        site.check(&Terms::default()).map(|()| site)
    }

    /// Finds a wrong setting before any worker does.
    pub fn check(&self, terms: &Terms) -> Result {
        let Setup { profile, settings, .. } = terms.setup();
        self.runtime
            .configuration(&Setup { profile, settings, ..self.defaults.clone() })
            .map(drop)
            .map_err(invalid)
    }
}
