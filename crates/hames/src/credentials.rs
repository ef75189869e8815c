//! Which of a client's variables are secret, and who may have them.

use std::collections::BTreeMap;

use hames_kernel::Secrets;
use hames_models::{Access, Proxies};

type Variables = BTreeMap<String, String>;

const KEY: &str = "HAMES_API_KEY";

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
    "ZAI",
    "ZHIPU",
    "ZHIPUAI",
];
const OTHER_PROVIDER_KEYS: &[&str] =
    &["ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AZURE_OPENAI_AD_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"];

/// Commands may need these, so they keep them, but their values are masked in all output.
const SECRET_ENDINGS: &[&str] =
    &["API_KEY", "APIKEY", "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY", "TOKEN", "SECRET", "PASSWORD"];

fn is_provider_key(name: &str) -> bool {
    OTHER_PROVIDER_KEYS.contains(&name)
        || name.strip_suffix("_API_KEY").is_some_and(|provider| PROVIDERS.contains(&provider))
}

fn secrets_among(variables: &Variables, wanted: impl Fn(&str) -> bool) -> Secrets {
    Secrets::new(
        variables
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, _)| wanted(name)),
    )
}

pub fn secrets(variables: &Variables) -> Secrets {
    secrets_among(variables, |name| {
        is_provider_key(name) || SECRET_ENDINGS.iter().any(|ending| name.to_uppercase().ends_with(ending))
    })
}

/// The variables that commands get. A key is left out under any name that holds it.
pub fn without_provider_keys(variables: &Variables) -> Variables {
    let keys = secrets_among(variables, is_provider_key);
    let mut variables = variables.clone();
    variables.retain(|name, value| !is_provider_key(name) && keys.mask(value.as_str()) == *value);
    variables
}

pub fn access(variables: &Variables) -> Access {
    let get = |name: &str| variables.get(name).filter(|value| !value.trim().is_empty()).cloned();
    // As curl has it, the lower-case name wins.
    let either_case = |name: &str| get(name).or_else(|| get(&name.to_uppercase()));
    let proxy = |name: &str| either_case(name).or_else(|| either_case("all_proxy"));
    Access {
        key: get(KEY),
        proxies: Proxies {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            except: either_case("no_proxy"),
        },
    }
}
