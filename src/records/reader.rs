//! Opens a part's Parquet file, and reads its columns.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use bytes::Bytes;
use parquet::basic::Type;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::serialized_reader::SerializedPageReader;

use super::builder::ColumnarRecordsBuilder;
use super::columnar::{ColumnarRecords, KEY_VAL_DATA_MAX_LEN, OFFSET_BYTES, TIMES, check_names};
use super::error::{RecordsError, Result};
use super::pages;
use super::strings::Strings;
use super::writer::MAGIC;
use super::{footer, parallel, thrift};

/// A file may decode to this, plus `MAX_EXPANSION` times its length. Upstream's do not expand at all.
const ANY_FILES_BYTES: usize = 64 << 20;
const MAX_EXPANSION: usize = 1024;

fn most_bytes(file: &[u8]) -> usize {
    ANY_FILES_BYTES + MAX_EXPANSION * file.len()
}

/// A file whose footer and page headers have been checked.
pub(super) struct PartFile {
    bytes: Arc<Bytes>,
    metadata: ParquetMetaData,
}

impl PartFile {
    pub(super) fn open(bytes: Bytes) -> Result<Self> {
        let framed =
            bytes.strip_prefix(MAGIC).and_then(|rest| rest.strip_suffix(MAGIC)?.split_last_chunk());
        let footer = framed.and_then(|(body, &len)| {
            body.get(body.len().checked_sub(u32::from_le_bytes(len) as usize)?..)
        });
        let footer = footer
            .ok_or_else(|| RecordsError::malformed("not a Parquet file, or a truncated one"))?;
        thrift::check_footer(footer)?;
        let metadata =
            ParquetMetaDataReader::decode_metadata(footer).map_err(RecordsError::malformed)?;

        let columns = metadata.file_metadata().schema_descr().columns();
        check_names(columns.iter().map(|column| column.name()))?;
        for (position, column) in columns.iter().enumerate() {
            let wanted = if position < TIMES { Type::BYTE_ARRAY } else { Type::INT64 };
            if column.physical_type() != wanted || column.max_def_level() > 0 {
                return Err(RecordsError::malformed(format!(
                    "the column {} is not a required {wanted}",
                    column.name()
                )));
            }
        }
        let (mut unclaimed, mut unpacked) = (bytes.len(), 0usize);
        for group in metadata.row_groups() {
            let rows = usize::try_from(group.num_rows()).unwrap_or(usize::MAX);
            crate::Error::check_limit(
                "the number of records in a row group",
                rows,
                KEY_VAL_DATA_MAX_LEN / OFFSET_BYTES,
            )?;
            for column in group.columns() {
                let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
                let place =
                    usize::try_from(start).ok().zip(usize::try_from(column.compressed_size()).ok());
                let chunk = place
                    .and_then(|(start, len)| bytes.get(start..)?.get(..len))
                    .filter(|chunk| chunk.len() <= unclaimed);
                let chunk = chunk.ok_or_else(|| {
                    RecordsError::malformed("a column chunk lies outside the file, or on another")
                })?;
                unclaimed -= chunk.len();
                unpacked = unpacked.saturating_add(column.uncompressed_size() as usize);
                crate::Error::check_limit(pages::DECODED_SIZE, unpacked, most_bytes(&bytes))?;
                thrift::check_pages(chunk, column.uncompressed_size(), group.num_rows())?;
            }
        }
        Ok(Self { bytes: Arc::new(bytes), metadata })
    }

    pub(super) fn inline(&self) -> Result<&str> {
        let mut entries = self.metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let value =
            entries.find(|entry| entry.key == footer::KEY).and_then(|entry| entry.value.as_deref());
        value.ok_or_else(|| RecordsError::malformed(format!("the footer has no {}", footer::KEY)))
    }

    pub(super) fn groups(&self) -> Result<Vec<ColumnarRecords>> {
        let mut decoded = 0;
        let check =
            |bytes| crate::Error::check_limit(pages::DECODED_SIZE, bytes, most_bytes(&self.bytes));
        let groups = self.metadata.row_groups().iter().enumerate().map(|(number, group)| {
            let rows = group.num_rows() as usize;
            check(decoded + rows * ColumnarRecordsBuilder::columnar_record_size(0, 0))?;
            let records = self.group(number, rows)?;
            decoded += records.goodbytes();
            Ok(check(decoded).map(|()| records)?)
        });
        groups.collect()
    }

    fn group(&self, group: usize, rows: usize) -> Result<ColumnarRecords> {
        let columns = parallel::map(parallel::threads_for(rows), 0..4, |column| {
            self.column(group, column, 0..rows)
        });
        let columns = columns.into_iter().collect::<Result<Vec<_>>>()?;
        ColumnarRecords::from_columns(|column| Ok(columns[column].clone()))
    }

    pub(super) fn column(
        &self,
        group: usize,
        column: usize,
        rows: Range<usize>,
    ) -> Result<ArrayRef> {
        let group = self
            .metadata
            .row_groups()
            .get(group)
            .ok_or_else(|| RecordsError::malformed("a row group is missing"))?;
        let (chunk, all_rows) = (group.column(column), group.num_rows() as usize);
        let pages = SerializedPageReader::new(self.bytes.clone(), chunk, all_rows, None)
            .map_err(RecordsError::malformed)?;
        let pages = pages.map(|page| page.map_err(crate::Error::corrupt));
        // Room is taken ahead only for what the file really has. In upstream's layout that is all.
        let stored = chunk.compressed_size() as usize;
        let trusted_rows = rows.len().min(stored / OFFSET_BYTES);
        let decoded = if column < TIMES {
            let text =
                if rows.len() == all_rows { stored - trusted_rows * OFFSET_BYTES } else { 0 };
            pages::decode(
                pages,
                rows,
                Strings::with_capacity(trusted_rows, text),
                most_bytes(&self.bytes),
            )
        } else {
            pages::decode(pages, rows, Vec::with_capacity(trusted_rows), most_bytes(&self.bytes))
        };
        decoded.map_err(|error| match error {
            crate::Error::Corrupt(cause) => RecordsError::Malformed(cause),
            error => error.into(),
        })
    }
}
