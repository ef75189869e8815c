//! The store itself, through the library.

use hames::parts::{Claim, Grant, Store, StoreError};
use hames::protocol::methods::ListParams;
use hames::protocol::*;
use hames_kernel::new_session_id;
use hames_store::MemoryStore;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::cluster::Cluster;

fn chain(payloads: impl IntoIterator<Item = Payload>) -> Vec<Event> {
    let mut head = Head::default();
    let link = |payload| {
        Event::after(head, 1, Actor::Kernel, &payload).inspect(|event| head = event.head()).unwrap()
    };
    payloads.into_iter().map(link).collect()
}

fn said(text: &str) -> Payload {
    Input::new(1, InputKind::Steer, vec![Content::text(text)]).into()
}

#[tokio::test]
async fn it_passes_the_conformance_suite() {
    let Some(cluster) = Cluster::start() else { return };
    let report = hames::conformance::check_store(&cluster.store("")).await;
    assert!(report.len() >= 9 && report.iter().all(|(_, outcome)| outcome.is_ok()), "{report:#?}");
    let tables = ["sessions", "events", "blobs", "blob_uses", "latest", "accounts", "claims"];
    assert_eq!(tables.map(|table| cluster.sql(&format!("SELECT count(*) FROM hames.{table}"))), ["0"; 7]);
}

#[tokio::test]
async fn a_tenant_finds_nothing_of_another() {
    let Some(cluster) = Cluster::start() else { return };
    let (own, other, id) = (cluster.store("a"), cluster.store("b"), new_session_id());
    let (events, epoch) = (chain([said("Secret plan"), said("more")]), own.create(&id).await.unwrap());
    own.append(&id, epoch, &events[..1], true).await.unwrap();
    let blob = own.put_blob(&id, b"picture").await.unwrap();
    own.settle("day-1", "", 100).await.unwrap();
    assert_eq!(own.search("secr PLAN", 9).await.unwrap().len(), 1);

    let missing = Err(StoreError::NotFound(id.to_string()));
    assert_eq!(other.read(&id, 0).await.map(drop), missing);
    assert_eq!(other.acquire(&id).await.map(drop), missing);
    assert_eq!(other.delete(&id).await, missing);
    assert_eq!(other.append(&id, epoch, &events[1..], true).await, Err(StoreError::Stale(id.clone())));
    assert!(other.blob(&id, blob).await.is_err() && other.find("").await.unwrap().is_empty());
    assert!(other.list(ListParams::default()).await.unwrap().is_empty());
    assert!(other.search("secret", 9).await.unwrap().is_empty());
    let claim = Claim { account: "day-1", id: "x", cap: 100, spent: None, least: 1, most: 9 };
    assert_eq!(
        (own.reserve(claim).await, other.reserve(claim).await),
        (Ok(Grant::Spent(100)), Ok(Grant::Reserved(9)))
    );
}

#[tokio::test]
async fn an_append_that_is_sent_twice_is_kept_once_and_no_text_is_taken_for_a_query() {
    let Some(cluster) = Cluster::start() else { return };
    let (store, id) = (cluster.store(""), new_session_id());
    let hostile = format!("'); DROP TABLE hames.events; -- \0 !a | b:* {}", "long".repeat(9_000));
    let (events, epoch) = (chain([said(&hostile)]), store.create(&id).await.unwrap());
    for _ in 0..2 {
        store.append(&id, epoch, &events, true).await.unwrap();
    }
    assert_eq!(
        store.append(&id, epoch, &chain([said("other")]), true).await,
        Err(StoreError::Stale(id.clone()))
    );
    assert_eq!(store.read(&id, 0).await.unwrap().len(), 1);
    assert_eq!(store.search(&hostile, 9).await.unwrap().len(), 1);
    assert!(
        store.search("' & !", 9).await.unwrap().is_empty() && store.find("%\0").await.unwrap().is_empty()
    );
}

#[tokio::test]
async fn what_a_dead_process_held_is_free_and_its_claim_on_a_shared_account_is_booked() {
    let Some(cluster) = Cluster::start() else { return };
    let (dying, heir, id) = (cluster.store(""), cluster.store(""), new_session_id());
    let claim = |id| Claim { account: "day-1", id, cap: 100, spent: None, least: 10, most: 70 };
    dying.create(&id).await.unwrap();
    assert_eq!(dying.reserve(claim("a")).await, Ok(Grant::Reserved(70)));
    assert_eq!(heir.reserve(claim("b")).await, Ok(Grant::Wait));
    drop(dying);
    while heir.acquire(&id).await.is_err_and(|error| error == StoreError::Locked(id.clone())) {}
    assert_eq!(heir.reserve(claim("b")).await, Ok(Grant::Reserved(30)));
}

#[test]
fn any_order_of_claims_gets_the_answers_of_the_store_in_memory() {
    let Some(cluster) = Cluster::start() else { return };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let stores: [Box<dyn Store>; 2] = [Box::new(cluster.store("")), Box::<MemoryStore>::default()];
    let config = ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let moves = vec((any::<bool>(), 0..30u64, 0..30u64, proptest::option::of(0..60u64)), 0..30);
    let check = |moves: Vec<(bool, u64, u64, Option<u64>)>| {
        let account = &new_session_id().to_string();
        let play = async |store: &dyn Store| {
            let (mut grants, mut held) = (Vec::new(), Vec::<String>::new());
            for (number, &(claims, least, more, spent)) in moves.iter().enumerate() {
                if !claims && !held.is_empty() {
                    store.settle(account, &held.remove(more as usize % held.len()), least).await.unwrap();
                    continue;
                }
                let id = number.to_string();
                let claim = Claim { account, id: &id, cap: 100, spent, least, most: least + more };
                grants.push(store.reserve(claim).await.unwrap());
                held.extend(matches!(grants.last(), Some(Grant::Reserved(_))).then_some(id));
            }
            grants
        };
        prop_assert_eq!(runtime.block_on(play(&*stores[0])), runtime.block_on(play(&*stores[1])));
        Ok(())
    };
    TestRunner::new(config).run(&moves, check).unwrap();
}
