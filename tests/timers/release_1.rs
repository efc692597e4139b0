//! Named timers as release 1 stored them.

use redrive::admin::Filter;
use redrive::store::{EventData, Reader, Store, StreamWrite, Write};
use redrive::{Address, Codec, Family, Overlap, Payload, TimerInfo, Timestamp, to};
use redrive_core::wire;

use crate::app::*;

/// Stops the engine, and gives the timer `name` the record that release 1 had for `expression`.
async fn downgrade(app: &App, name: &str, expression: &str, running: Option<Timestamp>) {
    const CRON: u8 = 1;
    const MISSED_ONCE: u8 = 1;
    const OVERLAP_SKIP: u8 = 1;
    let next = app.next(name).await;
    app.engine.shutdown(SECOND).await.unwrap();
    let (store, address) = (app.rig.store(), Address::new(Family::Timer, "timer", name));
    let reader: &dyn Reader = &store;
    let message = TimerInfo::load_message(reader, &address).await.unwrap().unwrap();
    let recurrence = Some(((CRON, expression, "UTC"), MISSED_ONCE, OVERLAP_SKIP));
    let record = wire::encode(&(recurrence, message, next, false, running));
    let events = vec![EventData::new("timer", Payload::new(Codec::Postcard, 1, record))];

    let head = reader.head(&address).await.unwrap().unwrap();
    let mut stream = StreamWrite::append(address, head.sequence, app.now(), events);
    stream.trim = head.sequence;
    stream.note = head.note;
    let mut write = Write::rows(Vec::new());
    write.stream = Some(stream);
    let epoch = reader.position().await.unwrap().epoch;
    store.commit(epoch, vec![write]).await.unwrap().remove(0).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_run_that_release_1_knew_of_holds_the_schedule_until_it_ends() {
    let mut app = App::at("03-01 08:30").await;
    let schedule = cron("@hourly").overlap(Overlap::Skip);
    app.timers().set("sweep", schedule, to::job::<Chore>(MINUTE * 70)).await.unwrap();
    app.run_to("03-01 09:10").await;
    downgrade(&app, "sweep", "0 * * * *", Some(at("03-01 09:00"))).await;
    app.down_until(app.now()).await;
    app.run_to("03-01 11:30").await;
    let mut ids = Vec::from_iter(app.chore.begun().into_iter().map(|(id, _)| id));
    ids.dedup();
    assert_eq!(ids, ["sweep@2027-03-01T09:00:00Z", "sweep@2027-03-01T11:00:00Z"]);
}

#[tokio::test(start_paused = true)]
async fn the_same_text_keeps_a_timers_place_whatever_release_1_made_of_it() {
    for (written, stored) in
        [("0 9 * * sat-mon", "0 9 * * 6-6,0-1"), ("0 9 * nov-mar 1-0", "0 9 * 11-12,1-3 1-7")]
    {
        let mut app = App::at("03-01 08:30").await;
        app.set("report", cron(written)).await;
        downgrade(&app, "report", stored, None).await;
        app.rig.clock().jump_to(at("03-01 09:10"));
        app.engine = app.rig.open_unsettled(builder(&app.chore)).await.unwrap();
        app.set("report", cron(written)).await;
        app.pass(MINUTE).await;
        assert_eq!(app.ticks("report").await, [at("03-01 09:00")], "{written}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_step_that_is_too_wide_needs_attention_once_it_is_set_again() {
    let mut app = App::at("03-01 08:30").await;
    app.set("poll", cron("*/90 * * * *")).await;
    downgrade(&app, "poll", "*/90 * * * *", None).await;
    app.down_until(app.now()).await;
    let (admin, troubled) = (app.engine.admin(), Filter::default().needing_attention());
    assert_eq!(admin.named_timers(&troubled, None, 9).await.unwrap(), []);
    app.set("poll", cron("*/90 * * * *").overlap(Overlap::Skip)).await;
    assert_eq!(admin.named_timers(&troubled, None, 9).await.unwrap().len(), 1);
}
