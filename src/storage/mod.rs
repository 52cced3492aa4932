//! Files, behind the few calls that we make of them, so that tests can crash a simulated disk.
//!
//! What we assume of a disk: a 512-byte sector is written whole or not at all; bytes that were
//! never written read as zeros; and `sync` makes a file's contents and length durable, as
//! `sync_dir` does a directory's names.

#[cfg(all(test, feature = "arrow"))]
mod flaky;
mod mapped;
mod native;
#[cfg(any(test, colcache_loom))]
mod simulated;

use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::path::{Path, PathBuf};

#[cfg(all(test, feature = "arrow"))]
pub(crate) use flaky::FlakyDisk;
pub(crate) use mapped::Mapping;
#[cfg(any(test, colcache_loom))]
pub use simulated::SimulatedDisk;

use crate::error::{Error, Result};
use crate::sync::Arc;

pub(crate) const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Creates the file, private to its owner, if it is missing.
    Write,
}

trait FileSystem: Send + Sync {
    /// Creates one directory, private to its owner.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>>;
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

trait RawFile: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    /// Fills all the parts, or fails.
    fn read_at(&self, parts: &mut [IoSliceMut<'_>], position: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Returns false if another holds the lock.
    fn try_lock(&self) -> io::Result<bool>;
    fn unlock(&self);

    fn map(&self, _len: usize) -> io::Result<Mapping> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn named<T>(action: &'static str, path: &Path, outcome: io::Result<T>) -> Result<T> {
    outcome.map_err(|source| Error::File { action, path: path.into(), source })
}

/// Treats one kind of error as "there is no such thing".
fn unless<T>(kind: io::ErrorKind, outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == kind => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A directory, which need not exist yet. Its errors name the path.
#[derive(Clone)]
pub(crate) struct Dir {
    system: Arc<dyn FileSystem>,
    path: PathBuf,
}

impl Dir {
    pub(crate) fn new(path: &Path) -> Self {
        Self { system: Arc::new(native::Native), path: path.into() }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn parent(&self) -> Self {
        let parent = self.path.parent().filter(|parent| !parent.as_os_str().is_empty());
        Self { system: self.system.clone(), path: parent.unwrap_or(Path::new(".")).into() }
    }

    /// Creates the directory and its missing parents, durably.
    pub(crate) fn create(&self) -> Result<()> {
        let create = || unless(io::ErrorKind::AlreadyExists, self.system.create_dir(&self.path));
        let created = match create() {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && self.path.file_name().is_some() =>
            {
                self.parent().create().map(|()| create())?
            }
            outcome => outcome,
        };
        // Also if it was there: whoever created it may have died before this sync. But then its
        // parent need not be ours to open.
        match (named("create", &self.path, created)?, self.parent().sync()) {
            (None, Err(Error::File { source, .. }))
                if source.kind() == io::ErrorKind::PermissionDenied =>
            {
                Ok(())
            }
            (_, synced) => synced,
        }
    }

    pub(crate) fn open(&self, name: &str, access: Access) -> Result<File> {
        let path = self.path.join(name);
        Ok(File { raw: named("open", &path, self.system.open(&path, access))?, path })
    }

    pub(crate) fn open_if_present(&self, name: &str) -> Result<Option<File>> {
        match self.open(name, Access::Read) {
            Err(Error::File { source, .. }) if source.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The child with this prefix and number.
    pub(crate) fn numbered(&self, prefix: &str, number: u32) -> Self {
        Self { system: self.system.clone(), path: self.path.join(format!("{prefix}{number:08x}")) }
    }

    /// The numbers of the [`numbered`](Self::numbered) children that exist, in order.
    pub(crate) fn numbers(&self, prefix: &str) -> Result<Vec<u32>> {
        let number_of = |name: &OsString| {
            let number = u32::from_str_radix(name.to_str()?.strip_prefix(prefix)?, 16).ok()?;
            self.numbered(prefix, number).path.ends_with(name).then_some(number)
        };
        let mut numbers: Vec<_> = named("list", &self.path, self.system.list(&self.path))?
            .iter()
            .filter_map(number_of)
            .collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        named("sync", &self.path, self.system.sync_dir(&self.path))
    }

    pub(crate) fn remove_file(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        named(
            "remove",
            &path,
            unless(io::ErrorKind::NotFound, self.system.remove_file(&path)).map(drop),
        )
    }

    /// Removes the directory if nothing is left in it.
    pub(crate) fn remove_if_empty(&self) -> Result<()> {
        let removed = unless(io::ErrorKind::DirectoryNotEmpty, self.system.remove_dir(&self.path));
        named("remove", &self.path, removed.map(drop))
    }
}

/// An open file. Its errors name the path.
pub(crate) struct File {
    raw: Box<dyn RawFile>,
    path: PathBuf,
}

impl File {
    pub(crate) fn len(&self) -> Result<u64> {
        named("measure", &self.path, self.raw.len())
    }

    pub(crate) fn read_at(&self, bytes: &mut [u8], position: u64) -> Result<()> {
        self.read_parts_at(&mut [IoSliceMut::new(bytes)], position)
    }

    pub(crate) fn read_parts_at(&self, parts: &mut [IoSliceMut<'_>], position: u64) -> Result<()> {
        named("read", &self.path, self.raw.read_at(parts, position))
    }

    pub(crate) fn map(&self, len: u64) -> Result<Mapping> {
        named("map", &self.path, self.raw.map(len as usize))
    }

    pub(crate) fn write_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        named("write", &self.path, self.raw.write_at(bytes, position))
    }

    pub(crate) fn truncate(&self, len: u64) -> Result<()> {
        named("truncate", &self.path, self.raw.truncate(len))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        named("sync", &self.path, self.raw.sync())
    }

    /// Takes the lock that stands for the whole directory. It ends with the process at the latest.
    pub(crate) fn lock_for(&self, dir: &Dir) -> Result<()> {
        match named("lock", &self.path, self.raw.try_lock())? {
            true => Ok(()),
            false => Err(Error::Locked(dir.path.clone())),
        }
    }

    /// Closing is not enough: a child that is being spawned shares the descriptor for a moment.
    pub(crate) fn unlock(&self) {
        self.raw.unlock();
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.unlock();
    }
}
