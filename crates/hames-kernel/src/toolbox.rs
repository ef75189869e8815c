//! A session's tools, and how each is shown to the model.

use std::sync::Arc;

use hames_protocol::ToolSpec;
use serde::Deserialize;
use serde_json::Value;

use crate::parts::{Tool, ToolError};

/// In a listed tool's description, this stands for the names of the deferred tools.
const DEFERRED: &str = "{deferred}";
const MAX_NAME_BYTES: usize = 600;

/// How a model learns of a tool. Whichever it is, a call by the tool's own name runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exposure {
    /// Listed in every request.
    Direct,
    /// Named to the model, and described when it searches.
    Deferred,
    /// Kept for scripts, and never shown in a request.
    CodeOnly,
}

/// The tools of one session, in order.
#[derive(Default)]
pub struct Toolbox(Vec<(ToolSpec, Exposure, Arc<dyn Tool>)>);

impl Toolbox {
    /// Adds a tool, unless its name is taken.
    pub fn add(&mut self, tool: Arc<dyn Tool>, exposure: Exposure) -> Result<(), String> {
        let spec = tool.spec();
        if self.all().any(|other| other.name == spec.name) {
            return Err(format!("two tools are called `{}`; disable one of them", spec.name));
        }
        self.0.push((spec, exposure, tool));
        Ok(())
    }

    /// The tools to list in a request.
    pub(crate) fn listed(&self) -> Vec<ToolSpec> {
        let deferred: Vec<_> = self.specs(Exposure::Deferred).map(|spec| spec.name.as_str()).collect();
        let names = crate::shorten(&deferred.join(", "), MAX_NAME_BYTES);
        let mut specs: Vec<_> = self.specs(Exposure::Direct).cloned().collect();
        specs.iter_mut().for_each(|spec| spec.description = spec.description.replace(DEFERRED, &names));
        specs
    }

    /// The tools that are shown in this way.
    pub fn specs(&self, exposure: Exposure) -> impl Iterator<Item = &ToolSpec> {
        self.0.iter().filter(move |entry| entry.1 == exposure).map(|(spec, ..)| spec)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &ToolSpec> {
        self.0.iter().map(|(spec, ..)| spec)
    }

    /// The tool that a call really means, with its name and arguments.
    pub(crate) fn resolve(
        &self,
        name: &str,
        arguments: Value,
    ) -> Result<(String, Arc<dyn Tool>, Value), ToolError> {
        let (mut name, mut arguments) = (name.to_owned(), arguments);
        // Bounded, as forwarding tools could name each other.
        for _ in 0..4 {
            let (.., tool) =
                self.0.iter().find(|(spec, ..)| spec.name == name).ok_or_else(|| self.unknown(&name))?;
            match tool.forward(&arguments)? {
                Some(inner) => (name, arguments) = inner,
                None => return Ok((name, tool.clone(), arguments)),
            }
        }
        Err(ToolError::new(
            "This call only forwards to further calls. Call the tool you need by its own name.",
        ))
    }

    fn unknown(&self, name: &str) -> ToolError {
        let listed: Vec<_> = self.specs(Exposure::Direct).map(|spec| spec.name.as_str()).collect();
        let hint = nearest(name, self.all().map(|spec| spec.name.as_str()))
            .map(|near| format!(" Did you mean `{near}`?"))
            .unwrap_or_default();
        ToolError::new(format!("There is no tool `{name}`.{hint} Call one of these: {}.", listed.join(", ")))
    }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate));
    scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
