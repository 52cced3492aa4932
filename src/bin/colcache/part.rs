//! Describes a trace batch part whose times are `u64`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use colcache::bytes::Bytes;
use colcache::records::{BlobTraceBatchPart, ColumnarRecords};
use serde::Serialize;

#[derive(Serialize)]
struct Summary<'a> {
    lower: &'a [u64],
    upper: &'a [u64],
    since: &'a [u64],
    index: u64,
    records: usize,
    row_groups: usize,
    goodbytes: usize,
    valid: bool,
    /// The invariant that fails.
    error: Option<String>,
}

pub fn describe(path: &Path, json: bool) -> Result<()> {
    let decode = || anyhow::Ok(BlobTraceBatchPart::<u64>::decode(Bytes::from(fs::read(path)?))?);
    let part = decode().with_context(|| path.display().to_string())?;
    let error = part.validate().err().map(|error| error.to_string());
    let summary = Summary {
        lower: part.desc.lower().elements(),
        upper: part.desc.upper().elements(),
        since: part.desc.since().elements(),
        index: part.index,
        records: part.updates.iter().map(ColumnarRecords::len).sum(),
        row_groups: part.updates.len(),
        goodbytes: part.updates.iter().map(ColumnarRecords::goodbytes).sum(),
        valid: error.is_none(),
        error,
    };
    if json {
        return Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&summary)?)?);
    }
    let Summary { lower, upper, since, index, records, row_groups, goodbytes, error, .. } = summary;
    let verdict = error.unwrap_or("valid".into());
    Ok(writeln!(
        io::stdout(),
        "part {index}: lower {lower:?}, upper {upper:?}, since {since:?}\n\
         {records} records of {goodbytes} bytes in {row_groups} row groups\n{verdict}"
    )?)
}
