//! Which model each request goes to.

use std::sync::Arc;

use hames_kernel::parts::{Model, Models};

use crate::Wiring;
use crate::config::{Settings, suggestion};

/// The roles that built-in parts make side requests in, and those kept for search and review.
const ROLES: &[&str] = &[hames_agent::SUMMARY, "search", "review"];

pub fn models(main: Arc<dyn Model>, wiring: &Wiring) -> Result<Models, String> {
    let Settings { fallback, roles, effort, .. } = &wiring.settings;
    let named = |key: &str, name: &str| named_model(name, wiring).map_err(|error| format!("{key}: {error}"));
    let role = |(role, name): (&String, &String)| match ROLES.contains(&role.as_str()) {
        true => Ok((role.clone(), named(&format!("roles.{role}"), name)?)),
        false => Err(format!("unknown key `roles.{role}`; {}", suggestion(role, ROLES))),
    };
    let fallbacks = fallback.iter().map(|name| named("fallback", name)).collect::<Result<_, _>>()?;
    let models =
        Models { main, fallbacks, roles: roles.iter().map(role).collect::<Result<_, _>>()?, effort: *effort };

    let limits = wiring.settings.limits();
    let all = [&models.main].into_iter().chain(&models.fallbacks).chain(models.roles.values());
    let unpriced = all
        .map(|model| model.profile())
        .find(|profile| profile.prices.is_none())
        .map(|profile| profile.model.clone());
    match unpriced.filter(|_| limits.budget.nanos.or(limits.daily).is_some()) {
        Some(unpriced) => Err(format!(
            "a cap in dollars needs the price of {}, which is unknown; set parts.model.prices.input and parts.model.prices.output, \
             in dollars for a million tokens, or use --budget-tokens",
            unpriced
        )),
        None => Ok(models),
    }
}

fn named_model(name: &str, wiring: &Wiring) -> Result<Arc<dyn Model>, String> {
    let profile = hames_protocol::ModelProfile { model: name.into(), ..wiring.profile()? };
    hames_models::chat(profile, Default::default(), crate::credentials::access(&wiring.setup.env))
}

impl crate::Runtime {
    /// The prices of a model.
    pub fn prices(
        &self,
        _: &hames_protocol::methods::Setup,
        model: &str,
    ) -> Result<hames_protocol::Prices, hames_protocol::RpcError> {
        Err(hames_protocol::RpcError::new(
            hames_protocol::ErrorCode::Invalid,
            format!("the price of {model} is unknown"),
        ))
    }
}
