//! What the examples share.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{ParquetReadOptions, SessionContext};

pub fn parse_size(text: &str) -> Result<usize, String> {
    text.parse::<bytesize::ByteSize>().map(|size| size.as_u64() as usize)
}

/// Each table is `NAME=PATH`.
pub async fn register(session: &SessionContext, tables: &[String]) -> Result<()> {
    for table in tables {
        let (name, path) =
            table.split_once('=').with_context(|| format!("{table} is not NAME=PATH"))?;
        // A file is read whatever its name ends in.
        let file_extension = if std::path::Path::new(path).is_file() { "" } else { ".parquet" };
        let options = ParquetReadOptions { file_extension, ..Default::default() };
        session.register_parquet(name, path, options).await.with_context(|| path.to_owned())?;
    }
    Ok(())
}

pub async fn run(session: &SessionContext, sql: &str) -> Result<(Vec<RecordBatch>, Duration)> {
    let start = Instant::now();
    Ok((session.sql(sql).await?.collect().await?, start.elapsed()))
}

/// Whether two results have the same rows, in any order. Floats may differ in their last digits,
/// since a sum depends on the order in which threads finish.
pub fn same_rows(a: &[RecordBatch], b: &[RecordBatch]) -> Result<bool> {
    let (a, b) = (sorted_rows(a)?, sorted_rows(b)?);
    let close = |(a, b): (&f64, &f64)| {
        a.total_cmp(b).is_eq() || (a - b).abs() <= 1e-9 * a.abs().min(b.abs())
    };
    Ok(a.len() == b.len()
        && a.iter().zip(&b).all(|(a, b)| a.0 == b.0 && a.1.iter().zip(&b.1).all(close)))
}

/// Its values as text, but for its floats.
type Row = (Vec<Option<String>>, Vec<f64>);

fn sorted_rows(batches: &[RecordBatch]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for batch in batches {
        let first = rows.len();
        rows.resize(first + batch.num_rows(), (Vec::new(), Vec::new()));
        for column in batch.columns() {
            let floats: Option<ArrayRef> = column
                .data_type()
                .is_floating()
                .then(|| cast(column, &DataType::Float64))
                .transpose()?;
            let (text, nulls) =
                (ArrayFormatter::try_new(column, &FormatOptions::new())?, column.logical_nulls());
            for (row, (cells, numbers)) in rows[first..].iter_mut().enumerate() {
                let valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                cells.push(valid.then(|| {
                    if floats.is_some() { String::new() } else { text.value(row).to_string() }
                }));
                numbers.extend(
                    floats
                        .iter()
                        .filter(|_| valid)
                        .map(|floats| floats.as_primitive::<Float64Type>().value(row)),
                );
            }
        }
    }
    let by_floats = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).map(|(a, b)| a.total_cmp(b)).find(|order| order.is_ne())
    };
    rows.sort_by(|a, b| {
        a.0.cmp(&b.0).then_with(|| by_floats(&a.1, &b.1).unwrap_or(std::cmp::Ordering::Equal))
    });
    Ok(rows)
}
