use jsonschema::Validator;
use serde_json::Value;

const MAX_PROBLEMS: usize = 5;

/// The JSON Schema that a turn's answer must fit.
pub struct AnswerSchema {
    schema: Value,
    validator: Validator,
}

impl AnswerSchema {
    /// Compiles `schema`. A reference to another document is an error, and is never fetched.
    pub fn new(schema: Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&schema)
            .map_err(|error| format!("the output schema is not a valid JSON Schema: {error}"))?;
        Ok(Self { schema, validator })
    }

    pub(crate) fn instruction(&self) -> String {
        format!(
            "When the work is done, give your final answer as JSON alone, fitting this JSON Schema:\n{}",
            self.schema
        )
    }

    /// The answer as one line of JSON, or what is wrong with it.
    pub(crate) fn check(&self, answer: &str) -> Result<String, String> {
        let fenced = || Some(answer.split_once("```")?.1.rsplit_once("```")?.0.trim_start_matches("json"));
        let value: Value = serde_json::from_str(answer)
            .or_else(|error| fenced().map_or(Err(error), serde_json::from_str))
            .map_err(|error| format!("it is not JSON ({error})"))?;
        let problems = self
            .validator
            .iter_errors(&value)
            .take(MAX_PROBLEMS)
            .map(|error| format!("at ${}, {}", error.instance_path(), error.masked()));
        let problems: Vec<_> = problems.collect();
        if problems.is_empty() { Ok(value.to_string()) } else { Err(problems.join("; ")) }
    }
}
