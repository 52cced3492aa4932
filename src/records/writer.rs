//! Writes a part's Parquet file: four flat columns, a row group for each element, and a footer entry.
//!
//! Pages go straight to the output. The Parquet crate's column writers would gather each column
//! first, and that copy takes longer than the encoding.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use arrow_array::BinaryArray;
use bytes::{Bytes, BytesMut};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema};
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter,
    RowGroupMetaData,
};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescPtr};

use super::columnar::{ColumnarRecords, OFFSET_BYTES, SCHEMA};
use super::footer;

pub(super) const MAGIC: &[u8] = b"PAR1";
/// Small pages keep the scratch space in the CPU's cache, but reloading a chunk walks the headers
/// of all pages before it. So they grow with the row group. A longer value has its own page.
const PAGE_BYTES: RangeInclusive<usize> = 32 << 10..=2 << 20;
const PAGES_PER_GROUP: usize = 128;

static PARQUET_SCHEMA: LazyLock<SchemaDescPtr> = LazyLock::new(|| {
    let schema = ArrowSchemaConverter::new().schema_root("root").convert(&SCHEMA);
    Arc::new(schema.expect("Parquet has binary and integer columns"))
});
static ARROW_SCHEMA: LazyLock<KeyValue> =
    LazyLock::new(|| KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&SCHEMA)));

pub(super) fn write(
    updates: &[ColumnarRecords],
    inline: String,
    out: impl Write + Send,
) -> io::Result<()> {
    let mut file = File { out: TrackedWrite::new(out), page: BytesMut::new() };
    file.out.write_all(MAGIC)?;
    let groups = updates.iter().map(|records| file.group(records)).collect::<Result<Vec<_>>>()?;
    let metadata = FileMetaData::new(
        2,
        groups.iter().map(RowGroupMetaData::num_rows).sum(),
        Some(concat!("colcache version ", env!("CARGO_PKG_VERSION")).into()),
        Some(vec![KeyValue::new(footer::KEY.into(), inline), ARROW_SCHEMA.clone()]),
        PARQUET_SCHEMA.clone(),
        None,
    );
    // That writer flushes only when it is dropped, which would hide a full output.
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(metadata, groups)).finish()?;
    file.out.write_all(&footer)?;
    file.out.flush()
}

struct File<W: Write> {
    out: TrackedWrite<W>,
    page: BytesMut,
}

impl<W: Write + Send> File<W> {
    fn group(&mut self, records: &ColumnarRecords) -> Result<RowGroupMetaData> {
        let start = self.position();
        let [keys, vals, times, diffs] = [0, 1, 2, 3].map(|column| PARQUET_SCHEMA.column(column));
        let rows = records.len();
        let most =
            (records.goodbytes() / PAGES_PER_GROUP).clamp(*PAGE_BYTES.start(), *PAGE_BYTES.end());
        let columns = vec![
            self.column(keys, rows, |page, from| strings(page, most, &records.keys, from))?,
            self.column(vals, rows, |page, from| strings(page, most, &records.vals, from))?,
            self.column(times, rows, |page, from| integers(page, most, &records.times[from..]))?,
            self.column(diffs, rows, |page, from| integers(page, most, &records.diffs[from..]))?,
        ];
        RowGroupMetaData::builder(PARQUET_SCHEMA.clone())
            .set_num_rows(rows as i64)
            .set_file_offset(start)
            .set_total_byte_size(self.position() - start)
            .set_column_metadata(columns)
            .build()
    }

    /// `fill` encodes a page that begins at some row, and returns how many rows it took.
    fn column(
        &mut self,
        column: ColumnDescPtr,
        rows: usize,
        fill: impl Fn(&mut BytesMut, usize) -> usize,
    ) -> Result<ColumnChunkMetaData> {
        let (start, mut done) = (self.position(), 0);
        while done < rows {
            let taken = fill(&mut self.page, done);
            let page = plain_page(self.page.split().freeze(), taken as u32);
            SerializedPageWriter::new(&mut self.out).write_page(page)?;
            done += taken;
        }
        ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN])
            .set_num_values(rows as i64)
            .set_data_page_offset(start)
            .set_total_compressed_size(self.position() - start)
            .set_total_uncompressed_size(self.position() - start)
            .build()
    }

    fn position(&self) -> i64 {
        self.out.bytes_written() as i64
    }
}

fn plain_page(buf: Bytes, rows: u32) -> CompressedPage {
    let len = buf.len();
    let page = Page::DataPageV2 {
        buf,
        num_values: rows,
        encoding: Encoding::PLAIN,
        num_nulls: 0,
        num_rows: rows,
        def_levels_byte_len: 0,
        rep_levels_byte_len: 0,
        is_compressed: false,
        statistics: None,
    };
    CompressedPage::new(page, len)
}

fn integers(page: &mut BytesMut, most: usize, rest: &[i64]) -> usize {
    let taken = &rest[..rest.len().min(most / size_of::<i64>())];
    page.extend_from_slice(bytemuck::cast_slice(taken));
    taken.len()
}

fn strings(page: &mut BytesMut, most: usize, column: &BinaryArray, from: usize) -> usize {
    let (offsets, text) = (&column.value_offsets()[from..], column.value_data());
    // Half of a page for the lengths at most, and half for the text.
    let ends = &offsets[1..offsets.len().min(most / 2 / OFFSET_BYTES + 1)];
    let rows = ends.partition_point(|&end| (end - offsets[0]) as usize <= most / 2).max(1);
    page.resize(rows * OFFSET_BYTES + (offsets[rows] - offsets[0]) as usize, 0);
    let mut rest = &mut page[..];
    for bounds in offsets[..=rows].windows(2) {
        let value = &text[bounds[0] as usize..bounds[1] as usize];
        let (slot, after) = rest.split_at_mut(OFFSET_BYTES + value.len());
        slot[..OFFSET_BYTES].copy_from_slice(&(value.len() as u32).to_le_bytes());
        slot[OFFSET_BYTES..].copy_from_slice(value);
        rest = after;
    }
    rows
}
