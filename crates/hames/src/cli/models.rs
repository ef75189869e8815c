//! `hames models`.

use hames_models::Catalogue;
use hames_protocol::methods::{ModelListing, ModelsParams, ProviderListing, ProvidersParams};

use super::args::{AgentArgs, ModelsArgs};
use super::output::{print, print_json, print_table, progress};
use super::{Failure, host};

pub async fn run(args: ModelsArgs) -> Result<(), Failure> {
    let setup = host::setup(&args.config, &AgentArgs::default())?;
    let (client, data_folder) = (host::client(&setup)?, host::host(&setup)?.data_folder);
    if let Some(source) = &args.refresh {
        let count = Catalogue::refresh(source, &data_folder, &setup.env).await;
        let count = count.map_err(|why| Failure::failed(format!("{why}. The catalogue is unchanged")))?;
        return print(&format!("refreshed {count} models"));
    }
    if args.words.is_empty() {
        let providers = client.call(ProvidersParams { setup }).await?;
        if args.json {
            return print_json(&providers);
        }
        print_table(["provider", "key", "address"], providers.iter().map(provider_row))?;
        progress("\na server on this machine needs no key; `hames doctor` tries a key or a log-in");
        progress("`hames models PROVIDER` lists its models; use one with --model PROVIDER/NAME");
        return Ok(());
    }
    let models = client.call(ModelsParams { words: args.words, setup }).await?;
    if args.json {
        return print_json(&models);
    }
    if models.is_empty() {
        progress("the catalogue has no such model. A model that it lacks still works: --model PROVIDER/NAME");
        return Ok(());
    }
    print_table(
        ["model", "window", "longest reply", "input", "cached", "output"],
        models.iter().map(model_row),
    )?;
    progress(&format!(
        "\ndollars for a million tokens, as of {}; --refresh downloads current ones",
        Catalogue::open(&data_folder).date()
    ));
    Ok(())
}

fn provider_row(provider: &ProviderListing) -> [String; 3] {
    let key = if provider.has_key {
        format!("from {}", provider.key_source)
    } else {
        format!("none in {}", provider.key_source)
    };
    [provider.name.clone(), key, provider.base_url.clone().unwrap_or("depends on your account".into())]
}

fn model_row(model: &ModelListing) -> [String; 6] {
    let show = |number: Option<f64>| number.map_or("?".into(), |number| number.to_string());
    let (prices, tokens) =
        (model.prices.as_ref(), |count: Option<u64>| show(count.map(|count| count as f64)));
    [
        model.name.clone(),
        tokens(model.context_window),
        tokens(model.max_output),
        show(prices.map(|prices| prices.input)),
        show(prices.map(|prices| prices.cache_read.unwrap_or(prices.input))),
        show(prices.map(|prices| prices.output)),
    ]
}
