//! The profile and the patches that a session keeps in its log. A log may come from anyone, so what could widen a
//! session is sealed with this installation's secret, for this project.

use hames_kernel::State;
use hames_protocol::Hash;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::compose::credentials;
use crate::config::{Patch, Project, profile};
use crate::{Host, Wiring};

const PROFILE: &str = "setting:profile";
const PATCHES: &str = "setting:patches";
pub const MAX_PATCHES: usize = 100;
const MAX_PATCH_BYTES: usize = 64 << 10;

fn sealed(value: &Value, host: &Host, project: &Project) -> Value {
    let seal =
        Hash::of(format!("{}\n{:?}\n{value}", credentials::seal(host), project.state_folder.file_name()));
    json!({"value": value, "seal": seal})
}

fn unsealed<T: DeserializeOwned>(kept: &Value, host: &Host, project: &Project) -> Option<T> {
    T::deserialize(&kept["value"]).ok().filter(|_| *kept == sealed(&kept["value"], host, project))
}

pub fn profile(state: &State, host: &Host, project: &Project) -> Result<Option<String>, String> {
    match state.values.get(PROFILE) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(name)) if profile::is_built_in(name) => Ok(Some(name.clone())),
        Some(kept) => unsealed(kept, host, project).map(Some).ok_or_else(|| {
            format!("the session had the profile {} on another machine or in another project; choose one with --profile", kept["value"])
        }),
    }
}

/// An error is a notice that they are left out.
pub fn patches(state: &State, host: &Host, project: &Project) -> Result<Vec<Patch>, String> {
    let Some(kept) = state.values.get(PATCHES).filter(|kept| !kept.is_null()) else { return Ok(Vec::new()) };
    unsealed(kept, host, project).ok_or(
        "the session's patches were approved on another machine or in another project, so they are left out"
            .into(),
    )
}

pub fn without_patches(state: &State) -> State {
    let mut state = state.clone();
    state.values.remove(PATCHES);
    state
}

pub fn check_patch(patch: &Patch) -> Result<Patch, String> {
    match json!(patch).to_string().len() {
        _ if patch.is_empty() => {
            Err(r#"the patch is empty; give rows by id, such as {"tool.shell": {"timeout": 600}}"#.into())
        }
        ..=MAX_PATCH_BYTES => Ok(patch.clone()),
        _ => Err(format!("a patch may have {} KB; put long scripts in files", MAX_PATCH_BYTES >> 10)),
    }
}

impl Wiring<'_> {
    pub(crate) fn kept_profile(&self) -> (String, Value) {
        let value = match self.profile.name.as_str() {
            profile::CODING => Value::Null,
            name if profile::is_built_in(name) => name.into(),
            name => sealed(&name.into(), self.host, &self.own),
        };
        (PROFILE.into(), value)
    }

    pub(crate) fn kept_patches(&self) -> (String, Value) {
        (
            PATCHES.into(),
            json!((!self.patches.is_empty()).then(|| sealed(&json!(self.patches), self.host, &self.own))),
        )
    }
}
