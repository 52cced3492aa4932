//! A buffer's stored bytes apart from the buffer, for the keeper to move them somewhere else.

use super::home::Encoded;
use super::{BufferPin, Contents, Form, Home, Need, WhenFull};
use crate::codec::{Codec, Frame};
use crate::error::Result;
use crate::memory::Lifetime;

#[derive(Clone)]
pub(crate) struct StoredBytes {
    pub(crate) pin: BufferPin,
    pub(crate) form: Form,
    /// Whether they are plain and might compress.
    pub(super) compressible: bool,
}

impl StoredBytes {
    /// For making a buffer that is a copy.
    pub(crate) fn contents(&self) -> Contents<'_> {
        Contents::new(self.pin.len(), |bytes| {
            bytes.copy_from_slice(&self.pin);
            Ok(self.form)
        })
    }

    pub(crate) fn would_shrink_with(&self, codec: Codec) -> bool {
        let has_light_text = || Frame::parse(&self.pin).is_ok_and(|frame| frame.has_light_text());
        self.compressible || (self.form.compressed && codec == Codec::Zstd && has_light_text())
    }

    /// The same value compressed with `codec`, if that is worth keeping and there is room.
    pub(crate) fn compressed_with(&self, home: &Home, codec: Codec) -> Result<Option<Self>> {
        let decoded = self.form.compressed.then(|| {
            let frame = Frame::parse(&self.pin)?;
            // Room for this is found as for encoding, without compressing anything else.
            let space =
                home.allocate(frame.plain_len, Lifetime::Brief, Need::Encode, WhenFull::Fail)?;
            home.decode(&frame, space, Need::Encode)
        });
        let decoded = decoded.transpose()?;
        let plain = decoded.as_ref().map_or(&*self.pin, |block| block.bytes());
        Ok(match home.encode(plain, self.form.origin, codec, Lifetime::Stored)? {
            Encoded::Frame(frame) if frame.bytes().len() < self.pin.len() => Some(Self {
                pin: BufferPin::new(&frame, true),
                form: Form { compressed: true, ..self.form },
                compressible: false,
            }),
            _ => None,
        })
    }
}
