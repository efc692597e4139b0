//! The sheet and the JSON of an entity, a durable state or a record.

use redrive::admin::{Admin, EntityDetail};
use redrive::{Address, Error, Family, Payload};

use super::listing::json_of;
use super::{Cell, Sheet, Table, Tabular, Tone, link_about, title_of_latest};
use crate::json::{self, Object};

/// How many of an entity's events are shown by default.
pub const EVENTS: usize = 100;

pub(super) struct Entity {
    pub(super) stored: EntityDetail,
    /// Its state and the number of the last event in that, or why it is not known. A state or a record has its value instead.
    state: Option<Result<(u64, Payload), String>>,
}

async fn state(admin: &Admin, address: &Address) -> Result<Result<(u64, Payload), String>, Error> {
    let why = match admin.state(address).await {
        Ok(Some(state)) => return Ok(Ok(state)),
        Ok(None) if admin.health().await?.is_some() => {
            "the engine is of release 1, which does not give it".to_owned()
        }
        Ok(None) if admin.has_engine().await? => {
            "it takes the application's code, and an engine on PostgreSQL cannot be reached from outside"
                .to_owned()
        }
        Ok(None) => "it takes the application's code, and no engine is running".to_owned(),
        Err(error) => error.to_string(),
    };
    Ok(Err(why))
}

impl Entity {
    /// With its last `events` events, of those `before` a number.
    pub(super) async fn load(
        admin: &Admin,
        address: &Address,
        events: usize,
        before: Option<u64>,
    ) -> Result<Self, Error> {
        let is_sourced = address.kind().family() == Family::Entity;
        let before = before.filter(|_| is_sourced);
        let mut stored = admin.entity(address, if before.is_some() { 0 } else { events }).await?;
        if let Some(before) = before {
            let deleted = stored.summary.sequence - stored.earlier_events;
            let last = before.saturating_sub(1).min(stored.summary.sequence);
            let skipped = last.saturating_sub(events as u64).max(deleted);
            (stored.events, stored.earlier_events) =
                (admin.events(address, skipped + 1..=last).await?, skipped - deleted);
        }
        let state = if is_sourced && !stored.deleted { Some(state(admin, address).await?) } else { None };
        Ok(Self { stored, state })
    }

    fn events(&self) -> Table {
        let EntityDetail { summary, events, earlier_events, .. } = &self.stored;
        let before = |number: u64| link_about("show", &summary.address, &[("before", &number.to_string())]);
        let newer = events.last().filter(|last| last.sequence < summary.sequence).map(|last| {
            match last.sequence + EVENTS as u64 {
                end if end < summary.sequence => ("Newer", before(end + 1)),
                _ => ("Newer", link_about("show", &summary.address, &[])),
            }
        });
        let older =
            events.first().filter(|_| *earlier_events > 0).map(|first| ("Older", before(first.sequence)));
        Table { is_log: true, ..Table::of(title_of_latest("Events", *earlier_events), events) }
            .with_more(newer.into_iter().chain(older))
    }

    pub(super) fn fill(&self, sheet: &mut Sheet) {
        let EntityDetail { summary, deleted, events, snapshot, .. } = &self.stored;
        let is_sourced = summary.address.kind().family() == Family::Entity;
        if *deleted {
            sheet.badge = Cell::state("deleted", Tone::Quiet);
        }
        sheet.facts = vec![
            (if is_sourced { "sequence" } else { "revision" }, Cell::new(summary.sequence)),
            ("started", Cell::moment(summary.started)),
            ("updated", Cell::moment(summary.updated)),
        ];
        if is_sourced {
            sheet.tables.push(self.events());
        } else if let Some(latest) = events.last().filter(|_| !deleted) {
            sheet.add_value("Value", &latest.data.payload);
        }
        match &self.state {
            Some(Ok((sequence, state))) => sheet.add_value(format!("State (at event {sequence})"), state),
            Some(Err(why)) => {
                let shown = if snapshot.is_some() { "only its last snapshot is shown" } else { "not shown" };
                sheet.facts.push(("state", Cell::new(format!("{shown}: {why}")).toned(Tone::Warning)));
            }
            None => {}
        }
        if let Some((sequence, state)) = snapshot {
            sheet.add_value(format!("Snapshot at event {sequence}"), state);
        }
    }

    pub(super) fn json(&self) -> Object {
        let json = |(sequence, state): &(u64, Payload)| {
            Object::default().with("sequence", sequence).with("state", json::payload(state))
        };
        let stored = &self.stored;
        stored
            .summary
            .json()
            .with("deleted", stored.deleted)
            .with("events", json_of(&stored.events))
            .with("earlier_events", stored.earlier_events)
            .with("snapshot", stored.snapshot.as_ref().map(json))
            .with("current", self.state.iter().flatten().next().map(json))
    }
}
