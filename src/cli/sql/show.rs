//! Results and errors for a terminal.

use anyhow::{Error, Result, anyhow};
use arrow::ipc::reader::StreamReader;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{CellAlignment, Table, presets};

use crate::cli::table::printable;

const MAX_ROWS: usize = 1000;

pub fn table(arrow: impl std::io::Read) -> Result<String> {
    let (batches, options) = (StreamReader::try_new_buffered(arrow, None)?, FormatOptions::new());
    let (schema, mut table, mut is_cut) = (batches.schema(), Table::new(), false);
    table
        .load_preset(presets::UTF8_FULL_CONDENSED)
        .set_header(schema.fields().iter().map(|field| printable(field.name())));
    for batch in batches {
        let (batch, room) = (batch?, MAX_ROWS - table.row_count());
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows().min(room) {
            let lines = |column: &ArrayFormatter| {
                Vec::from_iter(column.value(row).to_string().lines().map(printable))
            };
            table.add_row(columns.iter().map(|column| lines(column).join("\n")));
        }
        is_cut = batch.num_rows() > room;
        if is_cut {
            break;
        }
    }
    let numbers = table.column_iter_mut().zip(schema.fields()).filter(|pair| pair.1.data_type().is_numeric());
    numbers.for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
    Ok(match table.row_count() {
        0 => "no rows".to_owned(),
        _ if is_cut => format!("{table}\nThe first {MAX_ROWS} rows. For all of them, add --format csv."),
        _ => table.to_string(),
    })
}

/// Adds the line that the error names, with a mark under the place.
pub fn with_place(error: Error, statement: &str) -> Error {
    const CONTEXT: usize = 60;
    let message = error.to_string();
    let shown = || {
        let (line, column) = message.strip_prefix("line ")?.split_once(':')?.0.split_once(", column ")?;
        let line = statement.lines().nth(line.parse::<usize>().ok()?.checked_sub(1)?)?.replace('\t', " ");
        let column = column.parse::<usize>().ok()?.checked_sub(1)?;
        let part = String::from_iter(line.chars().skip(column.saturating_sub(CONTEXT)).take(2 * CONTEXT));
        Some(anyhow!("{message}\n  {}\n  {}^", printable(&part), " ".repeat(column.min(CONTEXT))))
    };
    shown().unwrap_or(error)
}
