//! One target for all the parsers, so that they link once. `COLCACHE_PARSER` chooses among them.
//!
//! Each may refuse its input. None may panic, hang, take much memory or give an invalid value.
#![no_main]

mod buffers;
mod files;
mod parts;

use std::env;
use std::sync::LazyLock;

static PARSER: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match env::var("COLCACHE_PARSER").unwrap_or_default().as_str() {
        "header" => buffers::header,
        "lz4" => buffers::frame::<1>,
        "snappy" => buffers::frame::<2>,
        "zstd" => buffers::frame::<3>,
        "cascade" => buffers::frame::<4>,
        "image" => buffers::image,
        "encoders" => buffers::round_trip,
        "log" => files::log,
        "disk" => files::disk,
        "change" => files::change,
        "records" => parts::records,
        "part" => parts::part,
        other => panic!("COLCACHE_PARSER is {other:?}; fuzz/run lists the parsers"),
    });

libfuzzer_sys::fuzz_target!(|input: &[u8]| PARSER(input));
