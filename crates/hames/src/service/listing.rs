//! What is known of providers and models, without contacting any.

use std::collections::BTreeSet;

use hames_models::{Catalogue, KeyFiles};
use hames_protocol::methods::{ModelListing, ProviderListing, Setup};
use hames_protocol::{ModelProfile, Prices, RpcError};
use serde_json::Value;

use crate::factories::routing;
use crate::runtime::invalid;
use crate::{Runtime, Wiring};

const MAX_KEY_BYTES: usize = 16 << 10;

impl Wiring<'_> {
    pub(crate) fn list_providers(&self) -> Result<Vec<ProviderListing>, String> {
        let providers = self.providers();
        let listing = |name: &str| {
            let choice = providers.choose(&format!("{name}/any"), Value::Null)?;
            let (base_url, key) = (providers.address(&choice).ok(), providers.key_place(&choice));
            Ok(ProviderListing {
                name: name.into(),
                base_url,
                has_key: key.is_ok(),
                key_source: key.unwrap_or_else(|place| place),
            })
        };
        providers.names().into_iter().map(listing).collect()
    }

    pub(crate) fn keep_key(&self, provider: &str, key: &str) -> Result<(), String> {
        let (providers, files) = (self.providers(), KeyFiles::new(&self.host.data_folder));
        let names = providers.names();
        let known = names.iter().find(|name| name.eq_ignore_ascii_case(provider));
        let provider = known.ok_or_else(|| {
            format!(
                "there is no provider `{provider}`; there are {}",
                Vec::from_iter(names.iter().copied()).join(", ")
            )
        })?;
        let is_word = key.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'"');
        if !(1..MAX_KEY_BYTES).contains(&key.len()) || !is_word || key.contains("_KEY=") {
            return Err("that is not a key: a key is one word of ASCII characters, without quotes or a variable's name; copy it again".into());
        }
        files
            .set(provider, key)
            .map_err(|error| format!("cannot change {}: {error}", files.path(provider).display()))
    }

    pub(crate) fn list_models(&self, words: &[String]) -> Result<Vec<ModelListing>, String> {
        let (providers, catalogue) = (self.providers(), Catalogue::open(&self.host.data_folder));
        let configured = self.settings.models.keys().map(String::as_str).filter(|name| providers.knows(name));
        let wanted = |name: &str| words.iter().all(|word| name.to_lowercase().contains(&word.to_lowercase()));
        let listing = |name: &str| {
            let choice = providers.choose(name, Value::Null)?;
            let (context_window, max_output) = (choice.context_window(), choice.max_output());
            Ok(ModelListing { name: name.into(), context_window, max_output, prices: choice.prices()? })
        };
        let names: BTreeSet<_> = catalogue.names().chain(configured).filter(|name| wanted(name)).collect();
        names.into_iter().map(listing).collect()
    }
}

/// For the `hames` binary.
#[doc(hidden)]
impl Runtime {
    /// The model that a new session would use, and where its key is from, if it has one.
    pub fn model(&self, setup: &Setup) -> Result<(ModelProfile, Option<String>), RpcError> {
        let (rows, wiring) = Wiring::resolve(self, setup, None).map_err(invalid)?;
        let choice = routing::own_settings(&rows)
            .and_then(|own| routing::main_choice(&own, &wiring))
            .map_err(invalid)?;
        let model = wiring.providers().connect(&choice).map_err(invalid)?;
        Ok((model.profile().clone(), wiring.providers().key_place(&choice).ok()))
    }

    /// The prices of a model.
    pub fn prices(&self, setup: &Setup, name: &str) -> Result<Prices, RpcError> {
        let (_, wiring) = Wiring::resolve(self, setup, None).map_err(invalid)?;
        let prices =
            routing::other_choice(name, &Default::default(), &wiring).and_then(|choice| choice.prices());
        prices.map_err(invalid)?.ok_or_else(|| {
            invalid(format!("the price of {name} is unknown; `hames models {name}` shows what is known, and models.{name:?}.prices sets it"))
        })
    }
}
