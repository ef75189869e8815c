//! What a scripted model is asked, and what it can answer.

use serde_json::{Value, json};

/// A request, as it arrived.
#[derive(Clone, Debug)]
pub struct Received {
    /// The request line's target: a path, or for a proxy a whole address.
    pub target: String,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body's bytes.
    pub raw: Vec<u8>,
    /// The body as JSON.
    pub body: Value,
    /// Numbers the connection that carried it.
    pub connection: usize,
}

impl Received {
    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// Its conversation, in the form of its API.
    pub fn messages(&self) -> &[Value] {
        crate::apis::conversation(&self.body)
    }

    /// The texts of its Chat Completions messages with this role.
    pub fn texts(&self, role: &str) -> Vec<String> {
        let text = |message: &Value| {
            message["content"].as_str().map_or_else(|| message["content"].to_string(), String::from)
        };
        self.messages().iter().filter(|message| message["role"] == role).map(text).collect()
    }

    /// The results of the calls so far.
    pub fn results(&self) -> Vec<String> {
        self.texts("tool")
    }

    /// Whether it is `earlier` with messages appended. Only cache markers may have moved.
    pub fn extends(&self, earlier: &Self) -> bool {
        let bytes = |messages: &[Value], body: &Value| {
            let fixed = ["system", "instructions", "systemInstruction", "tools"].map(|key| &body[key]);
            json!([fixed, messages]).to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "")
        };
        let start = self.messages().get(..earlier.messages().len());
        start.is_some_and(|start| bytes(start, &self.body) == bytes(earlier.messages(), &earlier.body))
    }
}

/// What the model does with one request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Streams a reply.
    Reply {
        /// Its words.
        text: String,
        /// Its calls: each a name and the arguments' text.
        calls: Vec<(String, String)>,
        /// The output limit ended it.
        cut_by_limit: bool,
        /// The input and output tokens that it reports.
        tokens: (u64, u64),
    },
    /// Answers with an error.
    Error {
        /// The HTTP status.
        status: u16,
        /// The provider's message.
        message: String,
        /// Further headers.
        headers: Vec<(String, String)>,
    },
    /// Sends exactly this body.
    Raw(String),
    /// Drops the connection before the last events of this reply.
    Dropped(Box<Answer>),
    /// Sends this body, then only keep-alive pings until the client leaves.
    Stalled(String),
}

impl Answer {
    /// A reply of words alone.
    pub fn text(text: &str) -> Self {
        Self::Reply { text: text.into(), calls: Vec::new(), cut_by_limit: false, tokens: (100, 10) }
    }

    /// A reply with one call.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::text("").and(name, arguments)
    }

    /// A reply that runs a command.
    pub fn shell(command: &str) -> Self {
        Self::call("shell", json!({"command": command}))
    }

    /// This reply with one more call.
    pub fn and(mut self, name: &str, arguments: Value) -> Self {
        if let Self::Reply { calls, .. } = &mut self {
            calls.push((name.into(), arguments.to_string()));
        }
        self
    }

    /// This reply, reporting these input and output tokens.
    pub fn using(mut self, input: u64, output: u64) -> Self {
        if let Self::Reply { tokens, .. } = &mut self {
            *tokens = (input, output);
        }
        self
    }

    /// An error without further headers.
    pub fn error(status: u16, message: &str) -> Self {
        Self::Error { status, message: message.into(), headers: Vec::new() }
    }
}
