//! Turns an answer into the pieces of a reply, in any of its formats.

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::text;
use crate::api::json;
use crate::sql::{Answer, Result, SqlError};

/// A result that fails before it is this long still gets the status of its error.
const PIECE_BYTES: usize = 256 << 10;
const ROW_GROUP_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Csv,
    Arrow,
    Parquet,
}

#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// Only in the first.
    pub warnings: Vec<String>,
    pub is_last: bool,
}

enum Encoder {
    Json { out: Vec<u8>, has_rows: bool, closing: String },
    Csv(Vec<u8>),
    Arrow(Box<StreamWriter<Vec<u8>>>),
    Parquet(Box<ArrowWriter<Vec<u8>>>),
}

impl Format {
    pub fn named(name: &str) -> std::result::Result<Format, String> {
        match name.to_ascii_lowercase().as_str() {
            "" | "json" => Ok(Format::Json),
            "csv" => Ok(Format::Csv),
            "arrow" => Ok(Format::Arrow),
            "parquet" => Ok(Format::Parquet),
            _ => Err(format!("{name:?} is none of json, csv, arrow and parquet")),
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Format::Json => "application/json",
            Format::Csv => "text/csv; charset=utf-8",
            Format::Arrow => "application/vnd.apache.arrow.stream",
            Format::Parquet => "application/vnd.apache.parquet",
        }
    }

    pub fn encode(self, answer: Answer) -> Result<BoxStream<'static, Result<Piece>>> {
        let encoder = Encoder::new(self, &answer)?;
        let next = async |state: Option<(Encoder, Answer)>| {
            let Some((mut encoder, mut answer)) = state else { return Ok(None) };
            let mut is_last = false;
            while !is_last && encoder.out().len() < PIECE_BYTES {
                let batch = answer.batches.try_next().await?;
                is_last = batch.is_none();
                encoder.write(batch.as_ref())?;
            }
            let (bytes, warnings) = (std::mem::take(encoder.out()), std::mem::take(&mut answer.warnings));
            Ok(Some((Piece { bytes, warnings, is_last }, (!is_last).then_some((encoder, answer)))))
        };
        Ok(stream::try_unfold(Some((encoder, answer)), next).boxed())
    }
}

fn unwritable(cause: parquet::errors::ParquetError) -> SqlError {
    SqlError::Execution(format!(
        "cannot write the result as Parquet: {cause}; cast the column to another type"
    ))
}

impl Encoder {
    fn new(format: Format, Answer { schema, warnings, .. }: &Answer) -> Result<Encoder> {
        Ok(match format {
            Format::Json => {
                let out =
                    format!(r#"{{"status":"success","data":{{"columns":{},"rows":["#, text::columns(schema));
                let notes =
                    (!warnings.is_empty()).then(|| format!(r#","warnings":{}"#, serde_json::json!(warnings)));
                Encoder::Json {
                    out: out.into(),
                    has_rows: false,
                    closing: format!("]}}{}}}", notes.unwrap_or_default()),
                }
            }
            Format::Csv => {
                let mut out = vec![];
                json::separated(&mut out, schema.fields(), |out, field| text::csv_text(out, field.name()));
                out.push(b'\n');
                Encoder::Csv(out)
            }
            Format::Arrow => Encoder::Arrow(Box::new(StreamWriter::try_new(vec![], schema)?)),
            Format::Parquet => {
                let properties =
                    WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
                let writer = ArrowWriter::try_new(vec![], schema.clone(), Some(properties.build()));
                Encoder::Parquet(Box::new(writer.map_err(unwritable)?))
            }
        })
    }

    /// What was written and not yet taken.
    fn out(&mut self) -> &mut Vec<u8> {
        match self {
            Encoder::Json { out, .. } | Encoder::Csv(out) => out,
            Encoder::Arrow(writer) => writer.get_mut(),
            Encoder::Parquet(writer) => writer.inner_mut(),
        }
    }

    /// No batch ends the result.
    fn write(&mut self, batch: Option<&RecordBatch>) -> Result<()> {
        match (self, batch) {
            (Encoder::Json { out, has_rows, .. }, Some(batch)) => text::json_rows(out, batch, has_rows)?,
            (Encoder::Json { out, closing, .. }, None) => out.extend_from_slice(closing.as_bytes()),
            (Encoder::Csv(out), Some(batch)) => text::csv_rows(out, batch)?,
            (Encoder::Csv(_), None) => {}
            (Encoder::Arrow(writer), Some(batch)) => writer.write(batch)?,
            (Encoder::Arrow(writer), None) => writer.finish()?,
            (Encoder::Parquet(writer), Some(batch)) => {
                writer.write(batch).map_err(unwritable)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush().map_err(unwritable)?;
                }
            }
            (Encoder::Parquet(writer), None) => _ = writer.finish().map_err(unwritable)?,
        }
        Ok(())
    }
}
