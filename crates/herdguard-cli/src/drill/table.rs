//! A table of figures.

use std::io::{self, Write};

/// The first column is set to the left, and the others to the right.
pub fn columns(out: &mut dyn Write, head: &[&str], mut rows: Vec<Vec<String>>) -> io::Result<()> {
    rows.insert(0, head.iter().map(|&heading| heading.to_owned()).collect());
    let width = |column| rows.iter().filter_map(|row| row.get(column).map(String::len)).max();
    for row in &rows {
        for (column, cell) in row.iter().enumerate() {
            match (column, width(column).unwrap_or_default()) {
                (0, width) => write!(out, "{cell:width$}")?,
                (_, width) => write!(out, "  {cell:>width$}")?,
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
