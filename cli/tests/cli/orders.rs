//! The command on the store of the `orders` example, between two runs of its worker.

use crate::support::{Site, assert_has};
use crate::worker::{self, Settings};

#[tokio::test(flavor = "multi_thread")]
async fn an_order_that_is_rewound_in_a_closed_store_goes_through_its_steps_again_under_new_keys() {
    let site = Site::empty();
    let work = async || {
        worker::run(Settings { dir: site.path("shop"), count: 12, postgres: None, joins: false })
            .await
            .unwrap();
        let log = std::fs::read_to_string(site.path("shop/world.log")).unwrap();
        Vec::from_iter(log.lines().map(|line| Vec::from_iter(line.split(' ').skip(1).map(str::to_owned))))
    };
    let first = work().await;
    let answer = site.ok(&["rewind", "shop/orders.redrive", "checkout", "order-10", "--reason", "again"]);
    assert_has(&answer, "stored for the next engine");

    let again = work().await.split_off(first.len());
    let calls = Vec::from_iter(again.iter().map(|call| call[..2].join(" ")));
    assert_eq!(calls, ["order-10 reserve", "order-10 charge", "order-10 release"]);
    assert!(again.iter().all(|call| first.iter().all(|old| old[2] != call[2])), "a key was used again");
    assert_has(
        &site.ok(&["show", "shop/orders.redrive", "checkout", "order-10"]),
        "rewind to the start: again",
    );
    assert_eq!(work().await.len(), first.len() + again.len());
}
