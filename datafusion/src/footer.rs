//! A file's footer, with the types that its columns are decoded as.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::parquet::arrow::ParquetRecordBatchStreamBuilder;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader,
};

/// Opens the file's bytes.
pub(crate) type Connect = Arc<dyn Fn() -> Result<Box<dyn AsyncFileReader>> + Send + Sync>;

pub(crate) struct Footer {
    pub(crate) metadata: Arc<ParquetMetaData>,
    schema: SchemaRef,
    connect: Connect,
    /// For a wide table this takes longer to make than a warm scan of the file, which needs none.
    for_readers: OnceLock<ArrowReaderMetadata>,
}

impl Footer {
    pub(crate) fn new(metadata: Arc<ParquetMetaData>, schema: SchemaRef, connect: Connect) -> Self {
        Self { metadata, schema, connect, for_readers: OnceLock::new() }
    }

    pub(crate) fn reader(
        &self,
    ) -> Result<ParquetRecordBatchStreamBuilder<Box<dyn AsyncFileReader>>> {
        let footer = match self.for_readers.get() {
            Some(footer) => footer,
            None => {
                let options = ArrowReaderOptions::new().with_schema(self.schema.clone());
                let footer = ArrowReaderMetadata::try_new(self.metadata.clone(), options)?;
                self.for_readers.get_or_init(|| footer)
            }
        };
        Ok(ParquetRecordBatchStreamBuilder::new_with_metadata((self.connect)()?, footer.clone()))
    }

    /// Tells whether the file has one.
    pub(crate) async fn load_page_index(&mut self) -> Result<bool> {
        if self.metadata.column_index().is_some() && self.metadata.offset_index().is_some() {
            return Ok(true);
        }
        let mut columns = self.metadata.row_groups().iter().flat_map(|group| group.columns());
        if columns.all(|column| column.column_index_offset().is_none()) {
            return Ok(false);
        }
        let mut reader = ParquetMetaDataReader::new_with_metadata((*self.metadata).clone())
            .with_page_index_policy(PageIndexPolicy::Optional);
        reader.load_page_index(&mut (self.connect)()?).await?;
        (self.metadata, self.for_readers) = (reader.finish()?.into(), OnceLock::new());
        Ok(true)
    }
}
