//! Rehearsing and carrying out an offer, with what the operator typed.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::Form;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use redrive::admin::{Action, Admin, Filter, Repair, RepairStatus, ThrottleLimits};
use redrive::{Error, Family};
use serde::Deserialize;

use super::Console;
use super::bulk::Report;
use super::choice::field;
use super::show::Target;
use super::visit::Visit;
use crate::commands::act::REHEARSED;
use crate::select::rate;
use crate::view::{Offer, Seen, Wish, effects, places_below};
use crate::{json, text};

/// The fields of the dialog.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Answers {
    /// What to do to all of a listing, as JSON.
    pub in_bulk: String,
    pub dry_run: bool,
    /// What the dry run gave, to show that it was made.
    pub ticket: String,
    reason: String,
    value: String,
    version: Option<u32>,
    patch: String,
    new_key: bool,
    to: String,
    allow_repeats: bool,
    at_once: String,
    at_once_per_key: String,
    rate: String,
}

enum Order {
    Act(Action),
    Repair(Repair),
}

impl Answers {
    fn reason(&self) -> Option<&str> {
        Some(self.reason.trim()).filter(|reason| !reason.is_empty())
    }

    fn limits(&self) -> Result<ThrottleLimits> {
        let number = |text: &str| text.parse().or(Err("write a whole number"));
        let mut limits = ThrottleLimits::default();
        limits.at_once = field("“at once”", &self.at_once, number)?;
        limits.at_once_per_key = field("“at once for each key”", &self.at_once_per_key, number)?;
        limits.rate = field("the rate", &self.rate, rate)?;
        Ok(limits)
    }

    fn rewind(&self) -> Result<Repair> {
        let mut rewind =
            if self.to.trim().is_empty() { Repair::rewind() } else { Repair::rewind_to(self.to.trim()) };
        if !self.patch.trim().is_empty() {
            rewind = rewind.and_patch(json::parse(&self.patch)?.get());
        }
        Ok(if self.allow_repeats { rewind.allow_repeats() } else { rewind })
    }

    fn order(&self, offer: &Offer) -> Result<Order> {
        let on_run = offer.address.kind().family() == Family::Saga;
        let mut repair = match &offer.wish {
            Wish::Amend => Repair::patch(json::parse(&self.patch)?.get()),
            Wish::Rewind => self.rewind()?,
            Wish::Migrate => Repair::migrate(),
            Wish::Act(Action::Retry) if on_run => Repair::retry(),
            Wish::Act(Action::Skip) if on_run => Repair::skip(),
            Wish::Act(Action::Override(_)) => return Ok(Order::Act(Action::Override(self.limits()?))),
            Wish::Act(action) => {
                let mut action = action.clone();
                if let Action::Signal { payload, .. } | Action::KeyedSignal { payload, .. } = &mut action {
                    *payload = json::to_payload(&json::parse(&self.value)?, self.version.unwrap_or(1));
                }
                return Ok(Order::Act(action));
            }
        };
        if let Seen::Places(places, _) = &offer.seen {
            ensure!(!places.is_empty(), "the run moved while the page was made; look again before you act");
            repair = places.iter().cloned().fold(repair, Repair::at);
        }
        if self.new_key {
            repair = repair.new_key();
        }
        Ok(Order::Repair(self.reason().into_iter().fold(repair, Repair::reason)))
    }
}

/// What an offer would do.
pub(super) struct Rehearsal {
    /// The offer, held to the places that it would skip.
    pub offer: Offer,
    pub is_needless: bool,
    pub effects: Vec<String>,
}

impl Rehearsal {
    pub fn digest(&self) -> u32 {
        crc32fast::hash(format!("{} {:?}", self.is_needless, self.effects).as_bytes())
    }
}

pub(super) struct Actor {
    pub admin: Arc<Admin>,
    pub answers: Answers,
    /// What becomes of an action that is accepted.
    pub outcome: &'static str,
    /// Whether actions are stored, to be carried out later.
    is_direct: bool,
    is_first_format: bool,
}

impl Actor {
    pub async fn new(console: &Console, answers: Answers) -> Result<Self> {
        let admin = console.admin().await?;
        Ok(Self {
            outcome: console.place.outcome_of_action(&admin).await?,
            is_direct: admin.health().await?.is_none(),
            is_first_format: admin.format().await? < 2,
            admin,
            answers,
        })
    }

    /// Fails if what was typed cannot be used on any target.
    pub fn check_answers(&self, offer: &Offer) -> Result<()> {
        self.answers.order(offer).map(drop)
    }

    /// How the target differs from what the operator saw. A run checks its own places.
    async fn change_since(&self, Offer { address, wish, seen }: &Offer) -> Result<Option<&'static str>> {
        Ok(match (wish, seen) {
            (Wish::Act(Action::FireTimer(name) | Action::CancelTimer(name)), Seen::Due(due)) => {
                // One that fails is due anew after each failure.
                let timer = self.admin.timer_of(address, name).await?;
                timer
                    .is_none_or(|timer| timer.due != *due && timer.failures == 0)
                    .then_some("the timer has fired or changed")
            }
            (Wish::Act(Action::Skip), Seen::Places(places, below)) => {
                (places_below(&self.admin, places).await != *below).then_some("a child has moved")
            }
            (_, Seen::Oldest(came)) => {
                let filter = Filter::default().type_name(address.kind().name()).id_prefix(address.id());
                let key =
                    self.admin.keys(&filter, None, 1).await?.pop().filter(|key| key.address == *address);
                let oldest = key.and_then(|key| Some(key.values.first()?.0));
                (oldest != Some(*came)).then_some("the oldest value has gone")
            }
            _ => None,
        })
    }

    /// Fails if the target is no longer as the operator saw it, or the same action already waits for it.
    async fn check_premises(&self, offer: &Offer, order: &Order) -> Result<()> {
        let Offer { address, wish, .. } = offer;
        let refuse = |reason: &str| Err(Error::refused(address, reason).into());
        if let Some(change) = self.change_since(offer).await? {
            return refuse(&format!("{change} since it was shown; look again before you act"));
        }
        let pending = if self.is_direct { self.admin.pending_actions(address).await? } else { Vec::new() };
        let is_same = |stored: Action| match order {
            Order::Act(action) => stored == *action,
            Order::Repair(repair) => {
                *wish != Wish::Amend && [repair.to_string(), wish.to_string()].contains(&stored.to_string())
            }
        };
        if pending.into_iter().filter_map(|pending| pending.action).any(is_same) {
            return refuse("the same action is already pending; wait for an engine, or withdraw that one");
        }
        Ok(())
    }

    pub async fn rehearse(&self, mut offer: Offer) -> Result<Rehearsal> {
        let order = self.answers.order(&offer)?;
        self.check_premises(&offer, &order).await?;
        match order {
            Order::Act(action) => {
                self.admin.check(&offer.address, &action).await?;
                Ok(Rehearsal { offer, is_needless: false, effects: Vec::new() })
            }
            Order::Repair(repair) => {
                let repaired = self.admin.repair(&offer.address, &repair.dry_run()).await?;
                let (is_needless, effects) = (repaired.status == RepairStatus::Needless, effects(&repaired));
                if offer.wish == Wish::Act(Action::Skip) && !repaired.touched.is_empty() {
                    let below = places_below(&self.admin, &repaired.touched).await;
                    offer.seen = Seen::Places(repaired.touched, below);
                }
                Ok(Rehearsal { offer, is_needless, effects })
            }
        }
    }

    /// A repair is refused unless it would still do what the rehearsal with the digest `previewed` showed.
    pub async fn carry_out(&self, offer: &Offer, previewed: Option<u32>) -> Result<()> {
        if !matches!(offer.wish, Wish::Act(_))
            && Some(self.rehearse(offer.clone()).await?.digest()) != previewed
        {
            bail!(Error::refused(
                &offer.address,
                "it would not do what a preview has shown; preview it again"
            ));
        }
        let (order, address, reason) = (self.answers.order(offer)?, &offer.address, self.answers.reason());
        self.check_premises(offer, &order).await?;
        match (order, &offer.wish) {
            (Order::Act(action), _) => self.admin.act(address, action, reason).await?,
            // Format 1 cannot store the places, so they are checked just before a plain action.
            (Order::Repair(repair), Wish::Act(action)) if self.is_first_format => {
                self.admin.repair(address, &repair.dry_run()).await?;
                self.admin.act(address, action.clone(), reason).await?;
            }
            (Order::Repair(repair), _) => drop(self.admin.repair(address, &repair).await?),
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Wanted {
    /// A `Wish`, as JSON.
    action: String,
    /// A `Seen`, as JSON.
    seen: Option<String>,
}

fn offer(visit: &Visit) -> Result<Offer> {
    let Wanted { action, seen } = visit.query()?;
    Ok(Offer {
        address: visit.query::<Target>()?.address(),
        wish: serde_json::from_str(&action).context("there is no such action")?,
        seen: seen.map(|seen| serde_json::from_str(&seen)).transpose()?.unwrap_or_default(),
    })
}

async fn preview(actor: &Actor, offer: &Offer) -> Result<Report> {
    let rehearsal = actor.rehearse(offer.clone()).await?;
    let ticket = (!rehearsal.is_needless).then(|| rehearsal.digest().to_string());
    let verdict = format!("It {}.", if rehearsal.is_needless { "is needless" } else { REHEARSED });
    Ok(Report { ticket, ..Report::new(std::iter::once(verdict).chain(rehearsal.effects)) })
}

async fn act_on_one(visit: &Visit, answers: Answers) -> Result<Response> {
    let (offer, actor) = (offer(visit)?, Actor::new(&visit.console, answers).await?);
    if actor.answers.dry_run {
        return Ok(preview(&actor, &offer).await?.into_response());
    }
    actor.carry_out(&offer, actor.answers.ticket.parse().ok()).await?;
    let report = match &offer.seen {
        Seen::Pending(action) => format!("{action} on {}: withdrawn", offer.address),
        _ => format!("{} on {}: {}", offer.wish, offer.address, actor.outcome),
    };
    Ok(text::visible(&report).into_response())
}

pub(super) fn refusal(error: &anyhow::Error) -> Response {
    (StatusCode::CONFLICT, text::visible(&text::explain(error))).into_response()
}

/// Answers a dry run with a report, and all else in plain text.
pub(super) async fn act(visit: Visit, Form(answers): Form<Answers>) -> Response {
    act_on_one(&visit, answers).await.unwrap_or_else(|error| refusal(&error))
}
