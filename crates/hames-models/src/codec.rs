//! The two pure halves of a model API.

use hames_kernel::parts::{ModelError, Request};
use hames_protocol::{Delta, ModelProfile, Reply, Usage};

/// One API's wire format.
pub trait Codec: Send + Sync {
    type Decoder: Decoder;

    /// Where the request goes, below the base URL. It may end in a query.
    fn path(&self, profile: &ModelProfile, request: &Request) -> String;

    /// Headers that the API needs for this request, besides those that authenticate it.
    fn headers(&self, _profile: &ModelProfile, _request: &Request) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// What the person should know of how `request` is encoded.
    fn notices(&self, _profile: &ModelProfile, _request: &Request) -> Vec<String> {
        Vec::new()
    }

    fn encode(&self, profile: &ModelProfile, request: &Request) -> serde_json::Result<Vec<u8>>;

    fn decoder(&self, profile: &ModelProfile) -> Self::Decoder;
}

/// Gathers one reply.
pub trait Decoder: Send + 'static {
    /// Takes one event's data, adds its pieces to `deltas`, and says whether it was the last.
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError>;

    /// The reply if it arrived whole, and its usage if that was reported.
    fn finish(self) -> Result<(Reply, Option<Usage>), ModelError>;
}
