//! Streams in which two writers overlap. No store lets that be written, so reads are forged.

use redrive::store::{Epoch, Event, EventData, Found, Head, Page, Read};
use redrive::{Codec, Error, MemoryStore, Payload, ReplayFilter};

use crate::app::{Log, assert_mentions};
use crate::counter::{Counter, configure};
use crate::tampered::Tampered;
use crate::warnings;

/// Recovers from twelve sound events and then `pages`, in which `B15` is event 15 from writer B
/// and `-` is no writer. Returns what was folded after the twelve, and the number of warnings.
async fn recover(filter: ReplayFilter, pages: &[&str]) -> Result<(String, usize), Error> {
    configure(match filter {
        ReplayFilter::Repair => |options| options.replay_filter(ReplayFilter::Repair),
        ReplayFilter::Warn => |options| options.replay_filter(ReplayFilter::Warn),
        ReplayFilter::Off => |options| options.replay_filter(ReplayFilter::Off),
        _ => |options| options,
    });
    let sound = Vec::from_iter((1..=12).map(|sequence| format!("{}{sequence}", &pages[0][..1]))).join(" ");
    let pages: Vec<Vec<Event>> =
        [&*sound].iter().chain(pages).map(|page| page.split(' ').map(forge).collect()).collect();
    let last = pages.iter().flatten().map(|event| event.sequence).max().unwrap();
    let served = Log::default();
    let store = Tampered(MemoryStore::new(), move |read, found| {
        std::future::ready(match read {
            Read::Head(_) => Found::Head(Some(Head { sequence: last, ..Head::default() })),
            Read::Events { .. } => {
                let items = pages[served.count()].clone();
                served.push(());
                Found::Events(Page { items, more: served.count() < pages.len() })
            }
            _ => found,
        })
    });
    let engine = Counter::default().builder().open_store(store).await?;
    warnings::take();
    let amounts = engine.entity::<Counter>("a").inspect(|count, _| count.amounts.clone()).await?;
    let names = amounts[12..]
        .iter()
        .map(|amount| format!("{}{}", &WRITERS[*amount as usize / 100..][..1], amount % 100));
    Ok((Vec::from_iter(names).join(" "), warnings::take().len()))
}

const WRITERS: &str = "-ABC";

fn forge(name: &str) -> Event {
    let (writer, sequence) = (WRITERS.find(&name[..1]).unwrap() as u64, name[1..].parse().unwrap());
    let json = format!(r#"{{"Added":{}}}"#, writer * 100 + sequence);
    Event {
        address: redrive::Address::new(redrive::Family::Entity, "counter", "a"),
        sequence,
        offset: sequence.into(),
        writer: Epoch(writer),
        time: redrive::Timestamp::default(),
        data: EventData::new("Added", Payload::new(Codec::Json, 1, json.into_bytes())),
    }
}

const DOUBLE: &str = "A13 A14 A15 B15";
const RETURN: &str = "A13 A14 B15 A15 A16";

#[tokio::test(start_paused = true)]
async fn a_clean_handover_passes_in_every_mode() {
    for filter in [ReplayFilter::Fail, ReplayFilter::Repair, ReplayFilter::Warn, ReplayFilter::Off] {
        for events in ["A13 A14 B15", "-13 -14 A15"] {
            assert_eq!(recover(filter, &[events]).await.unwrap(), (events.to_owned(), 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_an_overlap_fails_recovery_even_across_pages() {
    for pages in [&[DOUBLE][..], &[RETURN], &["A13 B14", "A14 B15"]] {
        assert_mentions(
            recover(ReplayFilter::default(), pages).await.unwrap_err(),
            &["overlaps", "ReplayFilter"],
        );
    }
}

#[tokio::test(start_paused = true)]
async fn repair_keeps_the_later_writer_and_warns_of_each_event_it_drops() {
    for (events, warnings) in [(DOUBLE, 1), (RETURN, 2)] {
        assert_eq!(
            recover(ReplayFilter::Repair, &[events]).await.unwrap(),
            ("A13 A14 B15".to_owned(), warnings)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_repaired_stream_still_recovers_after_more_is_written() {
    let (folded, _) = recover(ReplayFilter::Repair, &[RETURN, "C17"]).await.unwrap();
    assert_eq!(folded, "A13 A14 B15 C17");
}

#[tokio::test(start_paused = true)]
async fn warn_and_off_pass_everything() {
    for (events, warnings) in [(DOUBLE, 1), (RETURN, 2)] {
        assert_eq!(recover(ReplayFilter::Warn, &[events]).await.unwrap(), (events.to_owned(), warnings));
        assert_eq!(recover(ReplayFilter::Off, &[events]).await.unwrap(), (events.to_owned(), 0));
    }
}
