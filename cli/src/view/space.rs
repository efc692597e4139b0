//! What takes the space in a store.

use indicatif::DecimalBytes;
use redrive::admin::{Admin, SpaceUsed};
use redrive::{Error, Kind, StoreError};

use super::listing::json_of;
use super::{Cell, Sheet, Table, Tabular, Tone};
use crate::json::Object;

pub enum Space {
    Counted(Vec<SpaceUsed>),
    /// Why it is not, and what to do.
    Uncounted(&'static str),
}

impl Space {
    pub async fn load(admin: &Admin, most_bytes: u64) -> Result<Self, Error> {
        match admin.space(most_bytes).await {
            Ok(Some(used)) => Ok(Self::Counted(used)),
            Ok(None) => Ok(Self::Uncounted("not counted in a store this large; add --space")),
            // One damaged row must not hide the rest of the status.
            Err(Error::Store(StoreError::Damaged { .. })) => {
                Ok(Self::Uncounted("not counted, because of damage; run `redrive verify`"))
            }
            Err(error) => Err(error),
        }
    }

    pub fn add_to_sheet(&self, mut sheet: Sheet) -> Sheet {
        match self {
            Self::Counted(used) => {
                let bytes = DecimalBytes(used.iter().map(|used| used.bytes).sum());
                sheet.facts.push(("space", Cell::new(format!("{bytes} of records"))));
                sheet.tables.push(Table::of("Space", used));
            }
            Self::Uncounted(why) => sheet.facts.push(("space", Cell::new(why).toned(Tone::Quiet))),
        }
        sheet
    }

    pub fn add_to_json(&self, status: Object) -> Object {
        let used = match self {
            Self::Counted(used) => Some(json_of(used)),
            Self::Uncounted(_) => None,
        };
        status.with("space", used)
    }
}

impl Tabular for SpaceUsed {
    const COLUMNS: &[&str] = &["Type", "Family", "Records", "Count", "Size"];

    fn cells(&self) -> Vec<Cell> {
        let kind = self.kind.as_ref();
        vec![
            Cell::new(kind.map_or("", Kind::name)),
            Cell::new(kind.map_or("", |kind| kind.family().as_str())),
            Cell::new(self.records),
            Cell::new(self.count),
            Cell::new(DecimalBytes(self.bytes)),
        ]
    }

    fn json(&self) -> Object {
        Object::default()
            .with("family", self.kind.as_ref().map(Kind::family))
            .with("type", self.kind.as_ref().map(Kind::name))
            .with("records", self.records)
            .with("count", self.count)
            .with("bytes", self.bytes)
    }
}
