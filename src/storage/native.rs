//! The operating system's files.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, IoSliceMut};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

use super::{Access, FileSystem, Mapping, RawFile};

pub(super) struct Native;

impl FileSystem for Native {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>> {
        let write = access == Access::Write;
        Ok(Box::new(File::options().read(true).write(write).create(write).mode(0o600).open(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

impl RawFile for File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, mut parts: &mut [IoSliceMut<'_>], mut position: u64) -> io::Result<()> {
        if let [only] = parts {
            return self.read_exact_at(only, position);
        }
        while !parts.is_empty() {
            let read = rustix::io::retry_on_intr(|| rustix::io::preadv(self, parts, position))?;
            IoSliceMut::advance_slices(&mut parts, read);
            position += read as u64;
            if read == 0 && !parts.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.set_len(len)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self) -> io::Result<bool> {
        match File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn map(&self, len: usize) -> io::Result<Mapping> {
        Mapping::new(self, len)
    }

    fn unlock(&self) {
        // Closing the file releases the lock too.
        let _ = File::unlock(self);
    }
}
