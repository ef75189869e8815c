//! Builds a row whose `use` is `PACKAGE/PART`, around the part that it wraps.

use std::path::Path;
use std::sync::Arc;

use hames_bridge::plugins::*;
use hames_kernel::parts::Store;
use hames_protocol::methods::ListParams;
use hames_store::scan;
use serde::Deserialize;

use crate::config::{Time, suggestion};
use crate::factories::{environment, routing};
use crate::packages::{Package, Standing};
use crate::{Part, Row, Runtime, Wiring};

/// The keys that hames reads itself in a row of a plugin's.
#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Own {
    /// The longest that the plugin may be silent in a request.
    patience: Option<Time>,
    /// In the row `model`: the models that it may route to.
    models: Vec<String>,
}

impl Wiring<'_> {
    /// The part that a row's `use` names, if that is a plugin's.
    pub(crate) fn plugged(&self, row: &Row) -> Result<Option<(&Package, &Described)>, String> {
        let Some((name, part)) = row.implementation.split_once('/') else { return Ok(None) };
        let wrong = |why: String| {
            format!("{}: `parts.{}` cannot use `{}`: {why}", row.origin, row.id, row.implementation)
        };
        let Some(package) = self.packages.iter().find(|package| package.name() == name) else {
            let near = hames_kernel::nearest(name, self.packages.iter().map(|package| package.name()));
            let hint = near
                .map_or("`hames plugin list` shows what is installed and trusted".into(), |near| {
                    format!("did you mean `{near}`?")
                });
            let owner =
                self.packages.iter().find(|package| Path::new(&row.origin).parent() == Some(&package.shown));
            let hint = owner.map_or(hint, |owner| format!("this one is called `{}`", owner.name()));
            return Err(wrong(format!("no plugin `{name}` is in use; {hint}")));
        };
        let parts = &package.describe(self)?.parts;
        let names = Vec::from_iter(parts.iter().map(|part| part.name.as_str()));
        match parts.iter().find(|described| described.name == part) {
            Some(described) if described.kind.to_string() == row.kind() => Ok(Some((package, described))),
            Some(described) => Err(wrong(format!(
                "it is of the kind {0}, so its row must be `parts.{0}` or `parts.{0}.NAME`",
                described.kind
            ))),
            None if names.is_empty() => {
                Err(wrong(format!("the plugin {name} has no parts; does its manifest have a `command`?")))
            }
            None => Err(wrong(format!("the plugin {name} has no such part; {}", suggestion(part, &names)))),
        }
    }

    /// The row, and then each that its part wraps.
    pub(crate) fn chain(&self, row: &Row) -> Result<Vec<Row>, String> {
        let wraps = self.plugged(row)?.is_some_and(|(_, part)| part.wraps);
        let inner = row.inner().filter(|_| wraps).map(|inner| self.chain(&inner)).transpose()?;
        Ok([row.clone()].into_iter().chain(inner.unwrap_or_default()).collect())
    }
}

impl Runtime {
    pub(crate) fn build_plugged(
        &self,
        row: &Row,
        package: &Package,
        part: &Described,
        wiring: &Wiring,
    ) -> Result<Part, String> {
        let (mut rest, used) = (row.clone(), &row.implementation);
        let needs_suite =
            matches!(part.kind, Kind::Store | Kind::Env) && !matches!(package.standing, Standing::Managed(_));
        if needs_suite && !package.has_passed(&part.name) {
            let target = package.shown.display();
            return Err(format!(
                "{}: the guarantees would rest on `{used}`, which has not passed its suite as it is now; run `hames plugin test {target}`",
                row.origin
            ));
        }
        let own_keys: &[_] = if part.kind == Kind::Model { &["patience", "models"] } else { &["patience"] };
        let Own { patience, models } =
            rest.take(|name| own_keys.contains(&name) && !part.settings.contains_key(name)).settings()?;
        let (own, inner) = if part.wraps {
            let own = rest.take(|name| part.settings.contains_key(name));
            let inner = rest.inner().ok_or_else(|| {
                format!("{}: `{used}` wraps another part, and `parts.{}` has none", row.origin, row.id)
            })?;
            (own, Some(self.build(&inner, wiring)?))
        } else {
            rest.take(|name| {
                part.kind == Kind::Env
                    && environment::CHOICE_KEYS.contains(&name)
                    && !part.settings.contains_key(name)
            });
            (rest.innermost()?, None)
        };
        let settings = own.over(&part.settings, own_keys)?;
        let remote = Remote {
            plugin: package.plugin(wiring)?,
            part: part.clone(),
            settings,
            patience: patience.map(|time| time.0),
        };
        let (name, others) =
            (row.id.split_once('.').unwrap_or_default().1, routing::routed(&models, wiring)?);
        let misfit =
            || format!("{}: `{used}` finds no {} to wrap in `parts.{}`", row.origin, part.kind, row.id);
        match inner {
            Some(Part::Several(mut parts)) => {
                let at = parts.iter().position(|inner| inner.kind() == Some(part.kind)).ok_or_else(misfit)?;
                parts[at] = around(remote, name, Some(parts[at].clone()), others)?.ok_or_else(misfit)?;
                Ok(Part::Several(parts))
            }
            inner => around(remote, name, inner, others)?.ok_or_else(misfit),
        }
    }
}

impl Part {
    /// Of those that come in bunches.
    fn kind(&self) -> Option<Kind> {
        match self {
            Self::Context(_) => Some(Kind::Context),
            Self::Policy(_) => Some(Kind::Policy),
            Self::Tool(_) => Some(Kind::Tool),
            Self::Observer(_) => Some(Kind::Observer),
            _ => None,
        }
    }
}

/// `None` if `inner` is of another kind.
fn around(
    remote: Remote,
    name: &str,
    inner: Option<Part>,
    others: routing::Routed,
) -> Result<Option<Part>, String> {
    macro_rules! part {
        ($variant:ident, |$inner:ident| $made:expr) => {{
            let $inner = match inner {
                Some(Part::$variant(inner)) => Some(inner),
                Some(_) => return Ok(None),
                None => None,
            };
            Part::$variant(Arc::new($made))
        }};
    }
    let scans = Scans {
        list: |store: &dyn Store, filter: ListParams| Box::pin(scan::list(store, filter)),
        search: |store, query, limit| Box::pin(scan::search(store, query, limit)),
    };
    Ok(Some(match remote.part.kind {
        Kind::Driver => part!(Driver, |inner| Wrapping(remote, inner)),
        Kind::Compactor => part!(Compactor, |inner| Wrapping(remote, inner)),
        Kind::Worker => part!(Worker, |inner| Wrapping(remote, inner)),
        Kind::Model => part!(Model, |inner| RemoteModel::new(remote, inner, others)),
        Kind::Tool => part!(Tool, |inner| RemoteTool::new(name, remote, inner)?),
        Kind::Context => part!(Context, |inner| RemoteContext::new(remote, inner)),
        Kind::Command => part!(Context, |inner| RemoteCommand { name: name.into(), remote, inner }),
        Kind::Policy => part!(Policy, |inner| RemotePolicy::new(remote, inner)),
        Kind::Observer => part!(Observer, |inner| RemoteObserver::new(remote, inner)),
        Kind::Store => part!(Store, |inner| RemoteStore::new(remote, inner, scans)),
        Kind::Env => part!(Env, |inner| RemoteEnv::new(remote, inner)),
    }))
}
