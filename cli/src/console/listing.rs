//! The pages that list one sort of thing under a filter.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;
use axum::response::Response;
use indicatif::HumanCount;
use redrive::admin::{Admin, Filter};
use redrive::{Kind, Status};

use super::button::Button;
use super::choice::{Choice, Order, kinds_of};
use super::html::{FilterForm, Link, Page, ROWS, pager};
use super::visit::{Visit, is_mistake, menu_page};
use crate::select::qualified;
use crate::text;
use crate::view::{Cell, Count, Listed, Table, Tone};

/// The items up to the end of a page, and one more if there is one.
struct Found<T> {
    items: Vec<T>,
    is_cut_short: bool,
    /// How many of the first are in the order of their age. The rest are by id.
    newest: usize,
}

async fn find<T: Listed>(admin: &Admin, choice: &Choice, filter: &Filter) -> Result<Found<T>> {
    let wanted = (usize::from(choice.page) + 1) * ROWS + 1;
    let (look, mut items) = (choice.depth().of(admin), Vec::new());
    if T::FACETS.newest_first && choice.order == Order::Newest {
        items = T::page(&look, &filter.clone().newest_first(), None, wanted).await?;
        if !look.is_cut_short() {
            return Ok(Found { newest: items.len(), items, is_cut_short: false });
        }
    }
    // Many old ones, such as those that got stuck last night, are better shown by id than not at all.
    let address = |item: &T| item.cells().into_iter().find_map(|cell| cell.address);
    let (look, listed) = (choice.depth().of(admin), HashSet::<_>::from_iter(items.iter().map(address)));
    let by_id = T::page(&look, filter, None, wanted).await?;
    items.extend(by_id.into_iter().filter(|item| !listed.contains(&address(item))));
    Ok(Found { items, is_cut_short: look.is_cut_short(), newest: listed.len() })
}

fn tabs<T: Listed>(choice: &Choice) -> Vec<Link> {
    let all =
        Choice { status: String::new(), attention: false, unfinished: false, page: 0, ..choice.clone() };
    let mut tabs = vec![("all", all.clone()), ("needs attention", Choice { attention: true, ..all.clone() })];
    if T::FACETS.status {
        tabs.push(("unfinished", Choice { unfinished: true, ..all.clone() }));
        tabs.extend(
            Status::ALL
                .iter()
                .map(|status| (status.as_str(), Choice { status: status.to_string(), ..all.clone() })),
        );
    }
    let state = |choice: &Choice| (choice.status.trim().to_lowercase(), choice.attention, choice.unfinished);
    let link = |(label, tab): (&str, Choice)| Link {
        label: label.to_owned(),
        href: tab.link(T::PAGE),
        current: state(&tab) == state(choice),
    };
    tabs.into_iter().map(link).collect()
}

fn form<T: Listed>(choice: &Choice, kinds: &[Kind]) -> FilterForm {
    let chosen = choice.kind(kinds).ok().flatten();
    let option = |kind: &Kind| {
        let is_shared = kinds.iter().filter(|other| other.name() == kind.name()).count() > 1;
        let name = if is_shared { qualified(kind) } else { kind.name().to_owned() };
        (name, chosen.as_ref() == Some(kind))
    };
    FilterForm { choice: choice.clone(), types: kinds.iter().map(option).collect(), facets: T::FACETS }
}

async fn results<T: Listed>(admin: &Admin, choice: &Choice, kinds: &[Kind]) -> Result<Page> {
    let filter = choice.filter::<T>(kinds)?;
    let Found { items, is_cut_short, newest } = find::<T>(admin, choice, &filter).await?;
    let skipped = usize::from(choice.page) * ROWS;
    let has_next = items.len() > skipped + ROWS;
    let mut total = Count { number: items.len() as u64, is_partial: false };
    if has_next || is_cut_short {
        let counted = T::count(&choice.depth().of(admin), &filter).await?;
        total = Count { number: counted.number.max(total.number), ..counted };
    }

    let shown = &items[skipped.min(items.len())..items.len().min(skipped + ROWS)];
    let if_empty =
        format!("No {} {}.", T::PLURAL, if is_cut_short { "among those that were searched" } else { "here" });
    let mut page = menu_page(T::PAGE, vec![Table::of("", shown)], if_empty);
    let is_sorted = newest >= skipped + shown.len();
    let order = match newest {
        _ if !T::FACETS.newest_first || shown.is_empty() => String::new(),
        _ if is_sorted => ", newest first".to_owned(),
        0 => ", by id".to_owned(),
        _ => format!(", the newest {newest} first and the rest by id"),
    };
    page.sheet.badge = Cell::state(format!("{total}{order}"), Tone::Quiet);
    let is_reordered = T::FACETS.newest_first && choice.order == Order::Newest && !is_sorted;
    if choice.whole {
        page.notes.push(Cell::new("This page has read all that it takes, so it does not update by itself."));
    } else if is_reordered || is_cut_short && !has_next {
        let note = if is_reordered { "There are too many to sort at once." } else { "There may be more." };
        let most = HumanCount(Admin::GLANCE as u64);
        page.notes
            .push(Cell::new(format!("{note} A page reads only {most} of each type.")).toned(Tone::Warning));
        page.notes.push(
            Cell::new("Read them all, which is slow")
                .linked(Choice { whole: true, ..choice.clone() }.link(T::PAGE)),
        );
    }
    if !total.is_none() {
        let (link, targets) =
            (choice.link(T::PAGE), format!("{} with {}", T::PLURAL, text::visible(&choice.in_words())));
        page.in_bulk = T::IN_BULK.iter().map(|wish| Button::in_bulk(wish, &targets, &link)).collect();
    }
    page.pager = pager(choice.page, has_next, |page| Choice { page, ..choice.clone() }.link(T::PAGE));
    Ok(Page { is_still: choice.whole, ..page })
}

pub(super) async fn listing<T: Listed>(visit: Visit) -> Response {
    let build = async |admin: Arc<Admin>| {
        let (choice, kinds) = (visit.query::<Choice>()?, kinds_of::<T>(&admin).await?);
        let page = match results::<T>(&admin, &choice, &kinds).await {
            // The form stays, for the operator to correct.
            Err(mistake) if is_mistake(&mistake) => {
                let mut page = menu_page(T::PAGE, Vec::new(), String::new());
                page.sheet.problem = Some(Cell::new(text::explain(&mistake)));
                Page { status: StatusCode::BAD_REQUEST, ..page }
            }
            page => page?,
        };
        Ok(Page { tabs: tabs::<T>(&choice), form: Some(form::<T>(&choice, &kinds)), ..page })
    };
    visit.answer(build).await
}
