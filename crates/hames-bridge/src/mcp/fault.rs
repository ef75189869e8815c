//! What rmcp's errors mean for a call and for its connection.

use std::error::Error;
use std::iter::successors;

use hames_kernel::shorten;
use rmcp::ServiceError;

use super::http;

const MAX_REASON: usize = 1_000;

/// Why a request has no result.
#[derive(Debug)]
pub enum Fault {
    /// The server's own error, or an answer that cannot be used.
    Answered(String),
    /// It was not carried out, as the user is not logged in.
    Unauthorized,
    /// It was not carried out, as the log-in does not allow it.
    Forbidden,
    /// It was not carried out, and the connection is of no more use.
    Unsent(String),
    /// It may have been carried out, and the connection is of no more use.
    Lost(String),
    /// It may have been carried out.
    Unanswered(String),
    Cancelled,
}

impl Fault {
    pub fn of_request(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => {
                let data = error.data.map(|data| format!(" {data}")).unwrap_or_default();
                Self::Answered(format!("{}{data} (error {})", error.message, error.code.0))
            }
            ServiceError::TransportSend(error) => Self::of_transport(&error),
            ServiceError::TransportClosed => Self::Lost("it closed the connection".into()),
            ServiceError::ResponseTooLarge { .. } => Self::too_large(),
            error => Self::Unanswered(error.to_string()),
        }
    }

    pub fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let chain = |error| successors(Some(error), |error: &&(dyn Error + 'static)| (*error).source());
        let known = chain(error).find_map(|error| error.downcast_ref::<http::Error>());
        // The outer errors name the address, which may hold a key.
        let cause = |error| chain(error).last().map(|cause| shorten(&cause.to_string(), MAX_REASON));
        match known {
            Some(http::Error::AuthRequired(_)) => Self::Unauthorized,
            Some(http::Error::InsufficientScope(_)) => Self::Forbidden,
            Some(http::Error::SessionExpired) => {
                Self::Unsent("it has forgotten the session (HTTP 404)".into())
            }
            Some(http::Error::Auth(error)) => {
                Self::Unsent(format!("{error}; the log-in is kept, so try again"))
            }
            Some(http::Error::ResponseBodyTooLarge { .. }) => Self::too_large(),
            Some(http::Error::HttpStatus(error)) => {
                Self::Unanswered(format!("it answered HTTP {}", error.status))
            }
            Some(http::Error::Client(error)) => match error.status() {
                Some(status) => Self::Lost(format!("it answered HTTP {status}")),
                None if error.is_connect() => {
                    Self::Unsent(format!("it cannot be reached: {}", cause(error).unwrap_or_default()))
                }
                None => Self::Lost(cause(error).unwrap_or_default()),
            },
            _ => Self::Lost(cause(error).unwrap_or_default()),
        }
    }

    fn too_large() -> Self {
        Self::Answered(format!("its answer is larger than {} MB; ask for less", super::MAX_MESSAGE >> 20))
    }

    pub fn reason(&self, server: &str) -> String {
        let login = format!("hames mcp login {}", shlex::try_quote(server).unwrap_or_default());
        match self {
            Self::Answered(why) | Self::Unsent(why) | Self::Lost(why) | Self::Unanswered(why) => why.clone(),
            Self::Unauthorized => format!("it wants a log-in, or another key; the user can run `{login}`"),
            Self::Forbidden => format!("the log-in does not allow this; the user can run `{login}` for more"),
            Self::Cancelled => "the call was cancelled".into(),
        }
    }
}
