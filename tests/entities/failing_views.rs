//! A view stops just before an event that it cannot take, and names it, however it fails.

use std::time::Duration;

use redrive::{BoxError, Envelope, Format, View};

use crate::app::{App, assert_mentions};
use crate::counter::Command::{Add, AddAll};
use crate::counter::Event::{self, Added};
use crate::counter::{Counter, configure};

/// The amount at which things go wrong.
const BAD: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    Decode,
    KeysPanic,
    BadKey,
    FoldFails,
    FoldPanics,
    RowCannotBeStored,
    RowCannotBeRead,
}

/// The sum of all amounts, and a second row for [`BAD`] alone.
#[derive(Clone, Copy)]
struct Sum<const READS_BAD_ROW: bool = true>(Flaw);

impl<const READS_BAD_ROW: bool> View for Sum<READS_BAD_ROW> {
    const NAME: &str = "sum";
    type Source = Counter;
    type Row = f64;

    fn keys(&self, event: &Envelope<Event>) -> Vec<String> {
        match self.0 {
            _ if event.event != Added(BAD) => vec!["all".to_owned()],
            Flaw::KeysPanic => panic!("no keys"),
            Flaw::BadKey => vec!["all".to_owned(), "x".repeat(9999)],
            _ => vec!["all".to_owned(), "bad".to_owned()],
        }
    }

    fn fold(&self, key: &str, sum: &mut Option<f64>, event: &Envelope<Event>) -> Result<(), BoxError> {
        let Added(amount) = event.event else { return Ok(()) };
        *sum.get_or_insert(0.0) += amount as f64;
        match self.0 {
            _ if key == "all" => {}
            Flaw::FoldFails => return Err("no fold".into()),
            Flaw::FoldPanics => panic!("no fold"),
            Flaw::RowCannotBeStored => *sum = Some(f64::NAN),
            _ => *sum = Some(-1.0),
        }
        Ok(())
    }

    fn format() -> Format<f64> {
        let read = |sum| if sum < 0.0 && !READS_BAD_ROW { Err("no row".into()) } else { Ok(sum) };
        Format::json().try_adapt(|sum| Ok(*sum), read)
    }
}

/// Stores `before`, the bad event and one more while no view runs, and then opens a flawed one.
async fn meet_backlog(flaw: Flaw, before: &[u64]) -> App {
    configure(|options| options);
    let app = App::open(|| Counter::default().builder().view(Sum::<true>(Flaw::None))).await;
    app.ask("earlier", Add(BAD)).await;
    app.engine.view::<Sum>().projection().caught_up().await.unwrap();
    app.stop().await;
    let app = App::open_on(app.rig, || Counter::default().builder()).await;
    app.ask("a", AddAll([before, &[BAD, 4]].concat())).await;
    app.stop().await;

    if flaw == Flaw::Decode {
        configure(|options| {
            let read = |event| if event == Added(BAD) { Err("no event".into()) } else { Ok(event) };
            options.event_format(Format::json().try_adapt(|event: &Event| Ok(event.clone()), read))
        });
    }
    let app = App::open_on(app.rig, move || match flaw {
        Flaw::RowCannotBeRead => Counter::default().builder().view(Sum::<false>(flaw)),
        _ => Counter::default().builder().view(Sum::<true>(flaw)),
    });
    let app = app.await;
    app.advance(Duration::from_mins(1)).await;
    app
}

#[tokio::test(start_paused = true)]
async fn a_view_holds_all_before_the_bad_event_and_nothing_of_it_until_it_is_mended() {
    let flaws = [
        (Flaw::Decode, "no event"),
        (Flaw::KeysPanic, "no keys"),
        (Flaw::BadKey, "Limit::IdBytes"),
        (Flaw::FoldFails, "no fold"),
        (Flaw::FoldPanics, "no fold"),
        (Flaw::RowCannotBeStored, "NaN"),
        (Flaw::RowCannotBeRead, "no row"),
    ];
    for (flaw, cause) in flaws {
        for before in [&[][..], &[1, 2], &[1; 700]] {
            let app = meet_backlog(flaw, before).await;
            let (view, sum) = (app.engine.view::<Sum>(), BAD + before.iter().sum::<u64>());
            assert_eq!(view.get("all").await.unwrap(), Some(sum as f64), "{flaw:?}");
            let bad_event = format!("at event {} of entity \"counter\" id \"a\"", before.len() + 1);
            assert_mentions(view.projection().progress().await.unwrap().error.unwrap(), &[&bad_event, cause]);

            app.stop().await;
            configure(|options| options);
            let app =
                App::open_on(app.rig, || Counter::default().builder().view(Sum::<true>(Flaw::None))).await;
            let view = app.engine.view::<Sum>();
            view.projection().caught_up().await.unwrap();
            assert_eq!(view.get("all").await.unwrap(), Some((sum + BAD + 4) as f64), "{flaw:?}");
        }
    }
}
