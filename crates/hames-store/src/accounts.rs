//! Budget accounts: what is spent, and what requests in flight have set aside.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use hames_kernel::new_session_id;
use hames_kernel::parts::{Claim, Grant};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files;

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    spent: u64,
    /// By id: the amount, and the process that holds it.
    claims: BTreeMap<String, (u64, String)>,
}

impl Account {
    pub fn reserve(&mut self, claim: Claim<'_>, holder: &str) -> Grant {
        self.spent = self.spent.max(claim.spent.unwrap_or(0));
        let unspent = claim.cap.saturating_sub(self.spent);
        let free = unspent.saturating_sub(self.claims.values().map(|(amount, _)| amount).sum());
        if unspent < claim.least {
            // Only once nothing is in flight, so that the figure is final.
            return if self.claims.is_empty() { Grant::Spent(self.spent) } else { Grant::Wait };
        }
        // A shorter reply is a last resort, not the price of company.
        if free < claim.most && !self.claims.is_empty() {
            return Grant::Wait;
        }
        self.claims.insert(claim.id.into(), (free.min(claim.most), holder.into()));
        Grant::Reserved(free.min(claim.most))
    }

    pub fn settle(&mut self, id: &str, used: u64) {
        self.claims.remove(id);
        self.spent = self.spent.saturating_add(used);
    }
}

/// Accounts that processes share: one small file each, changed under its lock.
pub struct SharedAccounts {
    folder: PathBuf,
    /// Names this process in its claims, and is locked for as long as it lives.
    holder: Mutex<Option<(String, File)>>,
}

impl SharedAccounts {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, holder: Mutex::default() }
    }

    pub fn reserve(&self, claim: Claim<'_>) -> io::Result<Grant> {
        let holder = self.holder()?;
        self.change(claim.account, |account| {
            for (_, (amount, _)) in
                account.claims.extract_if(.., |_, (_, other)| *other != holder && !self.lives(other))
            {
                // A request that died in flight may well be billed. A session's own log books it on resume.
                account.spent += if claim.spent.is_none() { amount } else { 0 };
            }
            account.reserve(claim, &holder)
        })
    }

    pub fn change<T>(&self, name: &str, change: impl FnOnce(&mut Account) -> T) -> io::Result<T> {
        files::create_folder(&self.folder)?;
        let (mut file, mut text) =
            (files::private().create(true).open(self.folder.join(name))?, String::new());
        file.lock()?;
        file.read_to_string(&mut text)?;
        let damaged = |_| io::Error::other(format!("{name} is damaged; remove it to start its count anew"));
        let mut account = if text.is_empty() {
            Account::default()
        } else {
            serde_json::from_str(&text).map_err(damaged)?
        };
        let outcome = change(&mut account);
        // One write, padded rather than truncated, so that a crash leaves the old count or the new.
        file.write_all_at(format!("{:1$}", serde_json::to_string(&account)?, text.len()).as_bytes(), 0)?;
        Ok(outcome)
    }

    /// Removes the accounts whose names start with `prefix`.
    pub fn remove(&self, prefix: &str) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn holder(&self) -> io::Result<String> {
        let mut holder = self.holder.lock();
        if let Some((name, _)) = &*holder {
            return Ok(name.clone());
        }
        let name = format!("holder.{}", new_session_id());
        files::create_folder(&self.folder)?;
        let file = files::private().create_new(true).open(self.folder.join(&name))?;
        file.lock()?;
        Ok(holder.insert((name, file)).0.clone())
    }

    fn lives(&self, holder: &str) -> bool {
        let path = self.folder.join(holder);
        let lives = File::open(&path).is_ok_and(|file| file.try_lock_shared().is_err());
        if !lives {
            let _ = fs::remove_file(path);
        }
        lives
    }
}

impl Drop for SharedAccounts {
    fn drop(&mut self) {
        if let Some((name, _)) = self.holder.get_mut() {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_order_of_claims_passes_the_cap_or_stops_while_one_is_in_flight(moves in vec((any::<bool>(), 1..30u64, 0..30u64), 0..60)) {
            let (mut account, mut held) = (Account::default(), Vec::<(String, u64)>::new());
            for (number, (claims, least, more)) in moves.into_iter().enumerate() {
                if !claims && !held.is_empty() {
                    let (id, granted) = held.remove(more as usize % held.len());
                    account.settle(&id, granted.min(least));
                    continue;
                }
                let id = number.to_string();
                match account.reserve(Claim { account: "a", id: &id, cap: 100, spent: None, least, most: least + more }, "") {
                    Grant::Reserved(granted) => {
                        prop_assert!((least..=least + more).contains(&granted));
                        held.push((id, granted));
                    }
                    Grant::Wait => prop_assert!(!held.is_empty()),
                    Grant::Spent(spent) => prop_assert!(held.is_empty() && spent + least > 100),
                }
                prop_assert!(account.spent + held.iter().map(|(_, granted)| granted).sum::<u64>() <= 100);
            }
        }
    }
}
