//! The tool that loads a skill.

use std::sync::Arc;

use async_trait::async_trait;
use hames_kernel::CallContext;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_protocol::{Content, Effects};
use schemars::JsonSchema;
use serde::Deserialize;

use super::finding::{Kind, Skill};
use super::{SESSION, Skills, listing};

const MATCHES_TOKENS: u64 = 500;

/// Loads a skill. It reads on this machine, where the sandbox or a remote environment may not reach.
pub struct SkillTool(pub Arc<Skills>);

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    #[serde(alias = "skill")]
    name: String,
    /// A path in its folder
    file: Option<String>,
    /// Some models are trained to send this.
    #[serde(alias = "args")]
    #[schemars(skip)]
    arguments: Option<String>,
}

#[async_trait]
impl TypedTool for SkillTool {
    type Args = Args;
    const NAME: &'static str = "skill";
    const DESCRIPTION: &'static str = include_str!("description.md");

    async fn effects(&self, _: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(Effects { replayable: true, ..Effects::default() })
    }

    async fn run(&self, args: Args, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let (skills, name) = (&self.0, args.name.trim().trim_start_matches(['$', '/']).to_lowercase());
        let catalogue = skills.catalogue(&skills.touches.paths());
        let Some((skill, head)) = catalogue.named(&name) else {
            let offered = catalogue.usable().filter(|(_, head)| head.for_model);
            let all: Vec<_> = offered.map(|(skill, head)| (&*skill.name, &*head.description)).collect();
            let fits = |(own, description): &(&str, &str)| {
                name.split_whitespace()
                    .any(|word| own.contains(word) || description.to_lowercase().contains(word))
            };
            let near: Vec<_> = all.iter().copied().filter(fits).collect();
            let list = listing::fit(if near.is_empty() { &all } else { &near }, MATCHES_TOKENS);
            return Err(format!("There is no skill `{name}`. Load one of these:\n{list}").into());
        };
        let text = match args.file.filter(|file| !file.is_empty()) {
            Some(file) => self.other_file(skill, &file)?,
            None if head.for_model => skills.body(skill, args.arguments.as_deref())?,
            None => return Err(format!("Only the user can start `{name}`, with /{name}.").into()),
        };
        Ok(vec![Content::text(text.replace(SESSION, call.id().0.as_str()))])
    }
}

impl SkillTool {
    fn other_file(&self, skill: &Skill, file: &str) -> Result<String, String> {
        let folder = skill
            .path
            .parent()
            .filter(|_| skill.kind == Kind::Skill)
            .and_then(|folder| folder.canonicalize().ok());
        let path = folder
            .and_then(|folder| folder.join(file).canonicalize().ok().filter(|path| path.starts_with(folder)));
        let path = path.ok_or_else(|| {
            format!("The skill `{}` has no file {file}. Give a path in its folder.", skill.name)
        })?;
        self.0.read(&path, skill.owner)
    }
}
