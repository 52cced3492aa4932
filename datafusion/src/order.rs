//! The order in which a file's row groups are read. Under a top-k, the likeliest come first, so that
//! its bound rules out the rest.

use std::fmt;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{SortOptions, sort_to_indices};
use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::DisplayFormatType;

#[derive(Default)]
pub(crate) struct GroupOrder {
    column: Option<String>,
    descending: bool,
}

impl GroupOrder {
    /// What the stock source was asked for. It tells that only in its description, and a misreading
    /// costs only time, since a scan that promises an order is left as it is.
    pub(crate) fn of(stock: &dyn FileSource, config: &FileScanConfig) -> Self {
        let text = fmt::from_fn(|f| stock.fmt_extra(DisplayFormatType::Default, f)).to_string();
        match text.split_once("sort_order_for_reorder=[") {
            Some((_, order)) if config.output_ordering.is_empty() => {
                let names = stock.table_schema().file_schema().fields().iter().map(|f| f.name());
                let leads = |name: &&String| {
                    order.strip_prefix(*name).is_some_and(|rest| rest.starts_with('@'))
                };
                let descending = order.contains("reverse_row_groups=true");
                Self {
                    column: names.filter(leads).max_by_key(|name| name.len()).cloned(),
                    descending,
                }
            }
            _ => Self::default(),
        }
    }

    pub(crate) fn apply(&self, footer: &ParquetMetaData, schema: &Schema) -> Vec<usize> {
        let options = SortOptions { descending: self.descending, nulls_first: false };
        let bounds = self.bounds(footer, schema);
        match bounds.and_then(|bounds| sort_to_indices(&bounds, Some(options), None).ok()) {
            Some(order) => order.values().iter().map(|&group| group as usize).collect(),
            None if self.descending => (0..footer.num_row_groups()).rev().collect(),
            None => (0..footer.num_row_groups()).collect(),
        }
    }

    /// The value of each row group that would come first.
    fn bounds(&self, footer: &ParquetMetaData, schema: &Schema) -> Option<ArrayRef> {
        let (name, columns) = (self.column.as_ref()?, footer.file_metadata().schema_descr());
        let statistics = StatisticsConverter::try_new(name, schema, columns).ok()?;
        match self.descending {
            true => statistics.row_group_maxes(footer.row_groups()).ok(),
            false => statistics.row_group_mins(footer.row_groups()).ok(),
        }
    }
}
