//! Writes the clock and sample files. Their pages are encoded here, so that a page ends where a
//! series does, and the series table can point at it.

use std::sync::Arc;

use bytes::Bytes;
use luciola_model::{crc32c, varint};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};

use super::chunk::{PageRef, Slot};
use super::{FORMAT_KEY, delta, frames, planes};
use crate::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Byte stream split, of values this many bytes wide.
    Planes(usize),
    Delta,
    Bytes,
}

/// One column of the open row group. Rows that belong to other columns are null in it.
pub struct Column {
    codec: Codec,
    compression: frames::Compression,
    nullable: bool,
    /// A page closes once it holds this many values, or bytes for `Codec::Bytes`.
    page_size: usize,
    numbers: Vec<u64>,
    bytes: Vec<u8>,
    page_values: u32,
    page_rows: u64,
    levels: Vec<u8>,
    /// Rows of the file that are accounted for, open page included.
    rows: u64,
    chunk: TrackedWrite<Vec<u8>>,
    chunk_unpacked_size: usize,
    /// Every page with values. From `placed` on, offsets still count from the start of `chunk`.
    pages: Vec<PageRef>,
    placed: usize,
}

impl Column {
    pub fn new(codec: Codec, compression: frames::Compression, nullable: bool, page_size: usize) -> Column {
        Column {
            codec,
            compression,
            nullable,
            page_size,
            numbers: vec![],
            bytes: vec![],
            page_values: 0,
            page_rows: 0,
            levels: vec![],
            rows: 0,
            chunk: TrackedWrite::new(vec![]),
            chunk_unpacked_size: 0,
            pages: vec![],
            placed: 0,
        }
    }

    pub fn page(&self, number: u32) -> PageRef {
        self.pages[number as usize]
    }

    /// The last number in the open page.
    pub fn last_number(&self) -> Option<u64> {
        self.numbers.last().copied()
    }

    pub fn push_numbers(
        &mut self,
        row: u64,
        numbers: impl ExactSizeIterator<Item = u64>,
    ) -> ParquetResult<Slot> {
        let count = numbers.len();
        self.numbers.extend(numbers);
        self.place(row, count, self.numbers.len())
    }

    pub fn push_bytes(&mut self, row: u64, values: &[Vec<u8>]) -> ParquetResult<Slot> {
        for value in values {
            self.bytes.extend((value.len() as u32).to_le_bytes());
            self.bytes.extend(value);
        }
        self.place(row, values.len(), self.bytes.len())
    }

    fn place(&mut self, row: u64, count: usize, filled: usize) -> ParquetResult<Slot> {
        let slot = Slot { page: self.pages.len() as u32, at: self.page_values };
        self.add_rows(row - self.rows, false);
        self.add_rows(count as u64, true);
        self.page_values += count as u32;
        if filled >= self.page_size {
            self.close_page()?;
        }
        Ok(slot)
    }

    /// One run of Parquet's definition levels.
    fn add_rows(&mut self, count: u64, present: bool) {
        if count > 0 {
            varint::put(&mut self.levels, count << 1);
            self.levels.push(present.into());
            self.page_rows += count;
            self.rows += count;
        }
    }

    fn close_page(&mut self) -> ParquetResult<()> {
        let (mut body, mut unpacked_size) = (vec![], 0);
        if self.nullable {
            let levels = [&(self.levels.len() as u32).to_le_bytes()[..], &self.levels].concat();
            frames::write_pieces([&levels[..]], 0, frames::Compression::Fast, &mut body);
            unpacked_size += levels.len();
        }
        let levels_length = body.len();
        let (encoding, values_size) = self.encode_values(&mut body);
        let (values_length, checksum) = (body.len() - levels_length, crc32c(&body[levels_length..]));
        let page = Page::DataPage {
            buf: body.into(),
            num_values: self.page_rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let page = CompressedPage::new(page, unpacked_size + values_size);
        self.chunk_unpacked_size +=
            SerializedPageWriter::new(&mut self.chunk).write_page(page)?.uncompressed_size;
        if self.page_values > 0 {
            let offset = (self.chunk.bytes_written() - values_length) as u64;
            self.pages.push(PageRef {
                offset,
                length: values_length as u32,
                checksum,
                values: self.page_values,
            });
        }
        (self.page_values, self.page_rows) = (0, 0);
        self.numbers.clear();
        self.bytes.clear();
        self.levels.clear();
        Ok(())
    }

    /// Returns the encoding, and the size of the values before compression.
    fn encode_values(&mut self, body: &mut Vec<u8>) -> (Encoding, usize) {
        match self.codec {
            _ if self.page_values == 0 => (Encoding::PLAIN, 0),
            Codec::Planes(width) => {
                planes::encode(&self.numbers, width, self.compression, body);
                (Encoding::BYTE_STREAM_SPLIT, self.numbers.len() * width)
            }
            Codec::Delta => {
                delta::encode(&self.numbers, &mut self.bytes);
                frames::write_pieces([&self.bytes[..]], self.numbers.len(), self.compression, body);
                (Encoding::DELTA_BINARY_PACKED, self.bytes.len())
            }
            Codec::Bytes => {
                frames::write_repetitive(&self.bytes, body);
                (Encoding::PLAIN, self.bytes.len())
            }
        }
    }
}

/// A Parquet file of such columns. What it has written is taken out with `drain`.
pub struct ColumnFile {
    writer: SerializedFileWriter<Vec<u8>>,
    pub columns: Vec<Column>,
    pub rows: u64,
    written_rows: u64,
}

impl ColumnFile {
    pub fn new(schema: &str, format: Format, columns: Vec<Column>) -> ParquetResult<ColumnFile> {
        let schema = Arc::new(parquet::schema::parser::parse_message_type(schema)?);
        let version = KeyValue::new(FORMAT_KEY.to_owned(), format.to_string());
        let properties = WriterProperties::builder().set_key_value_metadata(Some(vec![version])).build();
        let writer = SerializedFileWriter::new(vec![], schema, Arc::new(properties))?;
        Ok(ColumnFile { writer, columns, rows: 0, written_rows: 0 })
    }

    /// The closed pages of the open row group.
    pub fn buffered_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.chunk.bytes_written()).sum()
    }

    pub fn row_group_is_full(&self) -> bool {
        const MAX_BYTES: usize = 4 << 20;
        const MAX_ROWS: u64 = 8 << 20;
        self.buffered_bytes() >= MAX_BYTES || self.rows - self.written_rows >= MAX_ROWS
    }

    /// Writes the open row group, after which every page has its place in the file.
    pub fn close_row_group(&mut self) -> ParquetResult<()> {
        let rows = self.rows - self.written_rows;
        if rows == 0 {
            return Ok(());
        }
        let descriptors = self.writer.schema_descr().columns().to_vec();
        let mut group = self.writer.next_row_group()?;
        for (column, descriptor) in self.columns.iter_mut().zip(descriptors) {
            column.add_rows(self.rows - column.rows, false);
            if column.page_rows > 0 {
                column.close_page()?;
            }
            let chunk =
                Bytes::from(std::mem::replace(&mut column.chunk, TrackedWrite::new(vec![])).into_inner()?);
            let value_encoding = match column.codec {
                Codec::Planes(_) => Some(Encoding::BYTE_STREAM_SPLIT),
                Codec::Delta => Some(Encoding::DELTA_BINARY_PACKED),
                Codec::Bytes => None,
            };
            let metadata = ColumnChunkMetaData::builder(descriptor)
                .set_compression(Compression::ZSTD(Default::default()))
                .set_encodings([Encoding::PLAIN, Encoding::RLE].into_iter().chain(value_encoding).collect())
                .set_num_values(rows as i64)
                .set_data_page_offset(0)
                .set_total_compressed_size(chunk.len() as i64)
                .set_total_uncompressed_size(std::mem::take(&mut column.chunk_unpacked_size) as i64)
                .build()?;
            let closed = ColumnCloseResult {
                bytes_written: chunk.len() as u64,
                rows_written: rows,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(&chunk, closed)?;
        }
        for (column, written) in self.columns.iter_mut().zip(group.close()?.columns()) {
            let start = written.data_page_offset() as u64;
            column.pages[column.placed..].iter_mut().for_each(|page| page.offset += start);
            column.placed = column.pages.len();
        }
        self.written_rows = self.rows;
        Ok(())
    }

    pub fn finish(&mut self) -> ParquetResult<()> {
        self.close_row_group()?;
        self.writer.finish().map(drop)
    }

    pub fn drain(&mut self) -> Vec<u8> {
        std::mem::take(self.writer.inner_mut())
    }
}
