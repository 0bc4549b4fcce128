//! Users' own small tables. Each is one Arrow stream among the workspace's blobs.

mod cells;
pub mod csv;

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use luciola_model::crc32c;
use luciola_storage::{Blobs, StorageError};
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::catalog::Catalog;
use super::error::{Result, SqlError};
use super::plain;

/// For a file as it is sent, and for its table in memory.
pub const MAX_UPLOAD_BYTES: usize = 32 << 20;
const MAX_TABLES: usize = 1000;
const MAX_COLUMNS: usize = 500;
const MAX_CELL_BYTES: usize = 32 << 10;
const MAX_NAME: usize = 64;
/// In a column's metadata: the length of its longest text.
pub const WIDEST_CELL: &str = "luciola.widest_cell";

const PREFIX: &str = "table.";
/// A stored table starts with this, which ends in the format's version, and a CRC32C of the rest.
const MAGIC: &[u8; 4] = b"LTB1";

#[derive(Clone)]
pub struct Uploads(pub Blobs);

fn is_valid(name: &str) -> bool {
    let allowed = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'_';
    (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(allowed) && !name.as_bytes()[0].is_ascii_digit()
}

fn invalid(cause: impl std::fmt::Display) -> SqlError {
    SqlError::at(None, cause)
}

impl Catalog {
    /// Loads or replaces a table from a CSV or Parquet file, and returns it as it was read.
    pub async fn put_table(&self, name: &str, file: Bytes) -> Result<RecordBatch> {
        let name = name.to_ascii_lowercase();
        if !is_valid(&name) {
            let rule = format!("use up to {MAX_NAME} letters, digits and _, and start with a letter");
            return Err(invalid(format!("invalid table name {name:?}: {rule}")));
        }
        if self.is_taken(&name).await? {
            return Err(invalid(format!(
                "{name} is the name of a metric or a built-in table: choose another"
            )));
        }
        let names = self.uploads.names().await?;
        let limit = self.snapshot.settings().max_tables.map_or(MAX_TABLES, usize::from);
        if names.len() >= limit && !names.contains(&name) {
            return Err(invalid(format!("the workspace is at the limit of {limit} tables")));
        }
        let table = if file.starts_with(b"PAR1") { read_parquet(file)? } else { csv::read(&file)? };
        let table = measured(self.engine.extension.adopt(&name, table)?)?;
        let mut writer = StreamWriter::try_new(vec![], table.schema_ref())?;
        writer.write(&table)?;
        let stream = writer.into_inner()?;
        let stored = [&MAGIC[..], &crc32c(&stream).to_le_bytes(), &stream].concat();
        self.uploads.0.put(&format!("{PREFIX}{name}"), stored).await?;
        Ok(table)
    }
}

impl Uploads {
    pub async fn names(&self) -> Result<Vec<String>> {
        Ok(self
            .0
            .list()
            .await?
            .iter()
            .filter_map(|blob| blob.name.strip_prefix(PREFIX).map(String::from))
            .collect())
    }

    /// False where there is no such table.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        let name = name.to_ascii_lowercase();
        let exists = self.names().await?.contains(&name);
        if exists {
            self.0.delete(&format!("{PREFIX}{name}")).await?;
        }
        Ok(exists)
    }

    pub async fn get(&self, name: &str) -> Result<Option<RecordBatch>> {
        let stored = if is_valid(name) { self.0.get(&format!("{PREFIX}{name}")).await? } else { None };
        let Some(stored) = stored else { return Ok(None) };
        let parts = stored.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let stream = parts.filter(|(checksum, stream)| **checksum == crc32c(stream).to_le_bytes());
        let table = stream.and_then(|(_, stream)| StreamReader::try_new(stream, None).ok()?.next()?.ok());
        let cause = "its version is unknown or its checksum is wrong; load it again".to_owned();
        Ok(Some(table.ok_or(StorageError::Damaged { object: format!("the table {name}"), cause })?))
    }

    /// The table, with the memory that is reserved for it.
    pub(super) async fn table(
        &self,
        name: &str,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Option<(Arc<dyn TableProvider>, MemoryReservation)>> {
        let Some(table) = self.get(name).await? else { return Ok(None) };
        let memory = MemoryConsumer::new(name).register(pool);
        memory.try_grow(bytes_of(&table)?)?;
        Ok(Some((Arc::new(MemTable::try_new(table.schema(), vec![vec![table]])?), memory)))
    }
}

fn bytes_of(table: &RecordBatch) -> Result<usize> {
    table.columns().iter().map(|column| Ok(column.to_data().get_slice_memory_size()?)).sum()
}

fn too_large() -> SqlError {
    invalid(format!("the table is over the limit of {MAX_UPLOAD_BYTES} bytes in memory"))
}

fn read_parquet(file: Bytes) -> Result<RecordBatch> {
    const BATCH_ROWS: usize = 64;
    let unreadable =
        |cause: &dyn std::fmt::Display| invalid(format!("cannot read the Parquet file: {cause}"));
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let reader =
        ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).map_err(|e| unreadable(&e))?;
    let chunks = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
    if chunks.map(|chunk| chunk.uncompressed_size() as u64 as u128).sum::<u128>() > MAX_UPLOAD_BYTES as u128 {
        return Err(too_large());
    }
    if let Some(field) = reader.schema().fields().iter().find(|field| field.data_type().is_nested()) {
        return Err(invalid(format!("the column {:?} is nested; give plain columns only", field.name())));
    }
    let (schema, mut batches, mut bytes) = (plain::schema(reader.schema()), vec![], 0);
    for batch in reader.with_batch_size(BATCH_ROWS).build().map_err(|e| unreadable(&e))? {
        let batch = plain::conform(&batch.map_err(|e| unreadable(&e))?, &schema)?;
        bytes += bytes_of(&batch)? + batch.num_rows();
        if bytes > MAX_UPLOAD_BYTES {
            return Err(too_large());
        }
        batches.push(batch);
    }
    without_pandas_index(&concat_batches(&schema, &batches)?)
}

/// pandas sends the row numbers of a frame that was filtered or sorted as a column, which nobody sees in the frame.
pub fn without_pandas_index(batch: &RecordBatch) -> Result<RecordBatch> {
    let is_index = |name: &str| {
        let level = name.strip_prefix("__index_level_").and_then(|rest| rest.strip_suffix("__"));
        level.is_some_and(|level| level.parse::<u32>().is_ok())
    };
    let kept = (0..batch.num_columns()).filter(|&number| !is_index(batch.schema_ref().field(number).name()));
    Ok(batch.project(&Vec::from_iter(kept))?)
}

/// Checks the limits, and notes how wide each column of texts is.
fn measured(table: RecordBatch) -> Result<RecordBatch> {
    if !(1..=MAX_COLUMNS).contains(&table.num_columns()) {
        return Err(invalid(format!("a table must have 1 to {MAX_COLUMNS} columns")));
    }
    if bytes_of(&table)? > MAX_UPLOAD_BYTES {
        return Err(too_large());
    }
    let mut fields: Vec<Field> = vec![];
    for (field, column) in table.schema_ref().fields().iter().zip(table.columns()) {
        let name = field.name();
        let widest = match field.data_type() {
            DataType::Utf8 => column.as_string::<i32>().offsets().lengths().max(),
            DataType::Binary => column.as_binary::<i32>().offsets().lengths().max(),
            DataType::FixedSizeBinary(length) => Some(*length as usize),
            _ => None,
        };
        if widest > Some(MAX_CELL_BYTES) {
            return Err(invalid(format!("a cell of {name:?} is over the limit of {MAX_CELL_BYTES} bytes")));
        }
        if fields.iter().any(|earlier| earlier.name() == name) {
            return Err(invalid(format!("two columns are called {name:?}: rename one")));
        }
        let note = widest.map(|bytes| (WIDEST_CELL.to_owned(), bytes.to_string()));
        fields.push(
            Field::new(name, field.data_type().clone(), true).with_metadata(note.into_iter().collect()),
        );
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), table.columns().to_vec())?)
}
