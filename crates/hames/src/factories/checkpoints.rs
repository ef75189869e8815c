//! Builds the row `checkpoints`, and says what it must not copy and cannot cover.

use std::fs;
use std::path::Path;

use hames_env::checkpoints::Shadow;
use hames_kernel::parts::Isolation;
use hames_kernel::rules::path_matches;
use hames_protocol::RuleKind;
use hames_protocol::methods::Mode;
use serde::Deserialize;

use crate::{Row, Wiring};

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    quota_mb: Option<u32>,
}

impl Wiring<'_> {
    pub(crate) fn shadow(&self, row: &Row) -> Result<Shadow, String> {
        let quota = u64::from(row.settings::<Settings>()?.quota_mb.unwrap_or(2_048)) << 20;
        let (home, data_folder) =
            (self.home(), fs::canonicalize(&self.host.data_folder).unwrap_or(self.host.data_folder.clone()));
        let at_home =
            home.iter().flat_map(|home| hames_env::CREDENTIALS.iter().map(move |name| home.join(name)));
        let own: Vec<_> =
            at_home.chain([data_folder]).filter(|path| path.starts_with(&self.project)).collect();
        let denied: Vec<_> =
            self.all_rules().deny.into_iter().filter(|rule| rule.kind == RuleKind::Read).collect();
        let is_secret = move |path: &Path| {
            own.iter().any(|own| path.starts_with(own))
                || denied.iter().any(|rule| path_matches(Path::new(&rule.pattern), path))
        };
        let rules = self.all_rules().allow.into_iter().filter(|rule| rule.kind == RuleKind::Write);
        let places = rules.map(|rule| rule.pattern.into()).chain(self.added_folders.iter().cloned());
        let is_free = self.mode.get() == Mode::Full || self.isolation.get() == Some(&Isolation::None);
        let beyond = places
            .filter(|place| !place.starts_with(&self.project))
            .map(|place| format!("{} (it is outside the project)", place.display()))
            .chain(is_free.then(|| "all outside the project".into()));
        Ok(Shadow::new(
            self.project.clone(),
            &self.host.data_folder,
            quota,
            self.setup.env.get("PATH").map_or("", String::as_str),
            is_secret,
        )
        .reaching(beyond.collect()))
    }
}
