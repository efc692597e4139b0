//! The public API, as `cargo doc` shows it, against the listing that is committed.
//!
//! It is read from the HTML, since only there are items from the inner crates shown as programs see them.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

const CRATES: [&str; 2] = ["redrive", "redrive_testkit"];
/// The compiler adds these, and which of them it shows depends on its version.
const UNPROMISED: [&str; 4] = ["Freeze for", "UnwindSafe for", "UnsafeUnpin for", "StructuralPartialEq for"];

/// What lies between each `start` and the `end` after it.
fn between<'a>(html: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    html.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
}

fn text(html: &str) -> String {
    let html = html.replace("<div class=\"where\">", " ");
    let untagged: String =
        html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect();
    let spaced = untagged.split_whitespace().collect::<Vec<_>>().join(" ");
    let pairs =
        [("&lt;", "<"), ("&gt;", ">"), ("&#39;", "'"), ("&amp;", "&"), (" ⓘ", ""), ("( ", "("), (", )", ")")];
    pairs.iter().fold(spaced, |text, (from, to)| text.replace(from, to))
}

/// An item's declaration, its own methods and constants, and the traits that it implements.
fn signatures(page: &str) -> Vec<String> {
    let page = page.split("id=\"blanket-implementations\"").next().unwrap_or(page);
    let (own, traits) = page.split_once("id=\"trait-implementations\"").unwrap_or((page, ""));
    // Methods that come through `Deref` are the standard library's.
    let own = own.split("id=\"deref-methods").next().unwrap_or(own);
    let declaration = between(own, "<pre class=\"rust item-decl\">", "</pre>").map(|html| {
        // A long declaration is folded behind a caption.
        between(html, "<summary", "</summary>")
            .fold(html.to_owned(), |html, caption| html.replace(caption, ">"))
    });
    let members =
        between(own, "<h4 class=\"code-header\">", "</h4>").map(text).filter(|line| line.starts_with("pub "));
    let impls = between(traits, "<h3 class=\"code-header\">", "</h3>").map(text);
    let promised =
        impls.filter(|line| !UNPROMISED.iter().any(|name| line.contains(name)) && !line.contains(" !"));
    declaration.map(|html| text(&html)).chain(members).chain(promised).collect()
}

fn list(folder: &Path, module: &str, lines: &mut BTreeSet<String>) {
    for entry in folder.read_dir().expect("`cargo doc --workspace --all-features --no-deps` must run first") {
        let path = entry.unwrap().path();
        match path.file_name().unwrap().to_str().unwrap().split('.').collect::<Vec<_>>()[..] {
            [inner] => list(&path, &format!("{module}::{inner}"), lines),
            [_, item, "html"] => {
                let signatures = signatures(&fs::read_to_string(&path).unwrap());
                lines.extend(signatures.iter().map(|signature| format!("{module}::{item}  {signature}")));
            }
            _ => {}
        }
    }
}

#[test]
#[ignore = "needs the output of `cargo doc`"]
fn the_public_api_is_the_one_that_is_listed() {
    let (docs, mut found) = (Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("doc"), BTreeSet::new());
    CRATES.iter().for_each(|name| list(&docs.join(name), name, &mut found));
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api/listing.txt");
    if env::var_os("REDRIVE_BLESS").is_some() {
        fs::write(&path, found.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let listed: BTreeSet<_> = fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect();
    let sign = |line| if listed.contains(line) { '-' } else { '+' };
    let changes: String =
        listed.symmetric_difference(&found).map(|line| format!("{} {line}\n", sign(line))).collect();
    assert!(changes.is_empty(), "the public API has changed; see CONTRIBUTING.md\n{changes}");
}
