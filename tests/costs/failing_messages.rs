//! An inbox in which many messages fail.

use std::panic::resume_unwind;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use redrive::admin::Action;
use redrive::{Context, Effect, Engine, Entity, MemoryStore, to};
use redrive_testkit::FaultyStore;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::common::{HOUR, MINUTE};
use crate::distant;

/// A sender, and the number of one of its messages.
type Letter = (usize, usize);

#[derive(Serialize, Deserialize)]
enum Command {
    Send(Vec<Letter>),
    Take(Letter),
}

#[derive(Clone)]
struct Desk {
    fails: Arc<dyn Fn(Letter) -> bool + Send + Sync>,
    attempts: Arc<Mutex<Vec<Letter>>>,
}

impl Entity for Desk {
    const NAME: &str = "desk";
    type Command = Command;
    type Event = Letter;
    type State = ();
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, (): &(), command: Command) -> Effect<Self> {
        match command {
            Command::Send(letters) => {
                let post = |letter| to::entity::<Self>("target").command(Command::Take(letter));
                letters.into_iter().fold(cx.none(), |effect, letter| effect.send(post(letter))).reply(())
            }
            Command::Take(letter) => {
                self.attempts.lock().push(letter);
                if (self.fails)(letter) {
                    // Unlike `panic!`, this prints nothing.
                    resume_unwind(Box::new("the handler broke"));
                }
                cx.persist(letter).reply(())
            }
        }
    }

    fn apply((): &mut (), _: &Letter) {}
}

async fn open(fails: impl Fn(Letter) -> bool + Send + Sync + 'static) -> (Desk, Engine, FaultyStore) {
    let desk = Desk { fails: Arc::new(fails), attempts: Arc::default() };
    let (engine, store) = distant::open(Engine::builder().entity(desk.clone()), &MemoryStore::new()).await;
    (desk, engine, store)
}

async fn send(engine: &Engine, sender: usize, numbers: impl IntoIterator<Item = usize>) {
    let letters = numbers.into_iter().map(|number| (sender, number)).collect();
    engine.entity::<Desk>(&sender.to_string()).ask(Command::Send(letters)).await.unwrap().unwrap();
}

async fn handled(engine: &Engine) -> Vec<Letter> {
    let events = engine.events::<Desk>().by_id("target", ..).current().to_vec().await.unwrap();
    events.into_iter().map(|envelope| envelope.event).collect()
}

#[tokio::test(start_paused = true)]
async fn senders_whose_messages_panic_cost_in_proportion_and_starve_nobody() {
    let mut costs = Vec::new();
    for senders in [50, 500] {
        let (desk, engine, store) = open(move |(sender, _)| sender < senders).await;
        join_all((0..senders).map(|sender| send(&engine, sender, [0]))).await;
        send(&engine, senders, [0]).await;
        sleep(MINUTE * 2).await;
        assert_eq!(handled(&engine).await, [(senders, 0)]);
        let attempts = std::mem::take(&mut *desk.attempts.lock());
        assert_eq!(attempts.len(), 8 * senders + 1);
        let waited_for = attempts.iter().position(|(sender, _)| *sender == senders).unwrap();
        let bytes = store.traffic().bytes_read;
        println!(
            "{senders} senders: {bytes} bytes read, and the healthy one waits for {waited_for} attempts"
        );
        assert!(waited_for <= 2 * senders, "it waits for {waited_for} attempts");
        costs.push(bytes);
    }
    assert!(costs[1] <= 12 * costs[0], "bytes read: {costs:?}");
}

#[tokio::test(start_paused = true)]
async fn discarding_parked_messages_costs_in_proportion() {
    let mut costs = Vec::new();
    for senders in [10, 100] {
        let (_, engine, store) = open(|(_, number)| number == 0).await;
        join_all((0..senders).map(|sender| send(&engine, sender, [0, 1]))).await;
        sleep(MINUTE).await;
        let (admin, target) = (engine.admin(), engine.entity::<Desk>("target").address().clone());
        let messages = admin.messages_to(&target, usize::MAX).await.unwrap();
        let before = store.traffic().bytes_read;
        for message in messages.iter().filter(|message| message.parked) {
            admin.act(&target, Action::DiscardMessage(message.number), None).await.unwrap();
        }
        sleep(MINUTE).await;
        costs.push(store.traffic().bytes_read - before);
        assert_eq!(handled(&engine).await.len(), senders);
    }
    println!("bytes read: {costs:?}");
    assert!(costs[1] <= 12 * costs[0], "bytes read: {costs:?}");
}

#[tokio::test(start_paused = true)]
async fn each_senders_messages_keep_their_order_whichever_fail() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (dice, percent) = (Mutex::new(rng.fork()), rng.u8(1..15));
        let (_, engine, _) = open(move |_| dice.lock().u8(..100) < percent).await;
        let mut sent = [0; 4];
        for _ in 0..12 {
            let (sender, count) = (rng.usize(..sent.len()), rng.usize(..200));
            send(&engine, sender, sent[sender]..sent[sender] + count).await;
            sent[sender] += count;
            sleep(std::time::Duration::from_millis(rng.u64(..100))).await;
        }
        sleep(HOUR).await;
        let handled = handled(&engine).await;
        for (sender, count) in sent.into_iter().enumerate() {
            let numbers = handled.iter().filter(|letter| letter.0 == sender).map(|letter| letter.1);
            assert!(numbers.eq(0..count), "seed {seed}, sender {sender}");
        }
    }
}
