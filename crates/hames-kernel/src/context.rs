//! Brings the model's standing context up to date, only ever by appending.

use hames_protocol::{Actor, Content, ContextAdded, Fragment, Item, Payload, Prompt, Values};

use crate::journal::entries;
use crate::parts::{ContextRequest, Parts};
use crate::{Halt, Session, State, Toolbox, budget};

const WITHDRAWN: &str = "This context no longer applies.";

/// Logs a changed budget, the prompt if there is none yet, and each fragment that is new or changed.
pub(crate) async fn refresh(session: &Session) -> Result<(), Halt> {
    let (parts, lineup) = (&session.parts, session.lineup());
    let (prompt, current) = session.read(|state| (state.prompt.clone(), state.fragments.clone()));
    let caps = session.read(|state| Some(budget::caps(session, state)).filter(|caps| *caps != state.budget));
    let mut payloads = Vec::from_iter(caps.map(Payload::from));
    // Now, as a cap may stop the turn before its first request.
    payloads.extend(
        session.read(|state| state.model.is_none()).then(|| session.model().profile().clone().into()),
    );
    let prompt = if let Some(prompt) = prompt {
        prompt
    } else {
        let (values, mut system) = (&Values::new(), Vec::new());
        let request = ContextRequest { folder: &parts.folder, project: &parts.project, system: "", values };
        for context in &lineup.contexts {
            system.extend(context.system(&request).await);
        }
        let prompt = Prompt { system: parts.secrets.mask(system.join("\n\n")), tools: lineup.tools.listed() };
        payloads.push(prompt.clone().into());
        prompt.into()
    };
    let mut fragments = render(session, &prompt).await?;
    for Fragment { name, .. } in &current {
        if !fragments.iter().any(|fragment| fragment.name == *name) {
            fragments.push(Fragment::new(name, WITHDRAWN));
        }
    }
    let is_shown = |fragment: &Fragment| {
        current.iter().all(|other| other.name != fragment.name)
            && session.read(|state| came_with_a_result(state, fragment))
    };
    fragments.retain(|fragment| !current.contains(fragment) && !is_shown(fragment));
    payloads.extend(fragments.into_iter().map(|fragment| ContextAdded::new(fragment).into()));
    Ok(session.journal.log_with(|_| entries(Actor::Kernel, payloads)).await?)
}

/// As nested instructions do, which then stand, so that a compaction keeps them.
fn came_with_a_result(state: &State, fragment: &Fragment) -> bool {
    let text = Content::Fragment(fragment.clone()).to_text().to_string();
    let holds = |piece: &Content| matches!(piece, Content::Text { text: whole } if whole.contains(&text));
    state.history.iter().any(|item| {
        matches!(&**item, Item::Step { results, .. } if results.iter().flatten().flat_map(|result| &result.content).any(holds))
    })
}

/// All the fragments that hold now.
pub(crate) async fn render(session: &Session, prompt: &Prompt) -> Result<Vec<Fragment>, Halt> {
    let (parts, values) = (&session.parts, &session.read(|state| state.values.clone()));
    let request =
        ContextRequest { folder: &parts.folder, project: &parts.project, system: &prompt.system, values };
    let lineup = session.lineup();
    let mut fragments = Vec::from_iter(changed_tools(parts, &lineup.tools, prompt));
    for context in &lineup.contexts {
        let supplied = context.fragments(&request).await.map_err(Halt::Failed)?;
        fragments.extend(
            supplied
                .into_iter()
                .map(|Fragment { name, text }| Fragment { name, text: parts.secrets.mask(text) }),
        );
    }
    Ok(fragments)
}

/// The listed tools never change, so a tool that arrives or leaves later is announced in a message.
fn changed_tools(parts: &Parts, tools: &Toolbox, prompt: &Prompt) -> Option<Fragment> {
    let gone = prompt
        .tools
        .iter()
        .filter(|spec| !tools.may_have(&spec.name))
        .map(|spec| format!("{} is no longer available.", spec.name));
    let new = tools.listed().into_iter().filter(|spec| !prompt.tools.contains(spec)).map(|spec| {
        let way = if prompt.tools.iter().any(|spec| spec.name == "tool_call") {
            "through tool_call"
        } else {
            "by its name"
        };
        format!("{} is available {way}. {}\nArguments: {}", spec.name, spec.description, spec.parameters)
    });
    let lines: Vec<_> = gone.chain(new).collect();
    (!lines.is_empty()).then(|| Fragment::new("tools", parts.secrets.mask(lines.join("\n"))))
}
