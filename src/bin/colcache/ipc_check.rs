//! Holds an IPC file's lengths against its size. The Arrow crates allocate on their word, and a
//! failed allocation ends the process with no message of ours.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow};

const CONTINUATION: [u8; 4] = [0xff; 4];

/// The end of `len` bytes at `start`, if they lie in the file.
fn end_of(start: u64, len: i64, size: u64) -> Result<u64> {
    let end =
        u64::try_from(len).ok().and_then(|len| start.checked_add(len)).filter(|&end| end <= size);
    end.with_context(|| format!("{len} bytes at byte {start} do not fit in {size}"))
}

fn read(file: &File, start: u64, len: i64, size: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (end_of(start, len, size)? - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

pub fn file(file: &File, size: u64) -> Result<()> {
    let trailer_at = size.saturating_sub(10);
    let footer_len =
        arrow_ipc::reader::read_footer_length(read(file, trailer_at, 10, size)?[..].try_into()?)?;
    let footer = read(file, trailer_at.saturating_sub(footer_len as u64), footer_len as i64, size)?;
    let footer =
        arrow_ipc::root_as_footer(&footer).map_err(|_| anyhow!("its footer is invalid"))?;
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        let body_at = end_of(block.offset() as u64, block.metaDataLength().into(), size)?;
        end_of(body_at, block.bodyLength(), size)?;
    }
    Ok(())
}

pub fn stream(file: &File, size: u64) -> Result<()> {
    let mut at = 0;
    while at < size {
        let word = read(file, at, 4, size)?[..].try_into()?;
        at += 4;
        match i32::from_le_bytes(word) {
            _ if word == CONTINUATION => {}
            0 => break,
            len => {
                let header = read(file, at, len.into(), size)?;
                let message = arrow_ipc::root_as_message(&header)
                    .map_err(|_| anyhow!("the message at byte {at} is invalid"))?;
                at = end_of(at + header.len() as u64, message.bodyLength(), size)?;
            }
        }
    }
    Ok(())
}
