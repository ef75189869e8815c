//! Which of a client's variables are secret, and who may have them.

use hames_kernel::{Secrets, new_session_id};
use hames_models::{KeyFiles, Variables};

use hames_protocol::Hash;

use crate::{Host, Wiring};

/// `<NAME>_API_KEY` pays for a model, for each of these names.
const PROVIDERS: &[&str] = &[
    "ANTHROPIC",
    "AZURE",
    "AZURE_OPENAI",
    "CEREBRAS",
    "CODEX",
    "COHERE",
    "DASHSCOPE",
    "DEEPINFRA",
    "DEEPSEEK",
    "FIREWORKS",
    "GEMINI",
    "GOOGLE",
    "GOOGLE_GENERATIVE_AI",
    "GROK",
    "GROQ",
    "HAMES",
    "KIMI",
    "LITELLM",
    "LLAMA",
    "LMSTUDIO",
    "MIMO",
    "MINIMAX",
    "MISTRAL",
    "MOONSHOT",
    "OLLAMA",
    "OPENAI",
    "OPENROUTER",
    "PERPLEXITY",
    "QWEN",
    "TOGETHER",
    "VLLM",
    "XAI",
    "XIAOMI",
    "XIAOMI_MIMO",
    "ZAI",
    "ZHIPU",
    "ZHIPUAI",
];
const OTHER_PROVIDER_KEYS: &[&str] = &[
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "OPENAI_CUSTOM_HEADERS",
    "HAMES_TOKEN",
    "HAMES_FLEET_SECRET",
    crate::factories::postgres::URL_VARIABLE,
    crate::compose::identity::IDENTITY_KEY,
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_AD_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
];

/// Their values are masked in all output, and only commands outside the sandbox get them.
const SECRET_ENDINGS: &[&str] =
    &["API_KEY", "APIKEY", "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY", "TOKEN", "SECRET", "PASSWORD"];

/// Beside those, what leads to the user's accounts, agents and daemons.
const WITHHELD: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "DBUS_SESSION_BUS_ADDRESS",
    "DOCKER_AUTH_CONFIG",
    "DOCKER_HOST",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GPG_AGENT_INFO",
    "KUBECONFIG",
    "SSH_AUTH_SOCK",
    "TMUX",
];

fn is_secret(name: &str) -> bool {
    SECRET_ENDINGS.iter().any(|ending| name.to_uppercase().ends_with(ending))
}

/// Whether a sandboxed command gets this variable only if the user passes it on by name.
pub fn is_credential(name: &str) -> bool {
    is_secret(name) || WITHHELD.contains(&name)
}

/// This installation's secret. If it cannot be kept, approvals hold only until hames exits.
pub fn seal(host: &Host) -> Hash {
    let (files, name) = (KeyFiles::new(&host.data_folder.join("seal")), "approvals");
    let kept = || files.get(name).ok().flatten();
    Hash::of(kept().unwrap_or_else(|| {
        let new = format!("{}{}", new_session_id(), new_session_id());
        let _ = files.set(name, &new);
        kept().unwrap_or(new)
    }))
}

fn is_provider_key(wiring: &Wiring, name: &str) -> bool {
    OTHER_PROVIDER_KEYS.contains(&name)
        || name.strip_suffix("_API_KEY").is_some_and(|provider| PROVIDERS.contains(&provider))
        || wiring.key_variables.iter().any(|configured| configured == name)
}

fn with_provider_keys(secrets: Secrets, wiring: &Wiring) -> Secrets {
    for (name, value) in wiring.setup.env.iter().filter(|(name, _)| is_provider_key(wiring, name)) {
        secrets.learn(name, value);
        if value.contains(':') {
            value
                .split_whitespace()
                .filter(|word| !word.ends_with(':'))
                .for_each(|word| secrets.learn(name, word));
        }
    }
    secrets
}

pub fn secrets(wiring: &Wiring) -> Secrets {
    // Shared with the MCP servers, whose tokens come later.
    let secrets = with_provider_keys(wiring.mcp.secrets.clone(), wiring);
    wiring
        .setup
        .env
        .iter()
        .filter(|(name, _)| is_secret(name))
        .for_each(|(name, value)| secrets.learn(name, value));
    wiring.key_words.iter().for_each(|word| secrets.learn("a header's key", word));
    for (provider, key) in KeyFiles::new(&wiring.host.data_folder).all() {
        secrets.learn(&format!("the key for {provider}"), &key);
    }
    secrets
}

/// The variables that commands get. A key is left out under any name that holds it.
pub fn without_provider_keys(wiring: &Wiring) -> Variables {
    let (keys, mut variables) = (with_provider_keys(Secrets::default(), wiring), wiring.setup.env.clone());
    variables.retain(|name, value| !is_provider_key(wiring, name) && keys.mask(value.as_str()) == *value);
    variables
}
