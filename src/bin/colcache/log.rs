//! Looking into an offset log, without changing it.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use colcache::{LogEntry, OffsetLog};
use serde::Serialize;

pub fn check(dir: &Path) -> Result<()> {
    let log = OffsetLog::open_read_only(dir)?;
    let (repairs, entries) = (log.repairs(), log.seq().map_or(0, |last| last + 1));
    ensure!(
        repairs.is_consistent(),
        "{}: {entries} whole entries, and what opening it for writing would repair: {repairs}",
        dir.display()
    );
    Ok(writeln!(io::stdout(), "ok: {entries} entries; {repairs}")?)
}

/// A nulled entry has neither a length nor bytes.
#[derive(Serialize)]
struct Entry {
    seq: u64,
    state: &'static str,
    length: Option<usize>,
    hex: Option<String>,
}

impl Entry {
    fn new(LogEntry { seq, payload }: LogEntry, most_bytes: usize) -> Self {
        let state = if payload.is_some() { "present" } else { "nulled" };
        let hex = payload.as_ref().map(|bytes| hex::encode(&bytes[..bytes.len().min(most_bytes)]));
        Self { seq, state, length: payload.map(|bytes| bytes.len()), hex }
    }
}

/// Prints as it reads, so that a log of any length takes the memory of one entry.
pub fn dump(dir: &Path, json: bool) -> Result<()> {
    const PREVIEW_BYTES: usize = 32;
    let log = OffsetLog::open_read_only(dir)?;
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        write!(out, r#"{{"seq":{},"entries":["#, log.seq().map_or(-1, u64::cast_signed))?;
        for entry in log.range(..) {
            let entry = Entry::new(entry?, usize::MAX);
            write!(
                out,
                "{}{}",
                if entry.seq == 0 { "" } else { "," },
                serde_json::to_string(&entry)?
            )?;
        }
        writeln!(out, "]}}")?;
    } else {
        for entry in log.range(..) {
            match Entry::new(entry?, PREVIEW_BYTES) {
                Entry { seq, length: Some(length), hex: Some(hex), .. } => {
                    writeln!(
                        out,
                        "{seq:>8} {length:>10}  {hex}{}",
                        if length > PREVIEW_BYTES { "..." } else { "" }
                    )?;
                }
                Entry { seq, state, .. } => writeln!(out, "{seq:>8} {state:>10}")?,
            }
        }
    }
    Ok(out.flush()?)
}
