//! A repair as an operator writes it, and its making into an order for one run.

mod rehearse;
mod trail;

use std::sync::Arc;

use redrive_core::message::{Action, Instruction};
use redrive_core::store::Reader;
use redrive_core::{Address, Error, Format, Limits, Payload, Storable, panic, wire};

pub use self::rehearse::rehearse;
use crate::inspect::load_machine;
use crate::machine::ROOT;
use crate::plan::saga::kind_of;
use crate::stored::instance::Instance;
use crate::stored::repair::{Amendment, Deed, Order};
use crate::{Place, Saga};

type Edit = Arc<dyn Fn(&Address, &Payload) -> Result<Payload, Error> + Send + Sync>;

/// An operator's change to a run, for `Admin::repair` and `Admin::repair_all`.
///
/// ```
/// # use redrive_saga::Repair;
/// let again = Repair::rewind_to("charge").and_patch(r#"{"cents": 1200}"#).reason("wrong price");
/// let preview = again.clone().dry_run();
/// ```
#[derive(Clone)]
#[must_use = "a repair does nothing until it is given to `Admin`"]
pub struct Repair {
    wish: Wish,
    change: Option<Change>,
    places: Vec<Place>,
    new_key: bool,
    may_repeat: bool,
    is_dry_run: bool,
    reason: Option<String>,
    once: Option<String>,
}

#[derive(Clone)]
enum Wish {
    Retry,
    Skip(Result<Option<Payload>, Error>),
    Amend,
    /// With `None`, to the start.
    Rewind(Option<Place>),
    Migrate,
}

#[derive(Clone)]
enum Change {
    Patch(String),
    Edit(Edit),
}

impl Repair {
    fn of(wish: Wish) -> Self {
        let (new_key, may_repeat, is_dry_run) = Default::default();
        Self {
            wish,
            change: None,
            places: Vec::new(),
            new_key,
            may_repeat,
            is_dry_run,
            reason: None,
            once: None,
        }
    }

    /// Tries again now what is stuck, or else what waits to be retried. It is `Action::Retry`, with a place, a dry run and an answer.
    pub fn retry() -> Self {
        Self::of(Wish::Retry)
    }

    /// Goes on as if what is stuck, or else what waits to be retried, had succeeded with no output.
    pub fn skip() -> Self {
        Self::of(Wish::Skip(Ok(None)))
    }

    /// Like [`skip`](Self::skip) at one step or call, whose `keep` and undo get `output`.
    pub fn skip_with<T: Storable>(output: &T) -> Self {
        Self::of(Wish::Skip(
            Format::json().write(output, &Limits::widest()).map(|output| Some(output.payload)),
        ))
    }

    /// Changes the data of a run of `S`. `change` may be called more than once, as when the data changes
    /// meanwhile, and so must have no side effects.
    ///
    /// A step that runs again gets a new key if none of its attempts can have taken effect. Otherwise it keeps
    /// its key and the data that it saw, unless it is given a [`new_key`](Self::new_key).
    pub fn amend<S: Saga>(change: impl Fn(&mut S::Data) + Send + Sync + 'static) -> Self {
        Self::of(Wish::Amend).and_amend::<S>(change)
    }

    /// Like [`amend`](Self::amend), with a JSON merge patch (RFC 7396) for data that is stored as JSON.
    pub fn patch(patch: impl Into<String>) -> Self {
        Self::of(Wish::Amend).and_patch(patch)
    }

    /// Undoes all that the run has done, and takes it through its plan again with new keys and its first data.
    pub fn rewind() -> Self {
        Self::of(Wish::Rewind(None))
    }

    /// Like [`rewind`](Self::rewind), only as far back as the last time that the run was about to begin this
    /// node, or this turn of it. It goes on with the data as it was there.
    pub fn rewind_to(target: impl Into<Place>) -> Self {
        Self::of(Wish::Rewind(Some(target.into())))
    }

    /// Moves the run to the running build's plan, in which its nodes are found by name.
    pub fn migrate() -> Self {
        Self::of(Wish::Migrate)
    }

    /// Has a rewind change the data that it goes back to, as [`amend`](Self::amend) does.
    pub fn and_amend<S: Saga>(self, change: impl Fn(&mut S::Data) + Send + Sync + 'static) -> Self {
        let edit = move |run: &Address, stored: &Payload| {
            if *run.kind() != kind_of::<S>() {
                return Err(Error::refused(run, format!("the amendment is for {}", kind_of::<S>())));
            }
            let format = S::options().data;
            let mut data = format.read(stored)?;
            panic::catch(|| change(&mut data)).map_err(|message| Error::panicked(run, message))?;
            Ok(format.write(&data, &Limits::widest())?.payload)
        };
        Self { change: Some(Change::Edit(Arc::new(edit))), ..self }
    }

    /// Has a rewind change the data that it goes back to, as [`patch`](Self::patch) does.
    pub fn and_patch(self, patch: impl Into<String>) -> Self {
        Self { change: Some(Change::Patch(patch.into())), ..self }
    }

    /// Has it refused unless the run stands at `place`. A retry, a skip or a new key then reaches only the places
    /// that are named so.
    pub fn at(mut self, place: impl Into<Place>) -> Self {
        self.places.push(place.into());
        self
    }

    /// Has an amendment give a step a new key, and the new data, though an attempt may have taken effect.
    pub fn new_key(self) -> Self {
        Self { new_key: true, ..self }
    }

    /// Lets a rewind run again a step that is `at_most_once`, or that may have taken effect and has no undo.
    pub fn allow_repeats(self) -> Self {
        Self { may_repeat: true, ..self }
    }

    /// Only says what it would do.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Why, for the run's history and the record of actions.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Makes it safe to repeat: of the repairs to a run that share `key`, only the first counts.
    pub fn once(self, key: impl Into<String>) -> Self {
        Self { once: Some(key.into()), ..self }
    }
}

/// Keys are stored, so this can never change.
fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let absorb = |hash: Instance, part: &[u8]| {
        part.iter().fold(hash.then(part.len() as u64), |hash, byte| hash.then(*byte))
    };
    format!("{:032x}", parts.into_iter().fold(Instance::default(), absorb).0)
}

#[doc(hidden)]
impl Repair {
    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// The plain action that does the same, if there is one.
    pub fn as_action(&self) -> Option<Action> {
        match self.wish {
            _ if !self.places.is_empty() => None,
            Wish::Retry => Some(Action::Retry),
            Wish::Skip(Ok(None)) => Some(Action::Skip),
            _ => None,
        }
    }

    /// The key under which a run remembers it, which no signal or request is likely to have.
    pub fn once_key(&self) -> Option<String> {
        self.once.as_ref().map(|key| format!("repair {}", digest([key.as_bytes()])))
    }

    /// The same repair, which counts once for each run even if it was given no key.
    pub fn repeatable(mut self) -> Self {
        // A run that has migrated needs no key to know that, and a key would hold back the next deploy's.
        if matches!(self.wish, Wish::Migrate) {
            return self;
        }
        let content = match (&self.change, &self.wish) {
            (Some(Change::Patch(patch)), _) => patch.as_bytes(),
            (_, Wish::Skip(Ok(Some(output)))) => output.bytes(),
            _ => &[],
        };
        let (words, reason) = (self.to_string(), self.reason.as_deref().unwrap_or_default());
        let key = digest([words.as_bytes(), reason.as_bytes(), content]);
        self.once.get_or_insert(key);
        self
    }

    /// Fails if no run could take it.
    pub fn check(&self) -> Result<(), Error> {
        let reason = match (&self.wish, &self.change) {
            (Wish::Skip(Err(error)), _) => return Err(error.clone()),
            (Wish::Retry | Wish::Skip(_) | Wish::Migrate, Some(_)) => {
                "only a rewind can also amend; do one after the other"
            }
            (wish, _) if self.new_key && !matches!(wish, Wish::Amend) => {
                "a new key goes only with an amendment"
            }
            (wish, _) if self.may_repeat && !matches!(wish, Wish::Rewind(_)) => "only a rewind repeats steps",
            (Wish::Rewind(Some(target)), _) if !target.item.is_empty() => {
                "it cannot end in one item; name the `for_each`"
            }
            (_, Some(Change::Patch(patch))) => {
                let misfit = |cause| Error::invalid("patch", format!("it is not JSON: {cause}"));
                return serde_json::from_str::<serde_json::Value>(patch).map(drop).map_err(misfit);
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("repair `{self}`"), reason))
    }

    /// The instruction for one run, as that stands in the store now.
    pub async fn instruction(&self, store: &dyn Reader, run: &Address) -> Result<Instruction, Error> {
        let deed = match &self.wish {
            Wish::Retry => Deed::Retry,
            Wish::Skip(output) => Deed::Skip(output.clone()?),
            Wish::Migrate => Deed::Migrate,
            Wish::Amend => {
                let mut values = Vec::new();
                if matches!(self.change, Some(Change::Edit(_))) {
                    let machine = load_machine(store, run).await?;
                    values.push(machine.root_data().clone());
                    values.extend(machine.copies_of(ROOT).into_iter().map(|(_, copy)| copy.clone()));
                }
                Deed::Amend(self.amendment(run, values)?.unwrap_or(Amendment::Replace(Vec::new())))
            }
            Wish::Rewind(target) => {
                let mut order = trail::find_target(store, run, target.as_ref()).await?;
                order.amendment = self.amendment(run, vec![order.rewind.data.clone()])?;
                Deed::Rewind(Box::new(order))
            }
        };
        let order =
            Order { deed, places: self.places.clone(), new_key: self.new_key, may_repeat: self.may_repeat };
        Ok(Instruction {
            action: Action::Repair(self.to_string(), wire::encode(&order)),
            reason: self.reason.clone(),
        })
    }

    /// A closure cannot travel, so it is run here, on each of `values`.
    fn amendment(&self, run: &Address, values: Vec<Payload>) -> Result<Option<Amendment>, Error> {
        Ok(match &self.change {
            None => None,
            Some(Change::Patch(patch)) => Some(Amendment::Patch(patch.clone())),
            Some(Change::Edit(edit)) => {
                let pairs = values.into_iter().map(|old| edit(run, &old).map(|new| (old, new)));
                Some(Amendment::Replace(pairs.collect::<Result<_, _>>()?))
            }
        })
    }
}

/// In words, without any of the application's values.
impl std::fmt::Display for Repair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.wish {
            Wish::Retry => f.write_str("retry")?,
            Wish::Skip(Ok(None)) => f.write_str("skip")?,
            Wish::Skip(_) => f.write_str("skip with an output")?,
            Wish::Amend => f.write_str("amend")?,
            Wish::Rewind(None) => f.write_str("rewind to the start")?,
            Wish::Rewind(Some(target)) => write!(f, "rewind to {target}")?,
            Wish::Migrate => f.write_str("migrate")?,
        }
        match &self.places[..] {
            [] => {}
            [place] => write!(f, " at {place}")?,
            places => write!(f, " at {} places", places.len())?,
        }
        let also_amends = self.change.is_some() && !matches!(self.wish, Wish::Amend);
        let extras = [
            (also_amends, ", and amend"),
            (self.new_key, ", with a new key"),
            (self.may_repeat, ", allowing repeats"),
        ];
        extras.iter().filter(|(applies, _)| *applies).try_for_each(|(_, extra)| f.write_str(extra))
    }
}

redrive_core::opaque_debug!(Repair);
