//! Reference-counted column buffers that change form, and their serialized bytes.

mod column;
mod compression;
mod factory;
mod handle;
mod home;
mod notes;
mod pin;
mod serialized;
mod stored;
mod value;

pub(crate) use column::{Buffer, Pressure};
pub use compression::Compression;
pub use factory::BufferFactory;
pub use handle::{ColumnBuffer, Fetch};
pub(crate) use home::{Count, Home, Keeper, Need, WhenFull};
pub use pin::BufferPin;
pub(crate) use stored::StoredBytes;
#[cfg(feature = "arrow")]
pub(crate) use value::sealed::Source as ValueSource;
pub(crate) use value::{Contents, Form, Loan, Origin};
pub use value::{Fill, Scalar, Value};
