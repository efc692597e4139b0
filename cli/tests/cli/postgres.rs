//! A URL in the place of a file.

use std::time::{Duration, Instant};

use redrive::postgres::{PostgresOptions, PostgresStore};
use redrive::store::{Epoch, RowChange, Store, Write};
use redrive::{NodeOptions, Role, Status};

use crate::console::Console;
use crate::server::{PASSWORD, Server, program};
use crate::shop::{APPROVAL, Approval, Command, Order, Shop, place, reach, stock, stop, tell};
use crate::support::{FILE, HOSTILE, Running, STOCK, Site, assert_has};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_command_and_the_console_work_beside_an_active_engine() {
    let (server, site) = (Server::start(), Site::empty());
    let url = &server.url();
    for _ in 0..2 {
        site.refuses(&["list", url], "there is no store");
    }
    let engine = site.shop.builder().open_postgres(url).await.unwrap();
    stock(&engine).await;
    let epoch = async || engine.admin().freeze().await.unwrap().position().await.unwrap().epoch;
    let tenure = epoch().await;

    assert_eq!(site.runs(url, &[]), STOCK);
    assert_has(&site.ok(&["show", url, "checkout", "order-3"]), "no carrier goes there");
    for args in [&["status", url][..], &["verify", url], &["compact", url], &["backup", url, FILE]] {
        assert!(!format!("{:?}", site.run(0, args)).contains(PASSWORD));
    }
    assert_eq!(site.ok(&["export", url]), site.ok(&["export", FILE]));

    let mut tail = Running::start(&mut site.command(&["tail", url, "--prefix", "order-3"]));
    tail.line_with("stuck");
    site.shop.mend();
    assert_has(
        &site.ok(&["retry", url, "--status", "stuck", "--reason", "back"]),
        "stored for the active engine",
    );
    reach(&engine, "order-3", Status::Completed).await;
    tail.line_with("completed");

    let (console, page) = (Console::start(&site, &[url]), "show?family=saga&type=checkout&id=large-4");
    assert!(!console.page("").contains(PASSWORD));
    assert_eq!(console.press(page, "Undo run", "").0, 200);
    reach(&engine, "large-4", Status::Compensated).await;
    assert_eq!((engine.health().role, epoch().await), (Role::Active, tenure));

    let (_, refusal) = site.run(1, &["list", &url.replace(PASSWORD, "guesswork")]);
    assert!(refusal.contains("password") && !refusal.contains("guesswork"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn runs_in_flight_and_pending_timers_survive_a_copy_each_way() {
    use redrive::{Plan, Saga, to};

    /// Its step ends only under an engine that has been told to let it.
    struct Haul(bool);

    impl Saga for Haul {
        const NAME: &str = "haul";
        type Input = ();
        type Data = ();

        fn plan(&self, plan: &mut Plan<Self>) {
            plan.step("lift", async |haul, _, ()| if haul.0 { Ok(()) } else { std::future::pending().await });
        }
    }

    let (server, site) = (Server::start(), Site::empty());
    let url = &format!("{}?schema=moved", server.url());
    let open = async |store: &str, lets_end| {
        let builder = site.shop.builder().saga(Haul(lets_end));
        if store == url { builder.open_postgres(url).await } else { builder.open(site.path(store)).await }
            .unwrap()
    };
    for (from, to, id) in [(FILE, &**url, &*format!("\0{HOSTILE}")), (url, "back", "second")] {
        let engine = open(from, false).await;
        place(&engine, id, Order::of(5000), Status::Waiting).await;
        tell(&engine, id, Command::Promise(5)).await;
        engine.saga::<Haul>(id).start(()).await.unwrap();
        engine
            .timers()
            .set("soon", Duration::from_secs(2), to::saga::<Shop>(id).signal(APPROVAL, approval()))
            .await
            .unwrap();
        engine.shutdown(Duration::ZERO).await.unwrap();

        assert_has(&site.ok(&["copy", from, to]), "found them equal");
        site.ok(&["verify", to]);
        assert_eq!(site.json(&["timers", to]), site.json(&["timers", from]));
        site.refuses(&["copy", from, to], if to == url { "not empty" } else { "never overwritten" });

        let engine = open(to, true).await;
        assert_eq!(engine.saga::<Haul>(id).outcome().await.unwrap(), redrive::Outcome::Completed(()));
        assert_eq!(reach(&engine, id, Status::Completed).await.approval, Some(approval()));
        assert_eq!(site.shop.calls(id), ["reserve", "charge", "ship"]);
        stop(engine).await;
    }

    site.ok(&["export", "back", "lines"]);
    let imported = &format!("{}?schema=imported", server.url());
    site.ok(&["import", "lines", imported]);
    assert_eq!(site.ok(&["export", imported]), site.ok(&["export", "back"]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_export_that_nobody_reads_holds_no_snapshot() {
    let (server, site) = (Server::start(), Site::empty());
    let url = &server.url();
    let store = PostgresStore::connect(url, PostgresOptions::default()).await.unwrap();
    let rows = (0..4000_u16).map(|key| RowChange::Put([[200, 0], key.to_be_bytes()].concat(), vec![7; 1000]));
    store.commit(Epoch::VISITOR, vec![Write::rows(rows.collect())]).await.unwrap();

    let mut export = Running::start(&mut site.command(&["export", url]));
    export.line_with("\"row\"");
    let holders =
        "SELECT pid FROM pg_stat_activity WHERE application_name = 'redrive' AND backend_xmin IS NOT NULL";
    let mut psql = std::process::Command::new(program("psql"));
    psql.args([url, "-Atc", holders]);
    let began = Instant::now();
    loop {
        let answer = psql.output().unwrap();
        if answer.status.success() && answer.stdout.is_empty() {
            break;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "{answer:?}");
    }
    assert!(export.child.try_wait().unwrap().is_none(), "the export did not wait for its reader");
}

fn approval() -> Approval {
    Approval { by: "ada".to_owned(), limit: 1 }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn the_command_lists_the_nodes_of_a_cluster_and_its_actions_reach_them() {
    let (server, site) = (Server::start(), Site::empty());
    let url = &server.url();
    let join = async |options| site.shop.builder().node_options(options).join_postgres(url).await.unwrap();
    let node = join(NodeOptions::default().name(HOSTILE).build("v1")).await;
    let client = join(NodeOptions::default().name("web").build("v2").client(true)).await;
    stock(&client).await;

    let table = site.ok(&["nodes", url]);
    assert!(
        ["serving", "client", "v1", "64"].iter().all(|part| table.contains(part)) && !table.contains('\x1b'),
        "{table}"
    );
    let listed = site.ok(&["nodes", url, "--json"]);
    let listed =
        Vec::from_iter(listed.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()));
    assert_eq!(
        (listed.len(), &listed[0]["name"], &listed[1]["shards"]),
        (2, &HOSTILE.into(), &serde_json::json!([]))
    );
    assert!(listed[0]["lease_left_seconds"].as_f64().unwrap() > 0.0);

    site.shop.mend();
    site.ok(&["retry", url, "--status", "stuck"]);
    reach(&client, "order-3", Status::Completed).await;
    tokio::try_join!(node.shutdown(Duration::ZERO), client.shutdown(Duration::ZERO)).unwrap();
    assert_eq!(site.ok(&["nodes", url, "--json"]), "");
}
