//! TPC-H's tables and queries, for the benchmark and for the tests.

use std::fs::{self, File};
use std::path::Path;

use anyhow::Result;
use datafusion::arrow::array::{Array, AsArray, RecordBatch, RecordBatchReader};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use tpchgen::generators::*;
use tpchgen::q_and_a::queries;
use tpchgen_arrow::*;

/// The specification's parameters for validation.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

/// Writes a folder for each table, and returns their logical size.
pub fn generate(dir: &Path, scale: f64) -> Result<usize> {
    let tables: [(_, Box<dyn RecordBatchReader>); 8] = [
        ("region", Box::new(RegionArrow::new(RegionGenerator::new(scale, 1, 1)))),
        ("nation", Box::new(NationArrow::new(NationGenerator::new(scale, 1, 1)))),
        ("supplier", Box::new(SupplierArrow::new(SupplierGenerator::new(scale, 1, 1)))),
        ("customer", Box::new(CustomerArrow::new(CustomerGenerator::new(scale, 1, 1)))),
        ("part", Box::new(PartArrow::new(PartGenerator::new(scale, 1, 1)))),
        ("partsupp", Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, 1, 1)))),
        ("orders", Box::new(OrderArrow::new(OrderGenerator::new(scale, 1, 1)))),
        ("lineitem", Box::new(LineItemArrow::new(LineItemGenerator::new(scale, 1, 1)))),
    ];
    let mut bytes = 0;
    for (name, batches) in tables {
        fs::create_dir_all(dir.join(name))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(
            File::create(dir.join(name).join("0.parquet"))?,
            batches.schema(),
            Some(properties),
        )?;
        for batch in batches {
            let batch = batch?;
            bytes += logical_bytes(&batch)?;
            writer.write(&batch)?;
        }
        writer.close()?;
    }
    Ok(bytes)
}

/// Values, offsets and validity, with strings as `Utf8`.
pub fn logical_bytes(batch: &RecordBatch) -> Result<usize> {
    let bytes = |column: &dyn Array| match column.as_string_view_opt() {
        Some(views) => Ok(views.lengths().map(|len| 4 + len as usize).sum()),
        None => column.to_data().get_slice_memory_size(),
    };
    Ok(batch.columns().iter().map(|column| bytes(column)).sum::<Result<_, _>>()?)
}

/// Each folder of `dir` as `NAME=PATH`.
pub fn tables(dir: &Path) -> Result<Vec<String>> {
    fs::read_dir(dir)?
        .map(|entry| {
            entry
                .map(|entry| format!("{}={}", entry.file_name().display(), entry.path().display()))
                .map_err(Into::into)
        })
        .collect()
}

/// The statements of a query, from 1 to 22. Those of 2, 3, 10, 18 and 21 have no limit.
pub fn statements(number: usize) -> Vec<String> {
    let template = queries::query(number as i32).expect("there are 22");
    let mut sql = template.replace(":s", "").replace("day (3)", "day");
    let values: Vec<_> = PARAMETERS[number - 1].split('|').collect();
    for (index, value) in values.into_iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    // In floats, the 0.06 + 0.01 of query 6 is not 0.07.
    let sql = sql.replace("0.06 - 0.01 and 0.06 + 0.01", "0.05 and 0.07");
    sql.split(';').filter(|statement| !statement.trim().is_empty()).map(String::from).collect()
}
