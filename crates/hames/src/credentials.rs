//! Which of a client's variables are secret, and who may have them.

use hames_kernel::Secrets;
use hames_models::{KeyFiles, Variables};

use crate::Wiring;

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
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_AD_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
];

/// Commands may need these, so they keep them, but their values are masked in all output.
const SECRET_ENDINGS: &[&str] =
    &["API_KEY", "APIKEY", "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY", "TOKEN", "SECRET", "PASSWORD"];

fn is_provider_key(wiring: &Wiring, name: &str) -> bool {
    OTHER_PROVIDER_KEYS.contains(&name)
        || name.strip_suffix("_API_KEY").is_some_and(|provider| PROVIDERS.contains(&provider))
        || wiring.key_variables.iter().any(|configured| configured == name)
}

fn provider_keys(wiring: &Wiring) -> Secrets {
    let secrets = Secrets::default();
    for (name, value) in wiring.setup.env.iter().filter(|(name, _)| is_provider_key(wiring, name)) {
        secrets.learn(name, value);
        if name.ends_with("_HEADERS") {
            value
                .split_whitespace()
                .filter(|word| !word.ends_with(':'))
                .for_each(|word| secrets.learn(name, word));
        }
    }
    secrets
}

pub fn secrets(wiring: &Wiring) -> Secrets {
    let secrets = provider_keys(wiring);
    let is_secret = |name: &str| SECRET_ENDINGS.iter().any(|ending| name.to_uppercase().ends_with(ending));
    wiring
        .setup
        .env
        .iter()
        .filter(|(name, _)| is_secret(name))
        .for_each(|(name, value)| secrets.learn(name, value));
    for (provider, key) in KeyFiles::new(&wiring.host.data_folder).all() {
        secrets.learn(&format!("the key for {provider}"), &key);
    }
    secrets
}

/// The variables that commands get. A key is left out under any name that holds it.
pub fn without_provider_keys(wiring: &Wiring) -> Variables {
    let (keys, mut variables) = (provider_keys(wiring), wiring.setup.env.clone());
    variables.retain(|name, value| !is_provider_key(wiring, name) && keys.mask(value.as_str()) == *value);
    variables
}
