//! What a plugin says of its parts.

use std::fmt;

use hames_protocol::Prices;
use hames_protocol::methods::HostEffects;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The answer to `initialize`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// Its parts.
    pub parts: Vec<Described>,
}

/// One part. docs/plugin-protocol.md explains each field.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Described {
    pub name: String,
    pub kind: Kind,
    pub methods: Vec<String>,
    #[serde(default)]
    pub wraps: bool,
    #[serde(default)]
    pub settings: Map<String, Value>,
    pub description: Option<String>,
    pub parameters: Option<Value>,
    pub effects: Option<HostEffects>,
    pub hint: Option<String>,
    pub events: Option<Vec<String>>,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub prices: Option<Prices>,
}

/// The kinds of part. Each is also how its rows' ids and its methods' names begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Kind {
    Driver,
    Model,
    Tool,
    Context,
    Command,
    Compactor,
    Policy,
    Store,
    Env,
    Worker,
    Observer,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Kind {
    /// The methods that a part needs unless it wraps another, and those that it may have.
    fn methods(self) -> (&'static str, &'static str) {
        match self {
            Self::Driver => ("run", ""),
            Self::Model => ("stream", "route"),
            Self::Tool => ("call", "effects"),
            Self::Context => ("", "system fragments input result objection"),
            Self::Command => ("expand", ""),
            Self::Compactor => ("compact", ""),
            Self::Policy => ("check", ""),
            Self::Store => (
                "create acquire append release read put_blob blob delete reserve settle mark_latest latest find",
                "last_compaction",
            ),
            Self::Env => ("resolve read write spawn poll kill", "type_into search"),
            Self::Worker => ("work", ""),
            Self::Observer => ("observe", ""),
        }
    }
}

impl Described {
    pub(super) fn has(&self, method: &str) -> bool {
        self.methods.iter().any(|own| own == method)
    }

    fn check(&self) -> Result<(), String> {
        let (Self { name, kind, .. }, (needed, optional)) = (self, self.kind.methods());
        let known = Vec::from_iter(needed.split_whitespace().chain(optional.split_whitespace()));
        // A misspelled method would otherwise never be called, and nobody would know.
        if let Some(other) = self.methods.iter().find(|method| !known.contains(&method.as_str())) {
            return Err(format!(
                "its {kind} `{name}` has the method `{other}`; a {kind} has {}",
                known.join(", ")
            ));
        }
        let lacking =
            Vec::from_iter(needed.split_whitespace().filter(|method| !self.wraps && !self.has(method)));
        if !lacking.is_empty() {
            return Err(format!(
                "its {kind} `{name}` lacks {}; add that, or let it wrap another",
                lacking.join(", ")
            ));
        }
        let all_prices = self.prices.iter().flat_map(|prices| prices.tiers.iter().chain([prices]));
        let mut each = all_prices.flat_map(|tier| {
            [Some(tier.input), Some(tier.output), tier.cache_read, tier.cache_write, tier.cache_write_long]
        });
        if each.any(|price| price.is_some_and(|price| price < 0.0)) || self.context_window == Some(0) {
            return Err(format!("its {kind} `{name}` has a negative price or an empty window"));
        }
        Ok(())
    }
}

impl Description {
    pub(super) fn read(answer: Value) -> Result<Self, String> {
        let version = &answer["version"];
        if *version != super::VERSION {
            let remedy = if version.as_u64() > Some(super::VERSION.into()) { "hames" } else { "the plugin" };
            return Err(format!(
                "it speaks version {version} of the plugin protocol, and this hames {}; update {remedy}",
                super::VERSION
            ));
        }
        let description: Self = serde_path_to_error::deserialize(answer)
            .map_err(|error| format!("its answer to `initialize` is wrong at {error}"))?;
        for (at, part) in description.parts.iter().enumerate() {
            part.check()?;
            if description.parts[..at].iter().any(|other| other.name == part.name) {
                return Err(format!("two of its parts are called `{}`; rename one", part.name));
            }
        }
        Ok(description)
    }
}
