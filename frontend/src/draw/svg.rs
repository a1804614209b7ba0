//! A picture laid out in rows, as SVG.
//!
//! Clusters are laid out from the inside out, each as one large node of the function around it. A node stands in the
//! last row that is above all its readers, and as near as there is room to being over them. A value that is read
//! further down keeps a lane of its own in the rows between, so no edge crosses a node.

use std::fmt::Write;

use super::{Node, Picture, whole};
use crate::Module;

const CHARACTER: i64 = 7;
const LINE: i64 = 14;
const MARGIN: i64 = 8;
const ROW_GAP: i64 = 30;
/// Past this many lanes in one function, edges go straight to their readers.
const MOST_LANES: usize = 200_000;

/// A finished part of the drawing, with its corner at the origin.
#[derive(Default)]
struct Figure {
    width: i64,
    height: i64,
    markup: String,
}

/// The module as an SVG image.
pub fn draw_svg(module: &Module) -> String {
    let Figure { width, height, markup } = function(&whole(module));
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" font-family=\"monospace\" \
         font-size=\"11\" text-anchor=\"middle\">\n<defs><marker id=\"arrow\" markerWidth=\"7\" markerHeight=\"6\" refX=\"7\" \
         refY=\"3\" orient=\"auto\"><path d=\"M0 0L7 3L0 6z\" fill=\"#555\"/></marker></defs>\n{markup}</svg>\n"
    )
}

/// A box with lines of text, and under them some contents.
fn framed(lines: &[String], colour: &str, contents: &Figure) -> Figure {
    let widest = lines.iter().map(|line| line.chars().count() as i64 * CHARACTER).max().unwrap_or(0);
    let (width, top) = (widest.max(contents.width) + 2 * MARGIN, lines.len() as i64 * LINE + MARGIN);
    let height = top + contents.height + if contents.height > 0 { MARGIN } else { 0 };
    let mut markup =
        format!("<rect width=\"{width}\" height=\"{height}\" rx=\"5\" fill=\"{colour}\" stroke=\"#777\"/>\n");
    for (row, line) in (1..).zip(lines) {
        let text = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let _ = writeln!(markup, "<text x=\"{}\" y=\"{}\">{text}</text>", width / 2, row * LINE);
    }
    place(&mut markup, contents, (width - contents.width) / 2, top);
    Figure { width, height, markup }
}

fn place(markup: &mut String, figure: &Figure, x: i64, y: i64) {
    if !figure.markup.is_empty() {
        let _ = writeln!(markup, "<g transform=\"translate({x} {y})\">\n{}</g>", figure.markup);
    }
}

fn node(node: &Node) -> Figure {
    let mut beside = Figure::default();
    for inner in node.inner.iter().map(function) {
        let left = beside.width + if beside.width > 0 { MARGIN } else { 0 };
        place(&mut beside.markup, &inner, left, 0);
        (beside.width, beside.height) = (left + inner.width, beside.height.max(inner.height));
    }
    framed(&node.lines, node.colour, &beside)
}

/// A node, or one row of a lane.
#[derive(Default)]
struct Item {
    figure: Figure,
    /// Counted from the bottom.
    row: usize,
    /// The items that it has edges to.
    readers: Vec<usize>,
    centre: i64,
}

fn items(picture: &Picture) -> Vec<Item> {
    let mut items: Vec<_> = picture.nodes.iter().map(|each| Item { figure: node(each), ..Item::default() }).collect();
    for (reader, node) in picture.nodes.iter().enumerate().rev() {
        for &input in &node.inputs {
            items[input].row = items[input].row.max(items[reader].row + 1);
            items[input].readers.push(reader);
        }
    }
    for source in 0..picture.nodes.len() {
        let mut readers = std::mem::take(&mut items[source].readers);
        readers.sort_by_key(|&reader| std::cmp::Reverse(items[reader].row));
        let mut end = source;
        for reader in readers {
            while items[end].row > items[reader].row + 1 && items.len() < picture.nodes.len() + MOST_LANES {
                let next = items.len();
                items.push(Item { row: items[end].row - 1, ..Item::default() });
                items[std::mem::replace(&mut end, next)].readers.push(next);
            }
            items[end].readers.push(reader);
        }
    }
    items
}

/// Puts a row's items as near to their wanted centres as they can be without overlapping: neighbours that would
/// overlap move as one block, to the mean of what they want.
fn spread(items: &mut [Item], row: &mut [usize]) {
    row.sort_by_key(|&item| items[item].centre);
    let (mut offsets, mut edge) = (Vec::new(), 0);
    let mut blocks: Vec<(i64, i64)> = Vec::new();
    for &item in row.iter() {
        offsets.push(edge + items[item].figure.width / 2);
        let (mut sum, mut count) = (items[item].centre - edge - items[item].figure.width / 2, 1);
        edge += items[item].figure.width + 2 * MARGIN;
        while let Some((other_sum, other_count)) =
            blocks.pop_if(|&mut (other_sum, other_count)| other_sum / other_count > sum / count)
        {
            (sum, count) = (sum + other_sum, count + other_count);
        }
        blocks.push((sum, count));
    }
    let shifts = blocks.iter().flat_map(|&(sum, count)| std::iter::repeat_n(sum / count, count as usize));
    row.iter().zip(offsets).zip(shifts).for_each(|((&item, offset), shift)| items[item].centre = offset + shift);
}

fn function(picture: &Picture) -> Figure {
    let mut items = items(picture);
    let mut rows = vec![Vec::new(); items.iter().map(|item| item.row + 1).max().unwrap_or(0)];
    items.iter().enumerate().for_each(|(index, item)| rows[item.row].push(index));
    // The distance of each row's top and bottom from the bottom of the drawing.
    let mut bands: Vec<(i64, i64)> = Vec::new();
    for row in &mut rows {
        for &item in row.iter() {
            let readers = &items[item].readers;
            items[item].centre =
                readers.iter().map(|&reader| items[reader].centre).sum::<i64>() / readers.len().max(1) as i64;
        }
        spread(&mut items, row);
        let bottom = bands.last().map_or(0, |&(top, _)| top + ROW_GAP);
        bands.push((bottom + row.iter().map(|&item| items[item].figure.height).max().unwrap_or(0), bottom));
    }
    let left = items.iter().map(|item| item.centre - item.figure.width / 2).min().unwrap_or(0);
    let width = items.iter().map(|item| item.centre + item.figure.width / 2 - left).max().unwrap_or(0);
    let mut contents = Figure { width, height: bands.last().map_or(0, |&(top, _)| top), markup: String::new() };
    for item in &items {
        let (x, top, bottom) =
            (item.centre - left, contents.height - bands[item.row].0, contents.height - bands[item.row].1);
        place(&mut contents.markup, &item.figure, x - item.figure.width / 2, top);
        for reader in item.readers.iter().map(|&reader| &items[reader]) {
            let (reach, end_y) = (reader.figure.width / 3, contents.height - bands[reader.row].0);
            let end_x = x.clamp(reader.centre - left - reach, reader.centre - left + reach);
            let (start, middle) = (top + item.figure.height, (bottom + end_y) / 2);
            let arrow = if reader.figure.width > 0 { " marker-end=\"url(#arrow)\"" } else { "" };
            let path = format!("M{x} {start}V{bottom}C{x} {middle} {end_x} {middle} {end_x} {end_y}");
            let _ = writeln!(contents.markup, "<path d=\"{path}\" fill=\"none\" stroke=\"#555\"{arrow}/>");
        }
    }
    framed(std::slice::from_ref(&picture.title), "#fafafa", &contents)
}
