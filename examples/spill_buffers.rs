//! Uses buffers without a cache: fills one in an arena, compresses it, writes it and reads it back.
//!
//! `cargo run --example spill_buffers`

use colcache::{Arena, BufferFactory, Fetch, Fill};

fn main() -> colcache::Result<()> {
    let arena = Arena::new(8 << 20);
    let buffers = BufferFactory::in_arena(&arena);
    let times = buffers.create(Fill::new(8192, |times: &mut [i64]| {
        times.iter_mut().zip(0..).for_each(|(time, row)| *time = 1_800_000_000_000 + 250 * row);
        Ok(())
    }))?;

    let compressed = times.fetch(Fetch::Compress)?;
    let mut file = Vec::new();
    compressed.write_to(&mut file)?;
    println!("{} bytes became {} as {}", times.plain_len(), file.len(), compressed.encoding());

    let pin = buffers.read_from(&file[..])?.retain()?;
    println!("the last time is {}; {:?}", pin.as_slice::<i64>()?[8191], arena.usage());
    Ok(())
}
