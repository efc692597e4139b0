//! Printing. Everything passes through here, so users' text never reaches a terminal unescaped.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::json;
use crate::text::visible;
use crate::view::{Cell, Chart, Form, Node, Sheet, Table, Tone};

/// One long id must not push every other row's columns off the screen.
const WIDEST_COLUMN: usize = 60;

/// A line on standard error, for the operator and not for a pipe.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", visible(&message.to_string()));
}

/// The result of work that is done whether or not anyone still reads.
pub fn report(message: impl Display) {
    let _ = writeln!(io::stdout(), "{}", visible(&message.to_string()));
}

/// Shows on standard error, if that is a terminal, that work goes on until this is dropped.
pub fn busy(doing: &'static str) -> ProgressBar {
    spinner(doing, "{spinner} {msg} ({elapsed})")
}

/// Like `busy`, with a count.
pub fn progress(doing: &'static str) -> ProgressBar {
    spinner(doing, "{spinner} {msg}: {human_pos} ({elapsed})")
}

fn spinner(doing: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = ProgressBar::new_spinner().with_style(style).with_message(doing);
    bar.enable_steady_tick(Duration::from_millis(150));
    bar.with_finish(ProgressFinish::AndClear)
}

pub struct Terminal {
    out: BufWriter<Stdout>,
    coloured: bool,
}

impl Terminal {
    pub fn new() -> Self {
        let coloured = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { out: BufWriter::new(io::stdout()), coloured }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    pub fn json(&mut self, value: impl Serialize) -> io::Result<()> {
        writeln!(self.out, "{}", json::line(value))
    }

    /// Pads each cell but the last to its width, where `widths` has one.
    pub fn line(&mut self, cells: &[Cell], widths: &[usize]) -> io::Result<()> {
        let mut gap = 0;
        for (column, cell) in cells.iter().enumerate() {
            let (style, text) = (if self.coloured { style(cell.tone) } else { Style::new() }, cell.text());
            if !text.is_empty() {
                write!(self.out, "{:gap$}{style}{text}{style:#}", "")?;
                gap = 0;
            }
            gap += widths.get(column).map_or(0, |width| width.saturating_sub(text.width())) + 2;
        }
        writeln!(self.out)
    }

    fn aligned(&mut self, lines: &[Vec<Cell>]) -> io::Result<()> {
        let width = |column| {
            let widths =
                lines.iter().filter_map(|line| line.get(column)).map(|cell: &Cell| cell.text().width());
            widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or_default()
        };
        let widths: Vec<_> = (0..lines.first().map_or(0, Vec::len)).map(width).collect();
        lines.iter().try_for_each(|line| self.line(line, &widths))
    }

    pub fn table(&mut self, table: Table) -> io::Result<()> {
        let header =
            table.columns.iter().map(|name| Cell::new(name.to_uppercase()).toned(Tone::Quiet)).collect();
        let rows = table.rows.into_iter().map(|row| row.cells);
        self.aligned(&std::iter::once(header).chain(rows).collect::<Vec<_>>())
    }

    fn heading(&mut self, title: &str) -> io::Result<()> {
        writeln!(self.out)?;
        self.line(&[Cell::new(title).toned(Tone::Strong)], &[])
    }

    pub fn sheet(&mut self, sheet: Sheet) -> io::Result<()> {
        let title = [sheet.kind, sheet.title.toned(Tone::Strong), sheet.badge];
        self.line(&title.into_iter().filter(|cell| !cell.text().is_empty()).collect::<Vec<_>>(), &[])?;
        let problem = sheet.problem.map(|problem| ("problem", problem));
        let facts = problem.into_iter().chain(sheet.facts);
        let facts: Vec<_> =
            facts.map(|(name, cell)| vec![Cell::new(name).toned(Tone::Quiet), cell]).collect();
        self.aligned(&facts)?;
        if !sheet.plan.is_empty() {
            self.heading("Plan")?;
            let mut lines = Vec::new();
            draw(&sheet.plan, None, &mut lines);
            self.aligned(&lines)?;
        }
        if !sheet.charts.is_empty() {
            self.heading(&sheet.charts_title)?;
            self.aligned(&Vec::from_iter(sheet.charts.iter().map(sparkline)))?;
        }
        let (urgent, others): (Vec<_>, _) = sheet.tables.into_iter().partition(|table| table.is_urgent);
        for mut table in
            urgent.into_iter().chain(sheet.history).chain(others).filter(|table| !table.rows.is_empty())
        {
            self.heading(&table.title)?;
            // A value can be megabytes long, and `--json` has it.
            let words =
                table.rows.iter_mut().flat_map(|row| &mut row.cells).filter(|cell| cell.form == Form::Words);
            words.for_each(Cell::unfold);
            self.table(table)?;
        }
        for (title, json) in sheet.values {
            self.heading(&title)?;
            writeln!(self.out, "{json}")?;
        }
        Ok(())
    }
}

fn sparkline(chart: &Chart) -> Vec<Cell> {
    const BLOCKS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let blocks =
        String::from_iter(chart.bars.iter().map(|(height, _)| BLOCKS[(height * 8.0).ceil() as usize]));
    vec![
        Cell::new(chart.title).toned(Tone::Quiet),
        Cell::new(blocks).toned(chart.tone),
        Cell::new(&chart.summary),
    ]
}

/// Adds a line for each node. `trunk` is what is drawn to the left of nested nodes.
fn draw(nodes: &[Node], trunk: Option<&str>, lines: &mut Vec<Vec<Cell>>) {
    for (index, node) in nodes.iter().enumerate() {
        let (branch, below) = match trunk {
            None => (String::new(), String::new()),
            Some(trunk) if index + 1 == nodes.len() => (format!("{trunk}└ "), format!("{trunk}  ")),
            Some(trunk) => (format!("{trunk}├ "), format!("{trunk}│ ")),
        };
        let notes: Vec<_> = node.notes.iter().chain(&node.error).map(Cell::whole_text).collect();
        lines.push(vec![
            Cell::new(if node.current { "▶" } else { "" }).toned(node.state.tone),
            Cell::new(format!("{branch}{} {}", node.symbol, node.name.text())).toned(node.state.tone),
            node.role.clone(),
            node.state.clone(),
            Cell::new(notes.join("; ")),
        ]);
        draw(&node.children, Some(&below), lines);
    }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Quiet => Style::new().dimmed(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Busy => AnsiColor::Cyan.on_default(),
        Tone::Warning => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
    }
}
