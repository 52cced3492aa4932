//! Real files for tests, of which a chosen share of the calls fail.

use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::native::Native;
use super::{Access, Dir, FileSystem, RawFile};

#[derive(Clone, Default)]
pub(crate) struct FlakyDisk(Arc<AtomicU32>);

impl FlakyDisk {
    pub(crate) fn dir(&self, path: &Path) -> Dir {
        Dir { system: Arc::new(self.clone()), path: path.into() }
    }

    pub(crate) fn fail_per_million(&self, calls: u32) {
        self.0.store(calls, Ordering::Relaxed);
    }

    /// A call that fails may have been carried out all the same.
    fn call<T>(&self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if fastrand::u32(..1_000_000) >= self.0.load(Ordering::Relaxed) {
            return call();
        }
        fastrand::bool().then(call);
        Err(io::Error::other("a simulated fault"))
    }
}

impl FileSystem for FlakyDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.call(|| Native.create_dir(path))
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>> {
        Ok(Box::new((self.clone(), self.call(|| Native.open(path, access))?)))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.call(|| Native.list(dir))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.call(|| Native.remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.call(|| Native.remove_dir(path))
    }

    /// No power is lost here, so a real sync would only take time.
    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        self.call(|| Ok(()))
    }
}

impl RawFile for (FlakyDisk, Box<dyn RawFile>) {
    fn len(&self) -> io::Result<u64> {
        self.0.call(|| self.1.len())
    }

    fn read_at(&self, parts: &mut [IoSliceMut<'_>], position: u64) -> io::Result<()> {
        self.0.call(|| self.1.read_at(parts, position))
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.0.call(|| self.1.write_at(bytes, position))
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.call(|| self.1.truncate(len))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.call(|| Ok(()))
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.1.try_lock()
    }

    fn unlock(&self) {
        self.1.unlock();
    }
}
