//! Draws each peer's speed on the core workloads, as a multiple of Go's.
//!
//! The picture has no background, and its colours read on both light and dark ones.

use std::fmt::Write;

use harness::catalog::{Group, Peer};

use crate::{Measurement, Result};

const SERIES: [(Peer, &str, &str); 3] =
    [(Peer::Runtime, "gmp-runtime", "#e8590c"), (Peer::Tokio, "tokio", "#3b82d6"), (Peer::May, "may", "#8b949e")];
const TEXT_COLOUR: &str = "#768390";
const WIDTH: f64 = 840.0;
const NAMES_WIDTH: f64 = 80.0;
/// Space for the label after the longest bar.
const LABEL_WIDTH: f64 = 56.0;
const TOP: f64 = 88.0;
const BAR_HEIGHT: f64 = 12.0;
const ROW_HEIGHT: f64 = 48.0;

fn compute_speed(line: &Measurement, peer: Peer) -> Option<f64> {
    Some(line.medians.get(&Peer::Go)? / line.medians.get(&peer)?)
}

/// An SVG with one panel for each P count. `None` if no core workload ran beside Go.
pub fn draw(lines: &[Measurement]) -> Result<Option<String>> {
    let lines: Vec<&Measurement> =
        lines.iter().filter(|line| line.group == Group::Core && line.ratio(Peer::Go).is_some()).collect();
    let panels: Vec<&[&Measurement]> = lines.chunk_by(|a, b| a.procs == b.procs).collect();
    let Some(first_panel) = panels.first() else { return Ok(None) };
    let speeds = lines.iter().flat_map(|line| SERIES.map(|(peer, ..)| compute_speed(line, peer))).flatten();
    let panel_width = (WIDTH - NAMES_WIDTH) / panels.len() as f64;
    let scale = (panel_width - LABEL_WIDTH) / speeds.fold(1.0, f64::max);
    let height = TOP + ROW_HEIGHT * first_panel.len() as f64 + 16.0;

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="14" fill="{TEXT_COLOUR}">"#
    )?;
    writeln!(
        svg,
        r#"<text y="20" font-size="17" font-weight="bold">Speed as a multiple of Go's (longer is faster)</text>"#
    )?;
    for (i, (_, label, colour)) in SERIES.iter().enumerate() {
        let x = i * 130;
        writeln!(svg, r#"<rect x="{x}" y="35" width="12" height="12" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="46">{label}</text>"#, x + 18)?;
    }
    for (row, line) in first_panel.iter().enumerate() {
        writeln!(svg, r#"<text y="{}">{}</text>"#, TOP + ROW_HEIGHT * row as f64 + 23.0, line.name)?;
    }
    for (i, panel) in panels.iter().enumerate() {
        writeln!(svg, r#"<g transform="translate({:.1} {TOP})">"#, NAMES_WIDTH + panel_width * i as f64)?;
        draw_panel(&mut svg, panel, scale)?;
        writeln!(svg, "</g>")?;
    }
    writeln!(svg, "</svg>")?;
    Ok(Some(svg))
}

/// `scale` is the length of Go's speed.
fn draw_panel(svg: &mut String, lines: &[&Measurement], scale: f64) -> Result<()> {
    let (procs, bottom) = (lines[0].procs, ROW_HEIGHT * lines.len() as f64 - 6.0);
    writeln!(svg, r#"<text y="-12" font-weight="bold">{procs} P{}</text>"#, if procs == 1 { "" } else { "s" })?;
    writeln!(svg, r#"<path d="M{scale:.1} -6V{bottom}" stroke="{TEXT_COLOUR}" stroke-dasharray="3 3"/>"#)?;
    writeln!(svg, r#"<text x="{scale:.1}" y="{}" text-anchor="middle">Go</text>"#, bottom + 16.0)?;
    for (row, line) in lines.iter().enumerate() {
        for (i, (peer, _, colour)) in SERIES.into_iter().enumerate() {
            let Some(speed) = compute_speed(line, peer) else { continue };
            let (y, length) = (ROW_HEIGHT * row as f64 + BAR_HEIGHT * i as f64, speed * scale);
            let weight = if peer == Peer::Runtime { "bold" } else { "normal" };
            writeln!(svg, r#"<rect y="{y}" width="{length:.1}" height="{}" fill="{colour}"/>"#, BAR_HEIGHT - 1.0)?;
            let decimals = if speed < 0.1 { 2 } else { 1 };
            // A label never overlaps Go's line.
            let x = length.max(scale) + 5.0;
            writeln!(
                svg,
                r#"<text x="{x:.1}" y="{}" font-size="11" font-weight="{weight}">{speed:.decimals$}×</text>"#,
                y + 10.0
            )?;
        }
    }
    Ok(())
}
