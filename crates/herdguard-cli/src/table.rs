//! Rows of text, set in columns for a terminal.

use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// A table of figures. The first column is set to the left, and the others to the right.
pub fn columns(out: &mut dyn Write, head: &[&str], rows: Vec<Vec<String>>) -> io::Result<()> {
    aligned_columns(out, Align::Right, head, rows)
}

/// `align` is for every column but the first, which is always set to the left.
pub fn aligned_columns(
    out: &mut dyn Write,
    align: Align,
    head: &[&str],
    mut rows: Vec<Vec<String>>,
) -> io::Result<()> {
    rows.insert(0, head.iter().map(|heading| heading.to_uppercase()).collect());
    let mut widths = vec![0; head.len()];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    for row in &rows {
        let mut cells = Vec::new();
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            // A width in a format string panics above 65,535, and a cell may hold a long URL.
            let padding = " ".repeat(width - cell.chars().count());
            if column == 0 || align == Align::Left {
                cells.push(format!("{cell}{padding}"));
            } else {
                cells.push(format!("{padding}{cell}"));
            }
        }
        let line = cells.join("  ");
        writeln!(out, "{}", if align == Align::Left { line.trim_end() } else { &line })?;
    }
    Ok(())
}
