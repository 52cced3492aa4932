//! Reference-counted column buffers that change form, and their serialized bytes.

mod column;
mod compression;
mod factory;
mod home;
mod pin;
mod serialized;
mod stored;
mod value;

pub(crate) use column::Pressure;
pub use column::{ColumnBuffer, Fetch};
pub use compression::Compression;
pub use factory::BufferFactory;
pub(crate) use home::{Count, Home, Keeper, Need, WhenFull};
pub use pin::BufferPin;
pub(crate) use stored::StoredBytes;
#[cfg(feature = "arrow")]
pub(crate) use value::sealed::Source as ValueSource;
pub(crate) use value::{Contents, Form, Origin};
pub use value::{Fill, Scalar, Value};
