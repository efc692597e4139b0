//! Choosing runs by their terms, and listing the newest first.

use serde_json::json;

use crate::parcels::{AT_THE_END, Parcels, Shipment, send, send_many};
use crate::shop::stop;
use crate::support::{FILE, Site, assert_has, until};

#[tokio::test(flavor = "multi_thread")]
async fn a_term_narrows_listings_and_actions_or_is_refused() {
    let site = Site::empty();
    let engine = Parcels::default().open(&site).await;
    for (id, customer, address) in [("b", 42, "a=b c"), ("c", 7, "a=b c"), ("a", 42, "")] {
        send(
            &engine,
            id,
            Shipment { customer, address: address.to_owned(), ..Shipment::default() },
            AT_THE_END,
        )
        .await;
    }
    assert_eq!(site.runs(FILE, &["--where", "customer=42"]), ["a waiting", "b waiting"]);
    assert_eq!(site.runs(FILE, &["--where", " customer = 42 ", "--where", "address=a=b c"]), ["b waiting"]);
    assert_eq!(site.runs(FILE, &["--newest-first"]), ["a waiting", "c waiting", "b waiting"]);
    assert_eq!(
        site.runs(FILE, &["--newest-first", "--where", "address=a=b c", "--limit", "1"]),
        ["c waiting"]
    );
    let terms = &site.json(&["show", FILE, "parcels", "c"])[0]["terms"];
    assert_eq!(terms[1], json!({"index": "customer", "term": "7"}));

    site.run(2, &["list", FILE, "--where", "customer"]);
    for verb in ["list", "cancel", "rewind", "timers", "fire-timer", "messages"] {
        site.refuses(&[verb, FILE, "--where", "costumer=42"], "index \"costumer\"");
    }
    for verb in ["entities", "erase", "throttles", "keys"] {
        site.refuses(&[verb, FILE, "--where", "customer=42"], "drop --where");
    }
    site.refuses(&["erase", FILE, "--unfinished"], "drop --unfinished");
    site.refuses(&["timers", FILE, "--newest-first"], "only runs and entities");

    assert_eq!(site.json(&["timers", FILE, "--where", "customer=42"]).len(), 2);
    site.ok(&["fire-timer", FILE, "--where", "customer=7"]);
    until(async || site.runs(FILE, &["--unfinished"]) == ["a waiting", "b waiting"]).await;
    assert_has(&site.run(0, &["pause", FILE, "--where", "customer=42"]).1, "2 done");
    assert_eq!(site.runs(FILE, &[]), ["a paused", "b paused", "c compensated"]);

    stop(engine).await;
    site.ok(&["resume", FILE, "--status", "paused"]);
    assert_eq!(site.json(&["messages", FILE, "--where", "address=a=b c"]).len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_action_reaches_every_page_of_runs_that_it_takes_out_of_its_own_filter() {
    let site = Site::empty();
    let engine = Parcels::default().open(&site).await;
    send_many(&engine, 1100).await;
    let amend = ["amend", FILE, "--where", "customer=1", "--patch", r#"{"customer": 0}"#];
    assert_eq!(site.run(0, &amend).1, "550 done\n");
    assert_eq!(
        site.run(0, &["pause", FILE, "--where", "customer=0", "--status", "waiting"]).1,
        "1100 done\n"
    );
    assert_eq!(site.runs(FILE, &["--status", "paused", "--newest-first"]).len(), 1100);
}
