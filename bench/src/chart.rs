//! The standard saga's rates as a bar chart.

use crate::figures::Results;
use crate::report::number;
use crate::workloads::PEERS;

pub fn draw(results: &Results) -> String {
    let ours = [
        ("bare redb (the ceiling)", "ceiling"),
        ("redrive", "saga-256"),
        ("redrive, a million runs stored", "saga-million"),
        ("redrive on PostgreSQL", "postgres-256"),
    ];
    let trials = ours
        .map(|(label, trial)| (label, trial.to_owned()))
        .into_iter()
        .chain(PEERS.map(|peer| (peer.name, format!("{}-256", peer.name))));
    let mut bars: Vec<_> =
        trials.filter_map(|(label, trial)| Some((label, results.median(&trial, "per_second")?))).collect();
    bars.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    let highest = bars.first().map_or(1.0, |(_, rate)| *rate);
    let rows = (0..).zip(&bars).map(|(row, (label, rate))| {
        let (top, width) = (44 + row * 28, (rate / highest * 420.0).max(1.0));
        let colour = if label.starts_with("redrive") { "#2563eb" } else { "#9ca3af" };
        format!(
            r#"<text x="210" y="{0}" text-anchor="end">{label}</text><rect x="218" y="{top}" width="{width:.1}" height="20" fill="{colour}"/><text x="{1:.1}" y="{0}">{2}</text>"#,
            top + 15,
            width + 224.0,
            number(*rate),
        )
    });
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {}" font-family="sans-serif" font-size="13" fill="#111827">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-weight="bold">Three-step sagas per second, 256 in flight</text>
{}
</svg>
"##,
        52 + bars.len() * 28,
        rows.collect::<Vec<_>>().join("\n"),
    )
}
