use super::*;

fn with<T>(variables: &[(&str, &str)], work: impl FnOnce(&Providers) -> T) -> T {
    let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    let (none, data_folder) = (BTreeMap::new(), tempfile::tempdir().unwrap());
    work(&Providers {
        connections: &Default::default(),
        variables: &variables,
        data_folder: data_folder.path(),
        providers: &none,
        models: &none,
        logged: None,
        mint: Box::new(|| Err(String::new())),
    })
}

#[test]
fn every_preset_and_every_model_of_the_catalogue_is_well_formed() {
    let presets: Map<String, Value> = toml::from_str(include_str!("presets.toml")).unwrap();
    with(&[], |providers| {
        let catalogue = Catalogue::open(providers.data_folder);
        assert!(catalogue.names().count() > 300);
        let starts =
            presets.keys().map(|key| if key.contains('/') { format!("{key}x") } else { format!("{key}/x") });
        for name in starts.chain(catalogue.names().map(String::from)) {
            providers.choose(&name, Value::Null).and_then(|choice| choice.prices()).unwrap();
        }
    });
}

#[test]
fn addresses_follow_the_vendors_variables() {
    let (project, vertex) =
        (("GOOGLE_CLOUD_PROJECT", "p"), "aiplatform.googleapis.com/v1/projects/p/locations");
    let cases: &[(&str, &[_], &str)] = &[
        ("anthropic/x", &[], "https://api.anthropic.com/v1"),
        ("anthropic/x", &[("ANTHROPIC_BASE_URL", "https://g.example/a/")], "https://g.example/a/v1"),
        ("anthropic/x", &[("ANTHROPIC_BASE_URL", "https://v1.example/v1")], "https://v1.example/v1"),
        ("azure/x", &[("AZURE_OPENAI_ENDPOINT", "https://r.example/")], "https://r.example/openai/v1"),
        (
            "bedrock/anthropic.x",
            &[("AWS_DEFAULT_REGION", "r")],
            "https://bedrock-mantle.r.api.aws/anthropic/v1",
        ),
        ("bedrock/openai.gpt-6", &[("AWS_REGION", "r")], "https://bedrock-mantle.r.api.aws/openai/v1"),
        ("bedrock/openai.gpt-oss-20b", &[("AWS_REGION", "r")], "https://bedrock-mantle.r.api.aws/v1"),
        (
            "bedrock/x",
            &[],
            "bedrock has no address, as the variable AWS_REGION or AWS_DEFAULT_REGION is not set",
        ),
        ("vertex/gemini-x", &[project], &format!("https://{vertex}/global/publishers/google")),
        (
            "vertex/claude-x",
            &[project, ("CLOUD_ML_REGION", "us-east5")],
            &format!("https://us-east5-{vertex}/us-east5/publishers/anthropic"),
        ),
        (
            "vertex/claude-x",
            &[project, ("CLOUD_ML_REGION", "eu")],
            "https://aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic",
        ),
        ("ollama/x", &[("OLLAMA_HOST", "0.0.0.0")], "http://0.0.0.0:11434/v1"),
        ("ollama/x", &[("OLLAMA_HOST", "[::1]:9")], "http://[::1]:9/v1"),
    ];
    for (name, variables, wanted) in cases {
        let address = with(variables, |providers| providers.address(&providers.choose(name, Value::Null)?));
        assert_eq!(address.unwrap_or_else(|error| error), *wanted);
    }
}

#[test]
fn a_providers_own_address_gets_its_settings_and_any_other_gets_none() {
    let at = |base_url: &str| {
        let model = with(&[("HAMES_API_KEY", "k")], |providers| {
            providers.connect(&providers.choose_at(base_url, "x", Value::Null)?)
        });
        let profile = model.unwrap().profile().clone();
        (profile.api, profile.settings.contains_key("reasoning_required"))
    };
    assert_eq!(at("https://api.deepseek.com/v1/"), ("chat".into(), true));
    assert_eq!(at("http://localhost:11434/v1"), ("ollama".into(), false));
    assert_eq!(at("https://api.deepseek.com.example/v1"), ("chat".into(), false));
}

#[test]
fn a_local_model_may_read_its_prompt_for_over_twelve_minutes() {
    let model =
        with(&[], |providers| providers.connect(&providers.choose("llamacpp/x", Value::Null)?)).unwrap();
    assert!(model.patience().first_token.as_secs() > 12 * 60);
}
