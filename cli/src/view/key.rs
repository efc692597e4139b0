//! The row, the sheet and the JSON of a signal's key.

use redrive::admin::{Admin, Filter, KeyInfo};
use redrive::{Error, Family};

use super::{Cell, Listed, Sheet, Table, Tabular, Tone};
use crate::json::{self, Object};
use crate::select::Facets;

fn state(key: &KeyInfo) -> Cell {
    match (&key.problem, key.unclaimed) {
        (Some(_), _) => Cell::state("overdue", Tone::Bad),
        (None, 0) => Cell::state("awaited", Tone::Busy),
        (None, _) => Cell::state("unclaimed", Tone::Warning),
    }
}

impl Tabular for KeyInfo {
    const COLUMNS: &[&str] = &["Signal", "Key", "State", "Values", "Oldest", "Next run", "Problem"];
    const IS_TARGET: bool = true;

    fn cells(&self) -> Vec<Cell> {
        vec![
            Cell::type_of(&self.address),
            Cell::id(&self.address),
            state(self),
            Cell::new(self.unclaimed),
            self.values.first().map(|(came, _)| Cell::relative(*came)).unwrap_or_default(),
            self.waiting.first().map(Cell::address).unwrap_or_default(),
            Cell::brief(self.problem.as_deref()),
        ]
    }

    fn json(&self) -> Object {
        Object::at(&self.address)
            .with("unclaimed", self.unclaimed)
            .with("oldest", self.values.first().map(|(came, _)| came))
            .with("waiting", self.waiting.iter().map(Object::at).collect::<Vec<_>>())
            .with("problem", &self.problem)
    }
}

impl Listed for KeyInfo {
    const PLURAL: &str = "keys";
    const FAMILIES: &[Family] = &[Family::Signal];
    const FACETS: Facets = Facets::AGE;

    async fn page(
        admin: &Admin,
        filter: &Filter,
        after: Option<&Self>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        admin.keys(filter, after.map(|key| &key.address), limit).await
    }
}

pub(super) fn fill(sheet: &mut Sheet, key: &KeyInfo) {
    sheet.badge = state(key);
    sheet.problem = key.problem.as_ref().map(|problem| Cell::new(problem).toned(Tone::Bad));
    sheet.facts.push(("unclaimed values", Cell::new(key.unclaimed)));
    let values =
        key.values.iter().map(|(came, value)| vec![Cell::instant(*came), Cell::payload(Some(value))]);
    sheet.tables.push(Table::plain("Oldest values", &["Came", "Value"], values));
    let runs = key.waiting.iter().map(|run| vec![Cell::type_of(run), Cell::id(run)]);
    sheet.tables.push(Table::plain("Runs that wait", &["Type", "Id"], runs));
}

pub(super) fn json(key: &KeyInfo) -> Object {
    let values = key
        .values
        .iter()
        .map(|(came, value)| Object::default().with("time", came).with("payload", json::payload(value)));
    key.json().with("values", values.collect::<Vec<_>>())
}
