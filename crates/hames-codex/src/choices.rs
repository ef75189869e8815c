//! Codex's settings, and the hames settings that they come to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hames_protocol::foreign::{field, invalid};
use hames_protocol::methods::{Mode, Setting, Setup};
use hames_protocol::{Effort, Fragment, RpcError};
use serde_json::{Map, Value, json};

/// The provider under which a model has the name that hames gives it.
pub(crate) const OWN_PROVIDER: &str = "hames";
/// The label that keeps the policy under which a thread's client was asked at its start.
const ASKS_LABEL: &str = "approvals";
const WEB: &str = "parts.tool.web.enabled";
const READ_ONLY: &str = "The sandbox is read-only: you can read files and run commands, but change nothing.";

/// Keys that can be honoured at one value only.
const ONE_VALUE: &[(&str, &str)] = &[
    ("analytics.enabled", "false"),
    ("check_for_update_on_startup", "false"),
    ("features.apps", "false"),
    ("features.multi_agent", "false"),
    ("features.plugins", "false"),
    ("features.shell_tool", "true"),
    ("features.web_search_request", "false"),
    ("feedback.enabled", "false"),
    ("mcp_servers", "{}"),
    ("model_reasoning_summary", "\"auto\""),
    ("personality", "\"none\""),
    ("service_tier", "\"default\""),
    ("show_raw_agent_reasoning", "true"),
    ("web_search", "\"disabled\""),
];

/// When Codex asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Asks {
    Untrusted,
    OnRequest,
    Never,
}

/// What a Codex client has asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices {
    /// The working folder.
    pub folder: Option<PathBuf>,
    /// Further writable folders.
    pub roots: Vec<PathBuf>,
    pub(crate) model: Option<String>,
    pub(crate) provider: Option<String>,
    pub(crate) effort: Option<Effort>,
    pub(crate) sandbox: Option<Mode>,
    pub(crate) network: Option<bool>,
    pub(crate) asks: Option<Asks>,
    pub(crate) reviews: bool,
    system: Option<String>,
    developer: Option<String>,
    servers: Map<String, Value>,
    /// Keys of hames's own.
    own: BTreeMap<String, Value>,
}

fn one_of<T: Copy>(key: &str, value: &Value, known: &[(&str, T)]) -> Result<T, RpcError> {
    known.iter().find(|(name, _)| value == name).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
        invalid(format!("hames cannot honour {key}={value}; use one of {}", names.join(", ")))
    })
}

impl Choices {
    /// Applies a key of Codex's configuration.
    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), RpcError> {
        let named = &json!({key: value});
        let mut own = |key: String, value: Value| drop(self.own.insert(key, value));
        match (key.split('.').collect::<Vec<_>>().as_slice(), value) {
            (["hames", _, ..], _) => own(key["hames.".len()..].into(), value.clone()),
            // Codex asks about all that hames does only if both are on, and otherwise refuses unasked.
            (["approval_policy"], Value::Object(policy)) if policy.contains_key("granular") => {
                let asks = ["sandbox_approval", "rules"].iter().all(|kind| value["granular"][kind] == true);
                self.asks = Some(if asks { Asks::OnRequest } else { Asks::Never });
            }
            (["model_providers", name, "http_headers"], _) => {
                own(format!("providers.{name}.headers"), value.clone())
            }
            (_, Value::Object(fields)) if !fields.is_empty() => {
                return fields.iter().try_for_each(|(name, value)| self.set(&format!("{key}.{name}"), value));
            }
            (["model_providers", _, "name"], _) => {}
            (["model_providers", name, "http_headers", header], _) => {
                own(format!("providers.{name}.headers.{header}"), value.clone())
            }
            (["model_providers", name, part @ ("base_url" | "env_key" | "wire_api")], _) => {
                let part = if *part == "env_key" { "key_env" } else { part.trim_start_matches("wire_") };
                own(format!("providers.{name}.{part}"), value.clone());
                self.own.entry(format!("providers.{name}.api")).or_insert("responses".into());
            }
            (["mcp_servers", name, path @ ..], _) => self.set_server(name, path, value).ok_or_else(|| {
                let known = "command, args, env, cwd, url, http_headers and required";
                invalid(format!("hames cannot honour the setting `{key}`; a server has {known}"))
            })?,
            (["web_search"], Value::String(mode)) if mode == "disabled" => own(WEB.into(), false.into()),
            (["features", "web_search_request"], Value::Bool(false)) => own(WEB.into(), false.into()),
            (["openai_base_url"], _) => own("providers.openai.base_url".into(), value.clone()),
            (["model_context_window"], _) => own("context_window".into(), value.clone()),
            (["features", "shell_tool"], Value::Bool(false)) => {
                own("parts.tool.shell.enabled".into(), false.into())
            }
            (["model"], _) => self.model = Some(field(named, key)?),
            (["model_provider"], _) => self.provider = Some(field(named, key)?),
            (["instructions"], _) => self.system = Some(field(named, key)?),
            (["developer_instructions"], _) => self.developer = Some(field(named, key)?),
            (["model_reasoning_effort"], _) => {
                use Effort::*;
                let levels = [
                    ("none", None),
                    ("minimal", Low),
                    ("low", Low),
                    ("medium", Medium),
                    ("high", High),
                    ("xhigh", Max),
                    ("max", Max),
                ];
                self.effort = Some(one_of(key, value, &levels)?);
            }
            (["sandbox_mode"], _) => {
                let modes = [
                    ("read-only", Mode::Plan),
                    ("workspace-write", Mode::Auto),
                    ("danger-full-access", Mode::Full),
                ];
                self.sandbox = Some(one_of(key, value, &modes)?);
            }
            (["approval_policy"], _) => {
                use Asks::*;
                self.asks = Some(one_of(
                    key,
                    value,
                    &[
                        ("untrusted", Untrusted),
                        ("on-request", OnRequest),
                        ("on-failure", OnRequest),
                        ("never", Never),
                    ],
                )?);
            }
            (["approvals_reviewer"], _) => {
                self.reviews = one_of(
                    key,
                    value,
                    &[("user", false), ("auto_review", true), ("guardian_subagent", true)],
                )?;
            }
            (["sandbox_workspace_write", "network_access"], _) => self.network = Some(field(named, key)?),
            (["sandbox_workspace_write", "writable_roots"], _) => self.roots = field(named, key)?,
            // The sandbox has temporary folders of its own, so the machine's are never writable.
            (["sandbox_workspace_write", "exclude_slash_tmp" | "exclude_tmpdir_env_var"], Value::Bool(_)) => {
            }
            _ => match ONE_VALUE.iter().find(|(known, _)| *known == key) {
                Some((_, only)) if serde_json::from_str::<Value>(only).is_ok_and(|only| only == *value) => {}
                Some((_, only)) => {
                    return Err(invalid(format!(
                        "hames cannot honour {key}={value}; leave it out, or set it to {only}"
                    )));
                }
                None => {
                    return Err(invalid(format!("hames cannot honour the setting `{key}`; leave it out")));
                }
            },
        }
        Ok(())
    }

    fn set_server(&mut self, name: &str, path: &[&str], value: &Value) -> Option<()> {
        let server = self.servers.entry(name).or_insert(json!({}));
        match path {
            [key @ ("command" | "args" | "cwd" | "required")] => server[key] = value.clone(),
            ["url"] => (server["type"], server["url"]) = ("http".into(), value.clone()),
            ["env", variable] => server["env"][variable] = value.clone(),
            ["http_headers", header] => server["headers"][header] = value.clone(),
            ["env" | "http_headers"] if *value == json!({}) => {}
            ["enabled"] if *value == true => {}
            _ => return None,
        }
        Some(())
    }

    /// A thread that is opened again without a policy asks its client only if it began so.
    pub(crate) fn inherit(&mut self, labels: &BTreeMap<String, String>) {
        self.asks.get_or_insert(match labels.get(ASKS_LABEL).map(String::as_str) {
            Some("untrusted") => Asks::Untrusted,
            Some(_) => Asks::OnRequest,
            None if self.reviews => Asks::OnRequest,
            None => Asks::Never,
        });
    }

    /// The provider that the client means, if it names one or gives OpenAI's another address.
    pub(crate) fn named_provider(&self) -> Option<&str> {
        let implied = self.own.contains_key("providers.openai.base_url").then_some("openai");
        self.provider.as_deref().or(implied).filter(|provider| *provider != OWN_PROVIDER)
    }

    /// hames's name for the model, unless the choice is left to hames.
    pub(crate) fn model_name(&self, configured: &[Setting]) -> Result<Option<String>, RpcError> {
        Ok(match (self.named_provider(), &self.model) {
            (Some(provider), Some(model)) => Some(format!("{provider}/{model}")),
            (Some(provider), None) => {
                let default =
                    text(configured, "model").filter(|model| model.starts_with(&format!("{provider}/")));
                let missing =
                    || invalid(format!("hames has no default model at the provider `{provider}`; name one"));
                Some(default.ok_or_else(missing)?.into())
            }
            (None, Some(model)) if !model.contains('/') && text(configured, "base_url").is_none() => {
                Some(format!("openai/{model}"))
            }
            (None, model) => model.clone(),
        })
    }

    /// `base` with the keys of hames's own, from which the defaults are read.
    pub(crate) fn base(&self, base: &Setup) -> Setup {
        let mut setup = base.clone();
        setup.folder = self.folder.as_ref().map_or(setup.folder.clone(), |folder| setup.folder.join(folder));
        setup.settings.extend(self.own.iter().map(|(key, value)| setting(key, value.clone())));
        // It is OpenAI's key, so no other provider may be sent it.
        if let Some(key) = setup.env.remove("CODEX_API_KEY").filter(|key| !key.is_empty()) {
            setup.env.insert("OPENAI_API_KEY".into(), key);
        }
        setup
    }

    /// Completes [`Self::base`]. `configured` is what that comes to.
    pub(crate) fn apply(&self, mut setup: Setup, configured: &[Setting]) -> Result<Setup, RpcError> {
        let default = text(configured, "mode").and_then(|mode| serde_json::from_value(mode.into()).ok());
        let most = if self.asks == Some(Asks::Untrusted) { Mode::Ask } else { Mode::Full };
        let mode = self.sandbox.or(default).unwrap_or(Mode::Plan).min(most);
        let (model, writes) = (self.model_name(configured)?, matches!(mode, Mode::Ask | Mode::Auto));
        let reviews = self.reviews && self.asks != Some(Asks::Never);
        let asked = [Some("write(.git)"), (self.network == Some(false)).then_some("host(*)")];
        let settings = [
            // A session that began narrower stays so, unless the client asks for more.
            ("mode", (self.sandbox.is_some() || default != Some(mode)).then(|| json!(mode))),
            ("base_url", self.named_provider().map(|_| Value::Null)),
            ("model", model.map(Value::from)),
            ("effort", self.effort.map(|effort| json!(effort))),
            ("add_dirs", (writes && !self.roots.is_empty()).then(|| json!(self.roots))),
            ("permissions.allow", (writes && self.network == Some(true)).then(|| json!(["host(*)"]))),
            ("permissions.ask", writes.then(|| asked.into_iter().flatten().collect())),
            ("parts.policy.reviewer.enabled", Some(reviews.into())),
            // Read-only is not a request for a plan, and has no way out.
            ("parts.tool.exit_plan.enabled", Some(false.into())),
            ("parts.context.mode.enabled", Some(false.into())),
        ];
        setup.settings.extend(settings.into_iter().filter_map(|(key, value)| Some(setting(key, value?))));
        setup
            .fragments
            .extend(self.developer.as_ref().map(|text| Fragment::new("developer instructions", text)));
        setup.fragments.extend((mode == Mode::Plan).then(|| Fragment::new("sandbox", READ_ONLY)));
        // A client that has chosen the reviewer expects no questions, and Python's says yes to any.
        setup.headless |= reviews || self.asks == Some(Asks::Never);
        let policy = if self.asks == Some(Asks::Untrusted) { "untrusted" } else { "on-request" };
        setup.labels.extend((!setup.headless).then(|| (ASKS_LABEL.into(), policy.into())));
        setup.mcp_servers.extend(self.servers.clone());
        setup.system = self.system.clone();
        setup.confined = writes;
        Ok(setup)
    }
}

fn text<'a>(configured: &'a [Setting], key: &str) -> Option<&'a str> {
    configured.iter().rfind(|setting| setting.key == key)?.value.as_str()
}

fn setting(key: &str, value: Value) -> Setting {
    Setting { key: key.into(), value, source: "the Codex client".into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setup(keys: Value, configured: &[(&str, &str)]) -> Result<Setup, RpcError> {
        let (mut choices, configured) = (
            Choices::default(),
            Vec::from_iter(configured.iter().map(|(key, value)| setting(key, json!(value)))),
        );
        keys.as_object().unwrap().iter().try_for_each(|(key, value)| choices.set(key, value))?;
        choices.apply(choices.base(&Setup::default()), &configured)
    }

    #[test]
    fn no_sandbox_and_policy_come_to_a_wider_mode_whatever_hames_is_set_to() {
        for default in [&[][..], &[("mode", "full")]] {
            let row = |sandbox| {
                ["untrusted", "on-request", "never"].map(|policy| {
                    let setup =
                        setup(json!({"sandbox_mode": sandbox, "approval_policy": policy}), default).unwrap();
                    format!(
                        "{}{}",
                        text(&setup.settings, "mode").unwrap(),
                        if setup.headless { "!" } else { "" }
                    )
                })
            };
            assert_eq!(
                ["read-only", "workspace-write", "danger-full-access"].map(row),
                [["plan", "plan", "plan!"], ["ask", "auto", "auto!"], ["ask", "full", "full!"]]
            );
        }
        assert_eq!(text(&setup(json!({}), &[]).unwrap().settings, "mode"), Some("plan"));
        assert_eq!(
            text(
                &setup(json!({"approval_policy": "untrusted"}), &[("mode", "full")]).unwrap().settings,
                "mode"
            ),
            Some("ask")
        );
    }

    #[test]
    fn a_model_goes_to_the_provider_that_the_client_means() {
        let model = |keys, configured| {
            setup(keys, configured).map(|setup| text(&setup.settings, "model").map(String::from))
        };
        let own = &[("base_url", "http://127.0.0.1/v1"), ("model", "m")][..];
        assert_eq!(model(json!({"model": "gpt"}), &[]), Ok(Some("openai/gpt".into())));
        assert_eq!(model(json!({"model": "google/g"}), &[]), Ok(Some("google/g".into())));
        assert_eq!(model(json!({"model": "gpt"}), own), Ok(Some("gpt".into())));
        assert_eq!(
            model(json!({"model": "a/b", "openai_base_url": "u"}), own),
            Ok(Some("openai/a/b".into()))
        );
        assert!(model(json!({"openai_base_url": "u"}), own).is_err());
    }
}
