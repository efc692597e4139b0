//! From what an operator types to types, addresses and filters.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use jiff::{Span, SpanRelativeTo};
use redrive::admin::{Admin, Filter};
use redrive::{Address, Family, Kind, Status};

use crate::text::now;

#[derive(Args, Default)]
#[command(next_help_heading = "Filters")]
pub struct Selection {
    /// Only this type; write saga:NAME or entity:NAME if two share the name, and signal:NAME for a signal
    #[arg(long = "type", value_name = "TYPE")]
    pub type_name: Option<String>,
    /// Only ids that begin so
    // An unset shell variable must not select everything.
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    pub prefix: Option<String>,
    /// Only runs with this status
    #[arg(long, ignore_case = true, value_parser = statuses())]
    pub status: Option<Status>,
    /// Only runs that are neither completed nor compensated
    #[arg(long)]
    pub unfinished: bool,
    /// Only runs that have this term in an index of their saga, such as customer=42; repeat it to narrow
    #[arg(long = "where", value_name = "INDEX=TERM", value_parser = term)]
    pub terms: Vec<(String, String)>,
    /// Only what is stuck, is blocked, is overdue or keeps failing
    #[arg(long)]
    pub attention: bool,
    /// Only what began longer ago than this, such as 90s, 15m, 2h or 30d
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Option<Duration>,
    /// Only what began within this time
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub newer_than: Option<Duration>,
    /// Only what has not changed for this long
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub idle_for: Option<Duration>,
}

fn statuses() -> impl TypedValueParser<Value = Status> {
    PossibleValuesParser::new(Status::ALL.iter().map(|status| status.as_str())).try_map(|name| name.parse())
}

pub fn term(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').map(|(index, term)| (index.trim(), term.trim()));
    let (index, term) = parts
        .filter(|(index, _)| !index.is_empty())
        .ok_or("write an index's name, = and a term, like customer=42")?;
    Ok((index.to_owned(), term.to_owned()))
}

pub fn age(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    if text.strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err("M could be minutes or months; write 5m or 150d");
    }
    let span = text.to_lowercase().parse::<Span>();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    duration
        .and_then(Duration::try_from)
        .or(Err("write a number and a unit up to weeks, like 90s, 15m, 2h or 30d"))
}

/// Such as `10/s`, `600 per minute` or `1/250ms`.
pub fn rate(text: &str) -> Result<(usize, Duration), &'static str> {
    const HOW: &str = "write a whole number and a time up to weeks, like 10/s, 600/min or 1/2s";
    let text = text.replace("Per", "/").replace("PER", "/").replace("per", "/");
    let (count, period) = text.split_once('/').ok_or(HOW)?;
    let period = period.trim();
    let is_bare_unit = period.starts_with(char::is_alphabetic);
    let period = if is_bare_unit { age(&format!("1{period}")) } else { age(period) };
    Ok((count.trim().parse().or(Err(HOW))?, period.or(Err(HOW))?))
}

/// Which filters mean something for a sort of thing, besides its type, its id and attention.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Facets {
    pub age: bool,
    pub status: bool,
    /// Whether it is a run, or can belong to one.
    pub terms: bool,
    pub newest_first: bool,
}

impl Facets {
    pub const NONE: Self = Self { age: false, status: false, terms: false, newest_first: false };
    pub const AGE: Self = Self { age: true, ..Self::NONE };
    pub const ALL: Self = Self { age: true, status: true, terms: true, newest_first: true };
}

impl Selection {
    /// The type that `--type` names. A bare name never means a signal: a script that clears out a saga's
    /// runs must not, once they are gone, go on to the values of a signal of the same name.
    pub async fn kind(&self, admin: &Admin) -> Result<Option<Kind>> {
        let Some(name) = &self.type_name else { return Ok(None) };
        find_type(admin.types().await?, name, false).map(Some)
    }

    /// A filter that does not apply is refused, since ignoring it would select too much.
    pub fn filter(&self, kind: Option<&Kind>, things: &str, facets: Facets) -> Result<Filter> {
        let by_age = self.older_than.or(self.newer_than).or(self.idle_for).is_some();
        ensure!(self.status.is_none() || facets.status, "{things} have no status; drop --status");
        ensure!(!self.unfinished || facets.status, "{things} have no status; drop --unfinished");
        ensure!(!by_age || facets.age, "{things} have no age; select them by --type or --prefix");
        ensure!(self.terms.is_empty() || facets.terms, "{things} have no index; drop --where");
        Ok(self.unchecked_filter(kind))
    }

    /// The filter, whether or not it suits what it is used on.
    pub fn unchecked_filter(&self, kind: Option<&Kind>) -> Filter {
        let ago = |age: Option<Duration>| age.map(|age| now() - age);
        let mut filter = Filter::default().id_prefix(self.prefix.as_deref().unwrap_or_default());
        filter =
            kind.into_iter().fold(filter, |filter, kind| filter.family(kind.family()).type_name(kind.name()));
        filter = self.status.into_iter().fold(filter, Filter::status);
        filter = self.terms.iter().fold(filter, |filter, (index, term)| filter.having(index, term));
        if self.unfinished {
            filter = filter.unfinished();
        }
        filter = ago(self.older_than).into_iter().fold(filter, Filter::started_before);
        filter = ago(self.newer_than).into_iter().fold(filter, Filter::started_after);
        filter = ago(self.idle_for).into_iter().fold(filter, Filter::updated_before);
        if self.attention { filter.needing_attention() } else { filter }
    }
}

#[derive(Debug)]
pub struct UnknownType {
    name: String,
    known: Vec<Kind>,
}

impl fmt::Display for UnknownType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let as_typed = |kind: &Kind| {
            if kind.family() == Family::Signal { qualified(kind) } else { kind.name().to_owned() }
        };
        let known: Vec<_> = self.known.iter().map(as_typed).collect();
        let known = if known.is_empty() {
            "it is empty".into()
        } else {
            format!("its types are {}", known.join(", "))
        };
        write!(f, "the store holds nothing of type {:?}; {known}", self.name)
    }
}

impl std::error::Error for UnknownType {}

pub fn qualified(kind: &Kind) -> String {
    format!("{}:{}", kind.family(), kind.name())
}

/// Whether `name` is that of `kind`, with or without its family, in any letter case.
pub fn is_called(kind: &Kind, name: &str) -> bool {
    [kind.name(), &qualified(kind)].iter().any(|own| own.trim().to_lowercase() == name.trim().to_lowercase())
}

/// The one of `kinds` that is called `name`. A match letter for letter beats the others.
pub fn find_kind(kinds: &[Kind], name: &str) -> Result<Kind> {
    let mut found: Vec<_> =
        kinds.iter().filter(|kind| kind.name() == name || qualified(kind) == name).collect();
    if found.is_empty() {
        found.extend(kinds.iter().filter(|kind| is_called(kind, name)));
    }
    match found[..] {
        [kind] => Ok(kind.clone()),
        [] => Err(UnknownType { name: name.to_owned(), known: kinds.to_vec() }.into()),
        _ => {
            let names: Vec<_> = found.into_iter().map(qualified).collect();
            bail!("several types are called {name:?}; write {}", names.join(" or "))
        }
    }
}

/// The `NAME` of `signal:NAME`.
pub fn signal_named(qualified: &str) -> Option<&str> {
    let (family, name) = qualified.split_once(':')?;
    family.trim().eq_ignore_ascii_case(Family::Signal.as_str()).then(|| name.trim())
}

/// These are known whether or not they are stored.
pub fn throttle_kinds() -> [Kind; 3] {
    ["throttle", "max_concurrent", "limit"].map(|name| Kind::new(Family::Throttle, name))
}

/// The types of throttles come after the application's own, and signals last, so that neither ever makes
/// a name ambiguous.
fn find_type(stored: Vec<Kind>, name: &str, bare_may_be_signal: bool) -> Result<Kind> {
    let (signals, mut own): (Vec<_>, Vec<_>) =
        stored.into_iter().partition(|kind| kind.family() == Family::Signal);
    own.retain(|kind| kind.family() != Family::Throttle);
    let has_it = |kinds: &[Kind]| kinds.iter().any(|kind| is_called(kind, name));
    let throttles = throttle_kinds();
    match signal_named(name) {
        _ if has_it(&own) => find_kind(&own, name),
        _ if has_it(&throttles) => find_kind(&throttles, name),
        // A signal is stored only while one of its keys is in use, and can be sent before that.
        Some(signal) => match find_kind(&signals, signal) {
            Err(error) if error.is::<UnknownType>() => Ok(Kind::new(Family::Signal, signal)),
            found => found,
        },
        None if bare_may_be_signal && has_it(&signals) => find_kind(&signals, name),
        None => {
            own.extend(signals);
            Err(UnknownType { name: name.to_owned(), known: own }.into())
        }
    }
}

pub async fn find_address(admin: &Admin, type_name: &str, id: Option<&str>) -> Result<Address> {
    let kind = find_type(admin.types().await?, type_name, true)?;
    let id = id.or((kind.family() == Family::Projection).then_some(kind.name()));
    Ok(kind.address(id.with_context(|| format!("which {kind}? give its id after the type"))?))
}
