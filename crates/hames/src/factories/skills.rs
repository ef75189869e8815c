//! Builds instructions and skills, which are read where the user's other agents keep them.

use std::path::PathBuf;
use std::sync::Arc;

use hames_agent::{Instructions, Packaged, Places, SkillTool, Skills};
use hames_protocol::{Rule, RuleKind};
use serde::Deserialize;

use crate::compose::wiring::sorted;
use crate::packages::Package;
use crate::{Part, Row, Wiring};

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    list_tokens: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { list_tokens: 2_000 }
    }
}

pub fn instructions(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    row.no_settings().map(|()| Part::Context(Arc::new(Instructions::new(places(wiring)))))
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let skills = Arc::new(Skills::new(
        Places { only_packages: wiring.setup.bare && !wiring.packages.is_empty(), ..places(wiring) },
        row.settings::<Settings>()?.list_tokens,
    ));
    let tool = skills.needs_tool().then(|| Part::Tool(Arc::new(SkillTool(skills.clone()))));
    Ok(Part::Several([Part::Context(skills)].into_iter().chain(tool).collect()))
}

pub fn places(wiring: &Wiring) -> Places {
    let (home, rules) = (wiring.home(), sorted(&wiring.rules));
    let read = |rules: &[Rule]| -> Vec<PathBuf> {
        rules
            .iter()
            .filter(|rule| rule.kind == RuleKind::Read)
            .map(|rule| rule.pattern.clone().into())
            .collect()
    };
    let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let credentials =
        home.iter().flat_map(|home| hames_env::CREDENTIALS.iter().map(|name| real(home.join(name))));
    let managed = wiring.managed.iter().flat_map(|managed| [&managed.ceiling.deny, &managed.ceiling.ask]);
    let restricted = managed.chain([&rules.deny, &rules.ask]).flat_map(|rules| read(rules));
    let packaged = |package: &Arc<Package>| Packaged {
        name: package.name().into(),
        root: package.root(),
        skills: package.contents.skills.clone(),
        commands: package.contents.commands.clone(),
        agents: package.contents.agents.clone(),
        variables: package.variables(),
    };
    Places {
        folder: wiring.folder.clone(),
        project: wiring.project.clone(),
        own: wiring.host.config_file.parent().unwrap_or(&wiring.host.data_folder).into(),
        others: hames_bridge::import::user_folders(&wiring.setup.env),
        data: real(wiring.host.data_folder.clone()),
        closed: credentials.chain(restricted).collect(),
        opened: read(&rules.allow),
        packages: wiring
            .packages
            .iter()
            .filter(|package| ["skills", "agents"].iter().any(|part| package.contents.feeds(part)))
            .map(packaged)
            .collect(),
        only_packages: wiring.setup.bare || wiring.profile.is_embedded,
        home,
    }
}
