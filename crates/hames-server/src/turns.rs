//! The methods that start turns and answer approvals.

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_kernel::parts::Isolation;
use hames_kernel::{Opening, Session, Submission};
use hames_protocol::methods::*;
use hames_protocol::{ApprovalAnswered, Content, ErrorCode, Lasting, RpcError, TurnEnded};

use crate::connection::Caller;
use crate::errors::{invalid, session_error, store_error};

impl Caller {
    pub async fn start(&self, params: StartParams) -> Result<StartResponse, RpcError> {
        let StartParams { session: id, text, content: more, options, if_busy, wait, key, .. } = params;
        self.server.admit_work()?;
        if let Some(Err(error)) = options.output_schema.as_ref().map(jsonschema::validator_for) {
            return Err(invalid(format!("the output schema is not a valid JSON Schema: {error}")));
        }
        let live = self.server.live(&id).await?;
        let runs_commands = options.verify.is_some() || options.run.is_some() || options.goal.is_some();
        if runs_commands && live.session.parts().env.isolation() == Isolation::Absent {
            return Err(invalid(
                "this session has no shell for `verify` or `run`; the profile `coding` has one",
            ));
        }
        let text = (!text.is_empty()).then_some(InputContent::Text { text });
        let content = content(&live.session, text.into_iter().chain(more).collect()).await?;
        let turn = live
            .session
            .submit(Submission { content, options, if_busy, key })
            .await
            .map_err(session_error)?;
        let parts = live.session.parts();
        if parts.env.isolation() != Isolation::Absent {
            let _otherwise_the_index_finds_it = self.server.store.mark_latest(&parts.folder, &id).await;
        }
        let ended = if wait { Some(self.wait(WaitParams::new(id).turn(Some(turn))).await?) } else { None };
        Ok(StartResponse::new(turn).ended(ended))
    }

    pub async fn wait(&self, WaitParams { session, turn, .. }: WaitParams) -> Result<TurnEnded, RpcError> {
        let live = self.server.live(&session).await?;
        let ended = self.peer.gone.run_until_cancelled(live.session.wait_for(turn)).await;
        ended
            .ok_or_else(|| RpcError::new(ErrorCode::Lost, "the connection ended before the turn did"))?
            .map_err(session_error)
    }

    pub async fn input(&self, params: InputParams) -> Result<u64, RpcError> {
        let session = self.server.any(&params.session).await?;
        session.add_input(params.kind, content(&session, params.content).await?).await.map_err(session_error)
    }

    pub async fn answer(
        &self,
        AnswerParams { session, call, answer, .. }: AnswerParams,
    ) -> Result<(), RpcError> {
        let Verdict { allow, reason, lasting } = answer;
        if self.grant.is_some() && lasting == Lasting::Project {
            return Err(RpcError::new(
                ErrorCode::Forbidden,
                "this token approves for once or for its session, not for the project",
            ));
        }
        self.server.admit_work()?;
        let answer = ApprovalAnswered { call, allow, reason, lasting, ..Default::default() };
        self.server.live(&session).await?.session.answer(answer).await.map_err(session_error)
    }

    pub async fn judge(
        &self,
        JudgeParams { session, turn, accepted, .. }: JudgeParams,
    ) -> Result<(), RpcError> {
        let judged = match self.server.slot(&session) {
            Ok(_) => self.server.live(&session).await?.session.judge(turn, accepted).await,
            Err(_) => {
                Opening::resume(self.server.store.clone(), session)
                    .await
                    .map_err(store_error)?
                    .judge(turn, accepted)
                    .await
            }
        };
        judged.map_err(session_error)
    }
}

/// Of two with one name, the later.
pub fn commands(session: &Session) -> Vec<CommandListing> {
    let (mut all, mut names) = (
        Vec::from_iter(session.lineup().contexts.iter().flat_map(|context| context.commands())),
        std::collections::HashSet::new(),
    );
    all.reverse();
    all.retain(|command| names.insert(command.name.clone()));
    all.reverse();
    all
}

async fn expand(session: &Session, name: &str, arguments: &str) -> Result<String, String> {
    // Later parts, such as the user's own commands, take a built-in's name over.
    for context in session.lineup().contexts.iter().rev() {
        if let Some(text) = context.expand(name, arguments.trim()).await {
            return text;
        }
    }
    Err(format!("there is no command {name:?}; commands/list has them all"))
}

async fn content(session: &Session, pieces: Vec<InputContent>) -> Result<Vec<Content>, RpcError> {
    let mut content = Vec::new();
    for piece in pieces {
        content.push(match piece {
            InputContent::Text { text } => Content::Text { text },
            InputContent::Image { name, base64 } => {
                let bytes = BASE64_STANDARD
                    .decode(base64)
                    .map_err(|error| invalid(format!("{name} is not base64: {error}")))?;
                session.image(&name, bytes).await.map_err(session_error)?
            }
            InputContent::Command { name, arguments } => {
                let text = expand(session, &name, &arguments).await.map_err(invalid)?;
                // Its text may be a repository's or a server's, and must not pass for the person's own words.
                let mask = |text: &str| session.parts().secrets.mask(text.trim_end());
                let typed = serde_json::json!({"text": hames_protocol::Hash::of(mask(&text)), "typed": mask(&format!("/{name} {arguments}"))});
                session.keep([("command".into(), typed)].into()).await.map_err(session_error)?;
                Content::text(text.trim_end())
}
_ => return Err(invalid("a turn does not take this kind of content")),
        });
    }
    Ok(content)
}
