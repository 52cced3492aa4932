//! [`ColumnarRecords`] as Materialize's protobuf message.

use arrow_array::BinaryArray;
use arrow_buffer::{Buffer, OffsetBuffer};
use bytes::Bytes;

use super::columnar::{ColumnarRecords, data_of};
use super::error::{RecordsError, Result};

/// The wire form of [`ColumnarRecords`].
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct ProtoColumnarRecords {
    /// The number of records.
    #[prost(uint64, tag = "1")]
    pub len: u64,
    /// Where each key starts, and then where the last ends.
    #[prost(int32, repeated, tag = "2")]
    pub key_offsets: Vec<i32>,
    /// The keys.
    #[prost(bytes = "bytes", tag = "3")]
    pub key_data: Bytes,
    /// The same as `key_offsets`, for the values.
    #[prost(int32, repeated, tag = "4")]
    pub val_offsets: Vec<i32>,
    /// The values.
    #[prost(bytes = "bytes", tag = "5")]
    pub val_data: Bytes,
    /// Each time's eight bytes, as a little-endian integer.
    #[prost(int64, repeated, tag = "6")]
    pub timestamps: Vec<i64>,
    /// The same for each diff.
    #[prost(int64, repeated, tag = "7")]
    pub diffs: Vec<i64>,
}

/// These spare callers `prost::Message`, whose `encode` for integers clashes with `Codec64`'s.
impl ProtoColumnarRecords {
    /// The protobuf bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(self)
    }

    /// Parses protobuf bytes. [`ColumnarRecords::from_proto`] checks what they say.
    pub fn from_bytes(bytes: impl bytes::Buf) -> Result<Self> {
        prost::Message::decode(bytes).map_err(RecordsError::malformed)
    }
}

struct Shared(Buffer);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl ColumnarRecords {
    /// The message, which shares the bytes of the keys and values.
    #[allow(clippy::wrong_self_convention, reason = "upstream's name and signature")]
    pub fn into_proto(&self) -> ProtoColumnarRecords {
        let [(key_offsets, key_data), (val_offsets, val_data)] =
            [&self.keys, &self.vals].map(|column| {
                let (offsets, data) = (column.value_offsets(), data_of(column));
                (
                    offsets.iter().map(|offset| offset - offsets[0]).collect(),
                    Bytes::from_owner(Shared(
                        column.values().slice_with_length(data.start, data.len()),
                    )),
                )
            });
        ProtoColumnarRecords {
            len: self.len() as u64,
            key_offsets,
            key_data,
            val_offsets,
            val_data,
            timestamps: self.times.to_vec(),
            diffs: self.diffs.to_vec(),
        }
    }

    /// Checks a message, and takes over its memory.
    pub fn from_proto(proto: ProtoColumnarRecords) -> Result<Self> {
        let keys = column("key", proto.len, proto.key_offsets, proto.key_data)?;
        let vals = column("value", proto.len, proto.val_offsets, proto.val_data)?;
        Self::new(keys, vals, proto.timestamps.into(), proto.diffs.into())
    }
}

fn column(name: &str, len: u64, offsets: Vec<i32>, data: Bytes) -> Result<BinaryArray> {
    let fault = match offsets[..] {
        _ if Some(offsets.len() as u64) != len.checked_add(1) => {
            format!("number {}, for {len} records", offsets.len())
        }
        [first, ..] if first != 0 => format!("start at {first}"),
        [.., last] if usize::try_from(last) != Ok(data.len()) => {
            format!("end at {last}, in {} bytes", data.len())
        }
        _ if !offsets.is_sorted() => "go backwards".into(),
        _ => {
            return BinaryArray::try_new(OffsetBuffer::new(offsets.into()), data.into(), None)
                .map_err(RecordsError::malformed);
        }
    };
    Err(RecordsError::malformed(format!("the {name} offsets {fault}")))
}
