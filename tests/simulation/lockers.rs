//! Entities that exist to be acted on. Each is made ready for one action, and shows whether it came.

use std::collections::BTreeMap;
use std::time::Duration;

use redrive::admin::{Action, Filter};
use redrive::{Context, Effect, Engine, Entity, Error, to};
use serde::{Deserialize, Serialize};

use super::operator;
use super::promises::assert_effects;
use super::world::{Facts, Intent, Op, World};

const ALARM: &str = "alarm";
/// Later than any simulation runs.
const FAR_OFF: Duration = Duration::from_hours(24 * 3650);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drill {
    Erase,
    FireTimer,
    CancelTimer,
    RetryMessage,
    DiscardMessage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Use {
    /// It also sets the alarm.
    Lock,
    Ring,
    /// It fails for as long as faults are injected.
    Jam,
}

pub struct Locker(pub World);

impl Entity for Locker {
    const NAME: &str = "locker";
    type Command = Use;
    type Event = Use;
    type State = Vec<Use>;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, _: &Vec<Use>, command: Use) -> Effect<Self> {
        match command {
            Use::Lock => return cx.persist(command).timer(ALARM, FAR_OFF, Use::Ring).reply(()),
            Use::Jam => self.0.maybe_panic(100),
            Use::Ring => {}
        }
        cx.persist(command).reply(())
    }

    fn apply(uses: &mut Vec<Use>, used: &Use) {
        uses.push(*used);
    }
}

/// Makes a locker ready for a random drill, and then acts on it.
pub async fn drill(engine: &Engine, world: &World) -> Result<(), Error> {
    use Drill::{CancelTimer, DiscardMessage, Erase, FireTimer, RetryMessage};
    let drill = [Erase, FireTimer, CancelTimer, RetryMessage, DiscardMessage][world.below(5) as usize];
    let id = world.begin(Intent::Operate);
    let locker = engine.entity::<Locker>(id.to_string());
    let _ = locker.ask(Use::Lock).await?;
    let action = match drill {
        Erase => Action::Erase,
        FireTimer => Action::FireTimer(ALARM.to_owned()),
        CancelTimer => Action::CancelTimer(ALARM.to_owned()),
        RetryMessage | DiscardMessage => {
            let jam = to::entity::<Locker>(id.to_string()).command(Use::Jam);
            engine.timers().set(&id.to_string(), Duration::ZERO, jam).await?;
            world.pause(100).await;
            let Some(message) = engine.admin().messages_to(locker.address(), 1).await?.pop() else {
                return Ok(());
            };
            if drill == RetryMessage {
                Action::RetryMessage(message.number)
            } else {
                Action::DiscardMessage(message.number)
            }
        }
    };
    operator::act(engine, world, Intent::Drill(drill, id), locker.address(), |_| action).await;
    Ok(())
}

/// Retries the messages that have been parked.
pub async fn finish(engine: &Engine) {
    let admin = engine.admin();
    for message in admin.messages(&Filter::default(), None, usize::MAX).await.unwrap() {
        if message.parked {
            admin.act(&message.to, Action::RetryMessage(message.number), None).await.unwrap();
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Contents {
    uses: Vec<Use>,
    has_alarm: bool,
}

/// What each drill left, by the action's op.
pub async fn contents(engine: &Engine, world: &World) -> BTreeMap<Op, Contents> {
    let (requests, mut contents) = (world.facts().requests.clone(), BTreeMap::new());
    for (op, (intent, _)) in requests.into_iter().enumerate() {
        if let Intent::Drill(_, id) = intent {
            let locker = engine.entity::<Locker>(id.to_string());
            let uses = locker.inspect(|uses, _| uses.clone()).await.unwrap();
            let has_alarm = !engine.admin().timers_of(locker.address()).await.unwrap().is_empty();
            contents.insert(op, Contents { uses, has_alarm });
        }
    }
    contents
}

pub fn check(facts: &Facts, held: &BTreeMap<Op, Contents>) {
    for (op, Contents { uses, has_alarm }) in held {
        let Intent::Drill(drill, _) = facts.requests[*op].0 else { unreachable!() };
        let took_effect = match (drill, &uses[..], has_alarm) {
            (Drill::Erase, [], false)
            | (Drill::FireTimer, [Use::Lock, Use::Ring], false)
            | (Drill::CancelTimer, [Use::Lock], false)
            | (Drill::DiscardMessage, [Use::Lock], true) => true,
            (Drill::Erase | Drill::FireTimer | Drill::CancelTimer, [Use::Lock], true)
            | (Drill::DiscardMessage, [Use::Lock, Use::Jam], true) => false,
            // The message arrives once, with the action or without.
            (Drill::RetryMessage, [Use::Lock, Use::Jam], true) => continue,
            left => panic!("3, 4: request {op} left {left:?}"),
        };
        assert_effects(facts, *op, usize::from(took_effect));
    }
}
