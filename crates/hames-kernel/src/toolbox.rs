//! A session's tools, and how each is shown to the model.

use std::sync::Arc;

use futures_util::future::join_all;
use hames_protocol::ToolSpec;
use serde::Deserialize;
use serde_json::Value;

use crate::parts::{Offered, Tool, ToolError, ToolSource, Wanted};

/// In a listed tool's description, this stands for the names of the deferred tools.
const DEFERRED: &str = "{deferred}";
const MAX_NAME_BYTES: usize = 600;

type Resolved = (String, Arc<dyn Tool>, Value);

/// How a model learns of a tool. Whichever it is, a call by the tool's own name runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Exposure {
    /// Listed in every request.
    Direct,
    /// Named to the model, and described when it searches.
    Deferred,
    /// Kept for scripts, and never shown in a request.
    CodeOnly,
}

/// The tools of one session, in order: its own, and then what its sources have at the moment.
#[derive(Default)]
pub struct Toolbox {
    own: Vec<Arc<Offered>>,
    sources: Vec<Arc<dyn ToolSource>>,
}

impl Toolbox {
    /// Adds a tool, unless its name is taken.
    pub fn add(&mut self, tool: Arc<dyn Tool>, exposure: Exposure) -> Result<(), String> {
        let spec = tool.spec();
        if self.own.iter().any(|other| other.spec.name == spec.name) {
            return Err(format!("two tools are called `{}`; disable one of them", spec.name));
        }
        self.own.push(Arc::new(Offered { spec, exposure, tool }));
        Ok(())
    }

    /// Adds a source. None of its tools can take the place of one that was added by itself.
    pub fn add_source(&mut self, source: Arc<dyn ToolSource>) {
        self.sources.push(source);
    }

    /// Keeps the tools that `is_hidden` names out of every request.
    pub fn hide(&mut self, is_hidden: impl Fn(&str) -> bool) {
        for offered in self.own.iter_mut().filter(|offered| is_hidden(&offered.spec.name)) {
            *offered = Arc::new(Offered {
                spec: offered.spec.clone(),
                exposure: Exposure::CodeOnly,
                tool: offered.tool.clone(),
            });
        }
    }

    /// The tools that there are now.
    pub fn all(&self) -> Vec<Arc<Offered>> {
        let supplied = self.sources.iter().flat_map(|source| source.tools());
        let is_new = |tool: &Arc<Offered>| self.own.iter().all(|own| own.spec.name != tool.spec.name);
        self.own.iter().cloned().chain(supplied.filter(is_new)).collect()
    }

    /// Whether there is a tool of this name, or may soon be.
    pub fn may_have(&self, name: &str) -> bool {
        self.find(name).is_some() || self.sources.iter().any(|source| source.is_pending(name))
    }

    /// See [`ToolSource::wait`].
    pub async fn wait(&self, wanted: Wanted<'_>) -> Result<(), String> {
        join_all(self.sources.iter().map(|source| source.wait(wanted))).await.into_iter().collect()
    }

    /// The tools to list in a request.
    pub(crate) fn listed(&self) -> Vec<ToolSpec> {
        // A source names its own, as this text must not change.
        let deferred: Vec<_> = self.specs(Exposure::Deferred).map(|spec| spec.name.as_str()).collect();
        let names = crate::shorten(&deferred.join(", "), MAX_NAME_BYTES);
        let direct = self.all().into_iter().filter(|tool| tool.exposure == Exposure::Direct);
        let mut specs: Vec<_> = direct.map(|tool| tool.spec.clone()).collect();
        specs.iter_mut().for_each(|spec| spec.description = spec.description.replace(DEFERRED, &names));
        specs
    }

    /// Of the session's own tools, those that are shown in this way.
    pub fn specs(&self, exposure: Exposure) -> impl Iterator<Item = &ToolSpec> {
        self.own.iter().filter(move |tool| tool.exposure == exposure).map(|tool| &tool.spec)
    }

    fn find(&self, name: &str) -> Option<Arc<dyn Tool>> {
        let among =
            |tools: &[Arc<Offered>]| Some(tools.iter().find(|tool| tool.spec.name == name)?.tool.clone());
        among(&self.own).or_else(|| self.sources.iter().find_map(|source| among(&source.tools())))
    }

    /// Like [`resolve`](Self::resolve), but waits for a tool that is on its way.
    pub(crate) async fn reach(&self, name: &str, arguments: Value) -> Result<Resolved, ToolError> {
        let meant = match self.find(name) {
            Some(tool) => tool.forward(&arguments)?.map(|(inner, _)| inner),
            None => Some(name.to_owned()),
        };
        if let Some(missing) = meant.filter(|meant| self.find(meant).is_none()) {
            self.wait(Wanted::Named(&missing)).await?;
        }
        self.resolve(name, arguments)
    }

    /// The tool that a call really means, with its name and arguments.
    pub(crate) fn resolve(&self, name: &str, arguments: Value) -> Result<Resolved, ToolError> {
        let (mut name, mut arguments) = (name.to_owned(), arguments);
        // Bounded, as forwarding tools could name each other.
        for _ in 0..4 {
            let tool = self.find(&name).ok_or_else(|| self.unknown(&name))?;
            match tool.forward(&arguments)? {
                Some(inner) => (name, arguments) = inner,
                None => return Ok((name, tool, arguments)),
            }
        }
        Err(ToolError::new(
            "This call only forwards to further calls. Call the tool you need by its own name.",
        ))
    }

    fn unknown(&self, name: &str) -> ToolError {
        let listed: Vec<_> = self.specs(Exposure::Direct).map(|spec| spec.name.as_str()).collect();
        let all = self.all();
        let hint = hames_protocol::claude::our_tools(name)
            .find(|ours| self.find(ours).is_some())
            .or_else(|| nearest(name, all.iter().map(|tool| tool.spec.name.as_str())))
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
        // In a short word, one slip costs most of the score.
        .filter(|(score, candidate)| {
            *score > 0.8 || (word.len() > 2 && strsim::osa_distance(&word, candidate) == 1)
        })
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
