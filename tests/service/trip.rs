//! A saga with a child, a wait, a restart and calls to an entity, which notes the headers that each part sees.

use std::sync::{Arc, Mutex};

use redrive::{
    Builder, Context, Effect, Engine, Entity, Headers, Plan, Saga, Signal, StepContext, StepError, to,
};

pub const BOARD: Signal<()> = Signal::new("board");

/// Each part's name, with the headers of its run or command and those of the last signal.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<(String, Headers, Headers)>>>);

impl Seen {
    fn step(&self, name: &str, cx: &StepContext) -> Result<(), StepError> {
        self.0.lock().unwrap().push((name.to_owned(), cx.headers().clone(), cx.signal_headers().clone()));
        Ok(())
    }

    /// Each part's name, and what it saw of the header `name`.
    pub fn of(&self, name: &str) -> Vec<String> {
        let value = |headers: &Headers| headers.get(name).unwrap_or("-").to_owned();
        self.0
            .lock()
            .unwrap()
            .iter()
            .map(|(part, own, signals)| format!("{part} {} {}", value(own), value(signals)))
            .collect()
    }

    pub fn builder(&self) -> Builder {
        let builder = Engine::builder();
        let trip = Trip(self.clone(), builder.handle());
        builder.saga(trip).saga(Leg(self.clone())).entity(Desk(self.clone()))
    }
}

pub struct Trip(Seen, Engine);

impl Saga for Trip {
    const NAME: &str = "trip";
    /// How many more rounds it has.
    type Input = u8;
    type Data = u8;

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.child::<Leg>("leg", |_| ());
        plan.wait("boarding", BOARD).key(|_| "gate".to_owned());
        plan.step("fly", async |trip, cx, _| {
            trip.0.step("fly", cx)?;
            Ok(trip.1.entity::<Desk>("arrivals").ask(Command::Note).await.map(drop)?)
        })
        .keep(|rounds, ()| *rounds -= 1);
        plan.restart_if("again", |rounds| *rounds > 0);
    }
}

struct Leg(Seen);

impl Saga for Leg {
    const NAME: &str = "leg";
    type Input = ();
    type Data = ();

    fn plan(&self, plan: &mut Plan<Self>) {
        plan.step("book", async |leg, cx, ()| leg.0.step("book", cx));
    }
}

#[derive(Default)]
pub struct Desk(Seen);

#[derive(serde::Serialize, serde::Deserialize)]
pub enum Command {
    Note,
    /// Is stashed until there is an event.
    Later,
    /// Has the desk of this id note it.
    PassTo(String),
}

impl Entity for Desk {
    const NAME: &str = "desk";
    type Command = Command;
    type Event = ();
    type State = bool;
    type Reply = ();
    type Refusal = ();

    fn decide(&self, cx: &Context<Self>, has_events: &bool, command: Command) -> Effect<Self> {
        match command {
            Command::Later if !has_events => cx.stash(command),
            Command::PassTo(id) => cx.none().send(to::entity::<Self>(id).command(Command::Note)).reply(()),
            Command::Note | Command::Later => {
                self.0.0.lock().unwrap().push((cx.id().to_owned(), cx.headers().clone(), Headers::new()));
                cx.persist(()).unstash_all().reply(())
            }
        }
    }

    fn apply(has_events: &mut bool, (): &()) {
        *has_events = true;
    }
}
