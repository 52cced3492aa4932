//! The description and index of a part, as its Parquet footer's `MZ:inline` holds them.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;

use super::error::{RecordsError, Result};
use super::time::{Antichain, Description, Timestamp};

pub(super) const KEY: &str = "MZ:inline";
const PARQUET_KVTD: i32 = 2;
/// Building an antichain compares each time with all before it.
const MAX_FRONTIER_TIMES: usize = 4096;

#[derive(Message)]
struct Inline {
    #[prost(int32, tag = "1")]
    format: i32,
    #[prost(message, optional, tag = "2")]
    desc: Option<ProtoDescription>,
    #[prost(uint64, tag = "3")]
    index: u64,
}

/// Before July 2022 the message was a choice, of which a trace part is the second.
#[derive(Message)]
struct EarlyInline {
    #[prost(message, optional, tag = "2")]
    trace: Option<EarlyTrace>,
}

#[derive(Message)]
struct EarlyTrace {
    #[prost(message, optional, tag = "2")]
    desc: Option<ProtoDescription>,
    #[prost(int32, tag = "5")]
    format: i32,
    #[prost(uint64, tag = "6")]
    index: u64,
}

#[derive(Message)]
struct ProtoDescription {
    #[prost(message, optional, tag = "1")]
    lower: Option<ProtoAntichain>,
    #[prost(message, optional, tag = "2")]
    upper: Option<ProtoAntichain>,
    #[prost(message, optional, tag = "3")]
    since: Option<ProtoAntichain>,
}

#[derive(Message)]
struct ProtoAntichain {
    #[prost(uint64, repeated, tag = "1")]
    elements: Vec<u64>,
}

pub(super) fn encode<T: Timestamp>(desc: &Description<T>, index: u64) -> Result<String> {
    let [lower, upper, since] = [desc.lower(), desc.upper(), desc.since()].map(|frontier| {
        check_size(frontier.elements().len())?;
        Ok::<_, RecordsError>(Some(ProtoAntichain {
            elements: frontier
                .elements()
                .iter()
                .map(|time| u64::from_le_bytes(time.encode()))
                .collect(),
        }))
    });
    let desc = Some(ProtoDescription { lower: lower?, upper: upper?, since: since? });
    Ok(BASE64_STANDARD.encode(Inline { format: PARQUET_KVTD, desc, index }.encode_to_vec()))
}

pub(super) fn decode<T: Timestamp>(text: &str) -> Result<(Description<T>, u64)> {
    let malformed =
        |cause: &dyn std::fmt::Display| RecordsError::malformed(format!("{KEY}: {cause}"));
    let bytes = BASE64_STANDARD.decode(text).map_err(|cause| malformed(&cause))?;
    let early =
        || EarlyInline::decode(&bytes[..]).ok()?.trace.filter(|trace| trace.format == PARQUET_KVTD);
    let (desc, index) = match Inline::decode(&bytes[..]) {
        Ok(Inline { format: PARQUET_KVTD, desc, index }) => (desc, index),
        _ if let Some(EarlyTrace { desc, index, .. }) = early() => (desc, index),
        Ok(Inline { format, .. }) => {
            return Err(malformed(&format!("format {format} is not ParquetKvtd")));
        }
        Err(cause) => return Err(malformed(&cause)),
    };
    let ProtoDescription { lower, upper, since } = desc.unwrap_or_default();
    Ok((Description::new(frontier(lower)?, frontier(upper)?, frontier(since)?), index))
}

fn frontier<T: Timestamp>(proto: Option<ProtoAntichain>) -> Result<Antichain<T>> {
    let Some(ProtoAntichain { elements }) = proto else {
        return Ok(Antichain::from_elem(T::minimum()));
    };
    check_size(elements.len())?;
    Ok(elements.into_iter().map(|time| T::decode(time.to_le_bytes())).collect())
}

fn check_size(times: usize) -> crate::Result<()> {
    crate::Error::check_limit("the number of times in a frontier", times, MAX_FRONTIER_TIMES)
}
