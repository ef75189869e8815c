//! What is known of providers and models, without contacting any.

use std::collections::BTreeSet;

use hames_models::Catalogue;
use hames_protocol::methods::Setup;
use hames_protocol::{ErrorCode, ModelProfile, Prices, RpcError};
use serde::Serialize;
use serde_json::Value;

use crate::{Runtime, Wiring, routing};

/// A provider, as it is configured.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ProviderListing {
    /// What stands before the slash in its models' names.
    pub name: String,
    /// Its address, unless that lacks a variable.
    pub base_url: Option<String>,
    /// Whether a key, or a way to get one, was found.
    pub has_key: bool,
    /// Where the key is from, or where it is looked for.
    pub key: String,
}

/// A model, as it is configured.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ModelListing {
    /// `provider/name`.
    pub name: String,
    /// Its window in tokens.
    pub context_window: Option<u64>,
    /// Its longest reply in tokens.
    pub max_output: Option<u64>,
    /// What it costs.
    pub prices: Option<Prices>,
}

pub(crate) fn invalid(message: String) -> RpcError {
    RpcError::new(ErrorCode::Invalid, message)
}

impl Runtime {
    /// The providers, built in and configured.
    pub fn providers(&self, setup: &Setup) -> Result<Vec<ProviderListing>, RpcError> {
        let (_, wiring) = Wiring::resolve(&self.host, setup, None).map_err(invalid)?;
        let providers = wiring.providers();
        let listing = |name: &str| {
            let choice = providers.choose(&format!("{name}/any"), Value::Null).map_err(invalid)?;
            let (base_url, key) = (providers.address(&choice).ok(), providers.key_place(&choice));
            Ok(ProviderListing {
                name: name.into(),
                base_url,
                has_key: key.is_ok(),
                key: key.unwrap_or_else(|place| place),
            })
        };
        providers.names().into_iter().map(listing).collect()
    }

    /// The catalogue's and the user's models whose names pass `wanted`.
    pub fn models(
        &self,
        setup: &Setup,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<ModelListing>, RpcError> {
        let (_, wiring) = Wiring::resolve(&self.host, setup, None).map_err(invalid)?;
        let (providers, catalogue) = (wiring.providers(), Catalogue::open(&self.host.data_folder));
        let configured =
            wiring.settings.models.keys().map(String::as_str).filter(|name| providers.knows(name));
        let listing = |name: &str| {
            let choice = providers.choose(name, Value::Null)?;
            let (context_window, max_output) = (choice.context_window(), choice.max_output());
            Ok(ModelListing { name: name.into(), context_window, max_output, prices: choice.prices()? })
        };
        let names: BTreeSet<_> = catalogue.names().chain(configured).filter(|name| wanted(name)).collect();
        names.into_iter().map(listing).collect::<Result<_, _>>().map_err(invalid)
    }

    /// The model that a new session would use, and where its key is from, if it has one.
    pub fn model(&self, setup: &Setup) -> Result<(ModelProfile, Option<String>), RpcError> {
        let (rows, wiring) = Wiring::resolve(&self.host, setup, None).map_err(invalid)?;
        let choice = routing::own_settings(&rows)
            .and_then(|own| routing::main_choice(&own, &wiring))
            .map_err(invalid)?;
        let model = wiring.providers().connect(&choice).map_err(invalid)?;
        Ok((model.profile().clone(), wiring.providers().key_place(&choice).ok()))
    }

    /// The prices of a model.
    pub fn prices(&self, setup: &Setup, name: &str) -> Result<Prices, RpcError> {
        let (_, wiring) = Wiring::resolve(&self.host, setup, None).map_err(invalid)?;
        let prices =
            routing::other_choice(name, &Default::default(), &wiring).and_then(|choice| choice.prices());
        prices.map_err(invalid)?.ok_or_else(|| {
            invalid(format!("the price of {name} is unknown; `hames models {name}` shows what is known, and models.{name:?}.prices sets it"))
        })
    }
}
