//! `EntityTest`, on an entity and on a durable state.

use std::time::Duration;

use redrive::{
    Context, DurableState, Effect, Entity, EntityOptions, Error, Job, Latest, Snapshots, StateContext,
    StateEffect, StepContext, StepError, to,
};
use redrive_testkit::{Answer, EntityTest, Fault};
use serde::{Deserialize, Serialize};

use crate::common::HOUR;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Command {
    Add(Vec<u64>),
    AddLater(u64),
    WhenPositive(u64),
    Nonsense,
}

struct Tally;

impl Entity for Tally {
    const NAME: &str = "tally";
    type Command = Command;
    type Event = u64;
    type State = u64;
    type Reply = u64;
    type Refusal = String;

    fn decide(&self, cx: &Context<Self>, total: &u64, command: Command) -> Effect<Self> {
        match command {
            Command::Add(amounts) if amounts.is_empty() => cx.refuse("nothing".to_owned()),
            Command::Add(amounts) => cx
                .persist_all(amounts)
                .send(to::job::<Report>(*total))
                .send(to::state::<Memo>("log").command(Note::Text("added".to_owned())))
                .unstash_all()
                .reply_with(|total| *total),
            Command::AddLater(amount) => {
                cx.none().timer("later", HOUR, Command::Add(vec![amount])).no_reply()
            }
            Command::WhenPositive(_) if *total == 0 => cx.stash(command),
            Command::WhenPositive(amount) => cx.persist(amount).reply(0),
            Command::Nonsense => cx.unhandled(),
        }
    }

    fn apply(total: &mut u64, amount: &u64) {
        *total += amount;
    }

    fn recovery_completed(&self, cx: &Context<Self>, total: &u64) -> Effect<Self> {
        cx.persist_all((*total == 99).then_some(1)).no_reply()
    }

    fn options() -> EntityOptions<Self> {
        EntityOptions::default().snapshots(Snapshots::every(1).keep(1).delete_events())
    }
}

struct Report;

impl Job for Report {
    const NAME: &str = "report";
    type Input = u64;

    async fn run(&self, _: &StepContext, _: &u64) -> Result<(), StepError> {
        unreachable!("messages under test reach no target")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Note {
    #[default]
    Blank,
    Text(String),
    /// It reads back as `Text`.
    Secret(String),
}

struct Memo;

impl DurableState for Memo {
    const NAME: &str = "memo";
    type Command = Note;
    type State = Note;
    type Reply = u64;
    type Refusal = ();

    fn decide(&self, cx: &StateContext<'_, Self>, _: &Note, note: Note) -> StateEffect<Self> {
        if note == Note::Blank { cx.delete() } else { cx.store(note) }.reply(cx.revision())
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_gives_its_answer_events_state_and_sends() {
    let mut test = EntityTest::given(Tally, [4, 6]).await.unwrap();
    let added = test.command(Command::Add(vec![1, 2, 3])).await.unwrap();
    assert_eq!((added.answer, added.events, added.state), (Answer::Reply(16), vec![1, 2, 3], 16));
    assert_eq!(added.sends[0], to::job::<Report>(10));
    assert_ne!(added.sends[0], to::job::<Report>(11));
    assert_ne!(added.sends[1], to::state::<Memo>("other").command(Note::Text("added".to_owned())));
    assert_eq!((added.sends[1].to().id(), &*added.sends[1].content::<String>().unwrap()), ("log", "added"));

    let refused = test.command(Command::Add(Vec::new())).await.unwrap();
    assert_eq!(
        (refused.answer, refused.events, refused.sends.len()),
        (Answer::Refusal("nothing".into()), vec![], 0)
    );
    assert_eq!(test.command(Command::Nonsense).await.unwrap().answer, Answer::Unhandled);
}

#[tokio::test(start_paused = true)]
async fn timers_are_listed_outlive_a_restart_and_release_the_stash() {
    let mut test = EntityTest::new(Tally).await.unwrap();
    let timer = ("later".to_owned(), test.rig().clock().now() + HOUR, Command::Add(vec![5]));
    assert_eq!(test.command(Command::AddLater(5)).await.unwrap().answer, Answer::NoReply);
    assert_eq!(test.restart(Tally).await.unwrap().timers, [timer]);
    assert_eq!(test.command(Command::WhenPositive(7)).await.unwrap().answer, Answer::Stashed);

    let fired = test.advance(HOUR).await.unwrap();
    assert_eq!((fired.events, fired.state, fired.timers), (vec![5, 7], 12, vec![]));
}

#[tokio::test(start_paused = true)]
async fn what_a_recovery_decides_is_shown() {
    let mut test = EntityTest::given(Tally, [99]).await.unwrap();
    assert_eq!(test.advance(Duration::ZERO).await.unwrap().events, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_store_fault_is_the_commands_error_and_the_next_command_waits_out_the_backoff() {
    let mut test = EntityTest::new(Tally).await.unwrap();
    test.rig().store().next_commits(1, Fault::io_after_landing());
    assert!(matches!(test.command(Command::Add(vec![1])).await, Err(Error::OutcomeUnknown(_))));
    let next = test.command(Command::Add(vec![2])).await.unwrap();
    assert_eq!((next.answer, next.events), (Answer::Reply(3), vec![1, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_durable_state_shows_its_changes_and_a_value_that_reads_back_as_another_is_refused() {
    let text = |text: &str| Note::Text(text.to_owned());
    let mut test = EntityTest::given(Latest(Memo), [Some(text("old"))]).await.unwrap();
    let stored = test.command(text("new")).await.unwrap();
    assert_eq!(
        (stored.answer, stored.events, stored.state),
        (Answer::Reply(1), vec![Some(text("new"))], text("new"))
    );

    let refusal = test.command(Note::Secret("hush".to_owned())).await.unwrap_err().to_string();
    assert!(refusal.contains("Note") && refusal.contains("reads back unequal"), "{refusal}");
    assert_eq!(test.command(Note::Blank).await.unwrap().events, [None]);
}

#[tokio::test(start_paused = true)]
async fn a_state_that_a_snapshot_would_lose_part_of_fails_the_test() {
    #[derive(Default, PartialEq, Serialize, Deserialize)]
    struct Cached(u64, #[serde(skip)] u64);

    struct Forgetful;

    impl Entity for Forgetful {
        const NAME: &str = "forgetful";
        type Command = u64;
        type Event = u64;
        type State = Cached;
        type Reply = ();
        type Refusal = ();

        fn decide(&self, cx: &Context<Self>, _: &Cached, amount: u64) -> Effect<Self> {
            cx.persist(amount).reply(())
        }

        fn apply(state: &mut Cached, amount: &u64) {
            *state = Cached(*amount, *amount);
        }
    }

    let mut test = EntityTest::new(Forgetful).await.unwrap();
    assert!(
        matches!(test.command(1).await, Err(Error::Encode { type_name, .. }) if type_name.ends_with("Cached"))
    );
}
