//! Money. Amounts are whole billionths of a dollar, so that sums are exact.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Prices, Usage, is_default};

/// Billionths of a dollar.
pub type Nanos = u64;

/// An amount in dollars.
pub fn dollars(nanos: Nanos) -> f64 {
    nanos as f64 / 1e9
}

/// Dollars as an amount.
pub fn nanos(dollars: f64) -> Nanos {
    (dollars * 1e9).round() as Nanos
}

impl Usage {
    /// All input tokens, cached or not.
    pub fn all_input(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }

    /// What a request with this usage cost: what a gateway billed, else what its tokens cost, if that is known.
    pub fn cost(&self, prices: Option<&Prices>) -> Option<Nanos> {
        Some(self.billed_nanos).filter(|billed| *billed > 0).or_else(|| Some(prices?.of_tokens(self)))
    }
}

impl Prices {
    /// The prices that hold for a request with this many input tokens.
    pub fn tier(&self, input: u64) -> &Self {
        self.tiers.iter().filter(|tier| input > tier.above).max_by_key(|tier| tier.above).unwrap_or(self)
    }

    /// What the tokens of one request cost.
    pub fn of_tokens(&self, usage: &Usage) -> Nanos {
        let Self { input, output, cache_read, cache_write, cache_write_long, .. } =
            *self.tier(usage.all_input());
        let (write, long) = (cache_write.unwrap_or(input), usage.cache_write_long.min(usage.cache_write));
        let shares = [
            (usage.input, input),
            (usage.cache_read, cache_read.unwrap_or(input)),
            (usage.cache_write - long, write),
            (long, cache_write_long.unwrap_or(write)),
            (usage.output, output),
        ];
        nanos(shares.iter().map(|(tokens, price)| *tokens as f64 * price).sum::<f64>() / 1e6)
    }
}

/// What a session may spend over its whole life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Budget {
    /// Money.
    #[serde(skip_serializing_if = "is_default")]
    pub nanos: Option<Nanos>,
    /// Tokens, after weighting.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
}

/// What has been spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Spend {
    /// The money for all that had a price.
    pub nanos: Nanos,
    /// Some tokens had no price, so the true sum is unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub unpriced: bool,
}

impl Spend {
    /// Adds what one request or call cost.
    pub fn add(&mut self, cost: Option<Nanos>) {
        self.nanos = self.nanos.saturating_add(cost.unwrap_or(0));
        self.unpriced |= cost.is_none();
    }

    /// The sum in dollars, if it is known.
    pub fn dollars(&self) -> Option<f64> {
        (!self.unpriced).then(|| dollars(self.nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_request_is_priced_whole_at_its_tier_and_cache_writes_at_theirs() {
        let long = Prices { input: 6.0, output: 22.5, above: 200_000, ..Prices::default() };
        let (cache_read, cache_write, cache_write_long) = (Some(0.3), Some(3.75), Some(6.0));
        let prices = Prices {
            input: 3.0,
            output: 15.0,
            cache_read,
            cache_write,
            cache_write_long,
            above: 0,
            tiers: vec![long],
        };
        let usage = Usage {
            input: 100_000,
            cache_read: 70_000,
            cache_write: 30_000,
            cache_write_long: 10_000,
            output: 1_000,
            ..Usage::default()
        };
        assert_eq!(prices.of_tokens(&usage), nanos(0.3 + 0.021 + 0.075 + 0.06 + 0.015));
        assert_eq!(
            prices.of_tokens(&Usage { input: 200_001, output: 1_000, ..Usage::default() }),
            nanos(1.200_006 + 0.0225)
        );
        assert_eq!(
            (usage.cost(None), Usage { billed_nanos: 7, ..usage }.cost(Some(&prices))),
            (None, Some(7))
        );
    }
}
