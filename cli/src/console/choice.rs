//! A listing's filter, order and page, as they are in its address and in its form.

use anyhow::{Context, Result, anyhow, bail};
use redrive::admin::{Admin, Filter};
use redrive::{Family, Kind};
use serde::{Deserialize, Serialize};

use crate::select::{Selection, age, find_kind, term, throttle_kinds};
use crate::view::{Depth, Listed};

fn is_unset<T: Default + PartialEq>(field: &T) -> bool {
    *field == T::default()
}

/// A field that it does not know is refused, since ignoring a filter would show too much.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Choice {
    #[serde(rename = "type", skip_serializing_if = "is_unset")]
    pub type_name: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub prefix: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub status: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub attention: bool,
    #[serde(skip_serializing_if = "is_unset")]
    pub unfinished: bool,
    #[serde(rename = "where", skip_serializing_if = "is_unset")]
    pub term: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub older_than: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub newer_than: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub idle_for: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub order: Order,
    /// Whether to read all that it takes, however long that is.
    #[serde(skip_serializing_if = "is_unset")]
    pub whole: bool,
    /// How many pages come before.
    #[serde(skip_serializing_if = "is_unset")]
    pub page: u16,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Order {
    #[default]
    Newest,
    Id,
}

/// The types by which `T` can be listed.
pub(super) async fn kinds_of<T: Listed>(admin: &Admin) -> Result<Vec<Kind>> {
    if T::FAMILIES == [Family::Throttle] {
        return Ok(throttle_kinds().into());
    }
    Ok(admin.types().await?.into_iter().filter(|kind| T::FAMILIES.contains(&kind.family())).collect())
}

/// What was typed in the field called `label`, unless it is empty.
pub(super) fn field<T>(
    label: &str,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, &'static str>,
) -> Result<Option<T>> {
    let typed = Some(text.trim()).filter(|text| !text.is_empty());
    typed.map(parse).transpose().map_err(|how| anyhow!("{label} cannot be {text:?}; {how}"))
}

impl Choice {
    pub fn link(&self, page: &str) -> String {
        format!("{page}?{}", serde_urlencoded::to_string(self).expect("a choice is flat"))
    }

    pub fn depth(&self) -> Depth {
        if self.whole { Depth::Whole } else { Depth::Glance }
    }

    pub fn kind(&self, kinds: &[Kind]) -> Result<Option<Kind>> {
        Some(&self.type_name)
            .filter(|name| !name.trim().is_empty())
            .map(|name| find_kind(kinds, name))
            .transpose()
    }

    pub fn filter<T: Listed>(&self, kinds: &[Kind]) -> Result<Filter> {
        let status = Some(self.status.trim().to_lowercase()).filter(|status| !status.is_empty());
        let selection = Selection {
            type_name: None,
            prefix: Some(self.prefix.trim().to_owned()),
            status: status.map(|status| status.parse()).transpose().context("the status is wrong")?,
            unfinished: self.unfinished,
            terms: field("the index", &self.term, term)?.into_iter().collect(),
            attention: self.attention,
            older_than: field("“older than”", &self.older_than, age)?,
            newer_than: field("“newer than”", &self.newer_than, age)?,
            idle_for: field("“idle for”", &self.idle_for, age)?,
        };
        match selection.filter(self.kind(kinds)?.as_ref(), T::PLURAL, T::FACETS) {
            // The remedy names the command's flags.
            Err(misfit) => bail!("{}", misfit.to_string().split(';').next().unwrap_or_default()),
            filter => filter,
        }
    }

    /// What it narrows a listing to, in words.
    pub fn in_words(&self) -> String {
        let texts = [
            ("type", &self.type_name),
            ("status", &self.status),
            ("id beginning with", &self.prefix),
            ("index", &self.term),
            ("older than", &self.older_than),
            ("newer than", &self.newer_than),
            ("idle for", &self.idle_for),
        ];
        let texts = texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| format!("{name} {text}"));
        let flags = [(self.attention, "needing attention"), (self.unfinished, "unfinished")];
        let parts = Vec::from_iter(
            texts.chain(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.to_owned())),
        );
        if parts.is_empty() { "no filter".to_owned() } else { parts.join(", ") }
    }
}
