//! What long loops and wide forks cost the store.

use crate::support::*;

fn traffic(app: &App) -> [usize; 2] {
    let traffic = app.rig.store().traffic();
    [traffic.bytes_written, traffic.bytes_read]
}

/// The bytes that are written and read while `work` goes on.
async fn cost(app: &App, work: impl Future) -> [usize; 2] {
    let before = traffic(app);
    work.await;
    [0, 1].map(|way| traffic(app)[way] - before[way])
}

#[tokio::test(start_paused = true)]
async fn a_loops_ten_thousandth_turn_costs_at_most_twice_its_hundredth() {
    let app = app(|plan| {
        plan.repeat(
            "ever",
            |_| true,
            |plan| {
                plan.work("turn").keep(|data, _| data.n += 1);
                plan.sleep("nap", HOUR);
            },
        );
    })
    .await;
    app.start(0).await;
    app.pass(HOUR * 98 + MINUTE).await;
    let early = cost(&app, app.pass(HOUR)).await;
    assert_eq!(app.run.view().await.unwrap().data.n, 100);
    app.pass(HOUR * 9899).await;
    // Some turns take a snapshot and some do not, so the next few are held to the bound too.
    for turn in 10_000..10_005 {
        let late = cost(&app, app.pass(HOUR)).await;
        println!("turn 100: {early:?}, turn {turn}: {late:?}");
        assert!(
            late[0] <= 2 * early[0] && late[1] <= 2 * early[1] && late[1] > 0,
            "{early:?}, then {late:?}"
        );
        assert_eq!(app.run.view().await.unwrap().data.n, turn);
    }
}

#[tokio::test(start_paused = true)]
async fn for_each_costs_bytes_in_proportion_to_its_items() {
    type Body = fn(&mut Plan<Flow>);
    let bodies: [(&str, Body); 4] = [
        ("step", |plan| plan.line(&["item"])),
        ("sleep", |plan| plan.sleep("nap", MINUTE)),
        ("ask", |plan| {
            plan.ask::<Account>("pay", |item| (item.n.to_string(), 1))
                .undo(|item, _| (item.n.to_string(), -1));
        }),
        ("child", |plan| _ = plan.child::<Child>("kid", Data::clone)),
    ];
    for (name, body) in bodies {
        let mut per_item = Vec::new();
        for items in [300, 1200] {
            let app = App::with_child(
                move |plan: &mut Plan<Flow>| {
                    plan.for_each("items", Data::items, body).keep(|data, items| data.n = items.len() as i64);
                    plan.ensure("undo it all", |_| false);
                },
                |plan| plan.set("nothing", |_| {}),
            )
            .await;
            let run = async {
                app.start(items).await;
                assert_eq!(app.failure().await.step, "undo it all");
            };
            per_item.push(cost(&app, run).await.iter().sum::<usize>() / items as usize);
        }
        println!("bytes per item of {name}: {per_item:?}");
        assert!(per_item[1] * 4 <= per_item[0] * 5, "bytes per item of {name}: {per_item:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_rewrites_large_data_commits_in_pieces() {
    let app = app(|plan| {
        plan.set("grow", |data| data.note("x".repeat(100_000)));
        plan.repeat("turns", |data| data.n < 50, |plan| plan.set("count", |data| data.n += 1));
    })
    .await;
    app.start(0).await;
    assert_eq!(app.completed().await.n, 50);
    let traffic = app.rig.store().traffic();
    assert!(traffic.bytes_written / traffic.commits < 1_200_000, "{traffic:?}");
}

#[tokio::test(start_paused = true)]
async fn more_callers_than_step_permits_cost_no_more_bytes_if_the_steps_are_short() {
    let mut bytes_each = Vec::new();
    for callers in [200, 2000] {
        let app = app(four_steps).await;
        let call = async |id: usize| {
            let run = app.engine.saga::<Flow>(format!("{id:04}"));
            run.start(Data::of(0)).await.unwrap();
            completed(&run).await
        };
        let [written, _] = cost(&app, futures::future::join_all((0..callers).map(call))).await;
        bytes_each.push(written / callers);
    }
    assert_eq!(bytes_each[0], bytes_each[1]);
}
