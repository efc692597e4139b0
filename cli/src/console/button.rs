//! The button of each offer, and what its dialog asks and warns of.

use redrive::Family;
use redrive::admin::{Action, Place};

use crate::view::{Offer, Seen, Wish, link_about};
use crate::{json, text};

pub(super) struct Button {
    pub label: String,
    pub question: String,
    pub consequence: &'static str,
    pub href: String,
    pub class: &'static str,
    /// The groups of fields that its dialog has, with spaces between.
    pub fields: &'static str,
    pub needs_preview: bool,
    /// For a bulk action, the wish as JSON.
    pub in_bulk: String,
}

/// The label, the class and the consequence.
type Wording = (&'static str, &'static str, &'static str);

fn on_key(action: &Action) -> Option<Wording> {
    Some(match action {
        Action::Retry => ("Retry", "primary", "Its overdue values go to the application's handler."),
        Action::Signal { .. } => ("Signal", "", "The key keeps the value until a wait claims it."),
        Action::Forget => ("Forget oldest", "risky", "Its oldest value is removed for good."),
        _ => return None,
    })
}

fn on_schedule(action: &Action) -> Option<Wording> {
    Some(match action {
        Action::Cancel | Action::CancelTimer(_) => (
            "Remove schedule",
            "risky",
            "The whole schedule goes, not only its next tick. It never fires again, unless the application sets it anew. \
             To hold it back for a while, pause it instead.",
        ),
        Action::FireTimer(_) => {
            ("Fire now", "", "It fires now. If it recurs, this is an extra tick, and it keeps its schedule.")
        }
        Action::Resume => {
            ("Resume", "primary", "It fires again, and ticks that it missed follow its rule for those.")
        }
        _ => return None,
    })
}

fn on_projection(action: &Action, seen: &Seen) -> Option<Wording> {
    Some(match (action, seen) {
        (Action::Rebuild, Seen::View) => (
            "Rebuild",
            "risky",
            "The view is emptied, and filled again from the first event. Until then, readers see only a part of it.",
        ),
        (Action::Rebuild, _) => (
            "Rebuild",
            "risky",
            "Its handler gets every event again, from the first. Its effects outside the store, such as mails and payments, repeat.",
        ),
        (Action::Retry, _) => ("Retry", "primary", "The event that it fails on is tried again now."),
        _ => return None,
    })
}

fn on_anything(action: &Action, family: Family, seen: &Seen) -> Wording {
    match action {
        Action::Retry => ("Retry", "primary", "It is tried again now. A step gets the same idempotency key."),
        Action::Skip => {
            ("Skip", "risky", "The run goes on as if the step or undo had succeeded, with no output.")
        }
        Action::Cancel => {
            ("Undo run", "risky", "The run is cancelled, and every step that it has done is undone.")
        }
        Action::CancelTimer(_) => ("Remove timer", "risky", "The timer is removed, and never fires."),
        Action::Pause => ("Pause", "", "Nothing new starts until it is resumed."),
        Action::Resume => ("Resume", "primary", "It goes on from where it was paused."),
        Action::Signal { .. } | Action::KeyedSignal { .. } => {
            ("Signal", "", "The run keeps the value until its plan takes it.")
        }
        Action::Forget => ("Forget", "risky", "The run, its history and its children are removed for good."),
        Action::Interrupt => (
            "Interrupt",
            "risky",
            "Its overdue attempts end with an unknown outcome. If none is overdue, all in flight do.",
        ),
        Action::Erase if family == Family::Entity => {
            ("Erase", "risky", "Its events, snapshots and timers are removed for good.")
        }
        Action::Erase => ("Erase", "risky", "Its value and its timers are removed for good."),
        Action::FireTimer(_) if family == Family::Saga => {
            ("Fire now", "", "Its sleep ends, or its deadline passes, now.")
        }
        Action::FireTimer(_) => {
            ("Fire now", "", "Its command is handled now, and not again when it was due.")
        }
        Action::Override(_) => {
            ("Override", "", "These limits hold, across restarts, until the override is cleared.")
        }
        Action::ClearOverride => ("Clear override", "", "The application's own limits hold again."),
        Action::RetryMessage(_) => ("Retry", "", "The message is delivered again now."),
        _ if matches!(seen, Seen::Pending(_)) => {
            ("Withdraw", "", "The action is removed, and no engine carries it out.")
        }
        _ => ("Discard", "risky", "The message is removed for good, and whoever asked gets a refusal."),
    }
}

fn wording(wish: &Wish, family: Family, seen: &Seen) -> Wording {
    match wish {
        Wish::Amend => {
            ("Amend", "", "The run's data changes. The preview shows how, before anything is stored.")
        }
        Wish::Rewind => (
            "Rewind",
            "risky",
            "What the run has done since then is undone, and is done again with new keys.",
        ),
        Wish::Migrate => ("Migrate", "", "The run moves to the plan that the application has now."),
        Wish::Act(action) => {
            let particular = match family {
                Family::Signal => on_key(action),
                Family::Timer => on_schedule(action),
                Family::Projection => on_projection(action, seen),
                _ => None,
            };
            particular.unwrap_or_else(|| on_anything(action, family, seen))
        }
    }
}

fn fields(wish: &Wish) -> &'static str {
    match wish {
        Wish::Amend => "patch amend",
        Wish::Rewind => "patch rewind",
        Wish::Act(Action::Signal { .. } | Action::KeyedSignal { .. }) => "signal",
        Wish::Act(Action::Override(_)) => "limits",
        _ => "",
    }
}

/// The part of its address that an offer is aimed at.
fn part(Offer { address, wish, seen }: &Offer) -> String {
    match (wish, seen) {
        (_, Seen::Places(places, below)) => {
            format!(
                ", at {}",
                Vec::from_iter(places.iter().map(Place::to_string).chain(below.clone())).join(", ")
            )
        }
        (_, Seen::Oldest(came)) => format!(", the value of {}", text::instant(*came)),
        (_, Seen::Pending(action)) => format!(", {action}"),
        _ if address.kind().family() == Family::Timer => String::new(),
        (Wish::Act(Action::FireTimer(name) | Action::CancelTimer(name)), _) => format!(", timer {name:?}"),
        (Wish::Act(Action::RetryMessage(number) | Action::DiscardMessage(number)), _) => {
            format!(", message {number}")
        }
        _ => String::new(),
    }
}

impl Button {
    pub fn of(offer: &Offer) -> Self {
        let Offer { address, wish, seen } = offer;
        let (label, class, consequence) = wording(wish, address.kind().family(), seen);
        let label = text::visible(&match wish {
            Wish::Act(Action::Signal { name, .. }) => format!("{label} {name}"),
            Wish::Act(Action::KeyedSignal { name, key, .. }) => format!("{label} {name} for {key}"),
            _ => label.to_owned(),
        });
        let kind = match address.kind().family() {
            Family::Projection => Family::Projection.as_str(),
            _ => address.kind().name(),
        };
        Self {
            question: text::visible(&format!("{label}: {kind} {}{}", address.id(), part(offer))),
            href: link_about("act", address, &[("action", &json::line(wish)), ("seen", &json::line(seen))]),
            fields: fields(wish),
            needs_preview: !matches!(wish, Wish::Act(_)),
            in_bulk: String::new(),
            label,
            consequence,
            class,
        }
    }

    /// For all the `targets` that the listing at `link` has.
    pub fn in_bulk(wish: &Wish, targets: &str, link: &str) -> Self {
        let (label, class, consequence) = match wish {
            Wish::Act(Action::Cancel) => {
                ("Undo", "risky", "Each run is cancelled, and every step that it has done is undone.")
            }
            Wish::Act(Action::FireTimer(_)) => (
                "Fire",
                "risky",
                "Each fires now. A run's sleep ends, or its deadline passes. A schedule gets an extra tick.",
            ),
            Wish::Act(Action::CancelTimer(_)) => (
                "Remove",
                "risky",
                "Each is removed, and never fires. Where it is a schedule's tick, the whole schedule goes.",
            ),
            _ => wording(wish, Family::Saga, &Seen::Nothing),
        };
        Self {
            label: format!("{label} all"),
            question: format!("{label} all {targets}"),
            href: link.to_owned(),
            class: if class == "risky" { class } else { "" },
            fields: fields(wish),
            needs_preview: true,
            in_bulk: json::line(wish),
            consequence,
        }
    }
}
