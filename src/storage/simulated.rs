//! A disk for tests, which fails when told to, and tears and forgets what was not synced.
#![allow(missing_docs, reason = "only tests and loom models see it")]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind, IoSliceMut};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Access, Dir, FileSystem, RawFile, SECTOR_BYTES};

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    names: Names,
    durable_names: Names,
    files: Vec<Contents>,
    /// Counts the calls that change something.
    steps: usize,
    failing: Range<usize>,
    reads_fail: bool,
    syncs: usize,
    bytes_read: usize,
}

/// A file's number, or `None` for a directory.
type Names = BTreeMap<PathBuf, Option<usize>>;

#[derive(Default)]
struct Contents {
    now: Vec<u8>,
    durable: Vec<u8>,
    /// Each sector's states, and the file's lengths, since the last sync. Any may be what survives.
    sectors: BTreeMap<usize, Vec<Vec<u8>>>,
    lens: Vec<usize>,
}

const SECTOR: usize = SECTOR_BYTES as usize;

impl Contents {
    fn note(&mut self, changed: Range<usize>) {
        for sector in changed.start / SECTOR..changed.end.div_ceil(SECTOR) {
            self.sectors.entry(sector).or_default().push(sector_of(&self.now, sector));
        }
        self.lens.push(self.now.len());
    }

    fn after_power_loss(&self, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = self.durable.clone();
        let kept_share = [0.0, 0.5, 0.9, 1.0][random.usize(..4)];
        for (&sector, states) in &self.sectors {
            if random.f32() < kept_share {
                bytes.resize(bytes.len().max((sector + 1) * SECTOR), 0);
                let state =
                    if random.bool() { states.len() - 1 } else { random.usize(..states.len()) };
                bytes[sector * SECTOR..][..SECTOR].copy_from_slice(&states[state]);
            }
        }
        let len = random.choice(&self.lens).copied().unwrap_or(self.durable.len());
        let ends = [
            self.durable.len(),
            self.now.len(),
            len,
            random.usize(len.min(self.durable.len())..=len),
        ];
        bytes.resize(ends[random.usize(..4)], 0);
        bytes
    }
}

fn sector_of(bytes: &[u8], sector: usize) -> Vec<u8> {
    bytes.iter().skip(sector * SECTOR).copied().chain(std::iter::repeat(0)).take(SECTOR).collect()
}

impl SimulatedDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a test ends at its first panic")
    }

    /// Counts a step, and fails it if it is one of those that must.
    fn step(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.steps += 1;
        if state.failing.contains(&(state.steps - 1)) {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(state)
        }
    }

    pub(crate) fn dir(&self, path: &str) -> Dir {
        Dir { system: Arc::new(self.clone()), path: Path::new("/").join(path) }
    }

    /// Fails these changes, counted from now. A write that fails is half made.
    pub fn fail(&self, steps: Range<usize>) {
        let mut state = self.state();
        state.failing = state.steps + steps.start..state.steps.saturating_add(steps.end);
    }

    pub fn fail_reads(&self, fail: bool) {
        self.state().reads_fail = fail;
    }

    pub fn has_failed(&self) -> bool {
        let state = self.state();
        !state.failing.is_empty() && state.steps > state.failing.start
    }

    pub fn syncs(&self) -> usize {
        self.state().syncs
    }

    pub fn bytes_read(&self) -> usize {
        self.state().bytes_read
    }

    /// The length of all the files.
    pub fn bytes(&self) -> usize {
        let state = self.state();
        state.names.values().flatten().map(|&file| state.files[file].now.len()).sum()
    }

    /// Makes every call wait until the guard is dropped.
    pub fn stall(&self) -> impl Sized {
        self.state()
    }

    /// A disk with one of the states that this one could be found in after losing power now.
    pub fn after_power_loss(&self, seed: u64) -> Self {
        let (state, mut random) = (self.state(), fastrand::Rng::with_seed(seed));
        let mut after = State::default();
        for path in state.names.keys().chain(state.durable_names.keys()).collect::<BTreeSet<_>>() {
            let names = if random.bool() { &state.names } else { &state.durable_names };
            if let Some(node) = names.get(path).filter(|_| after.has_parent(path)) {
                let bytes = node.map(|file| state.files[file].after_power_loss(&mut random));
                after.names.insert(path.clone(), node.map(|_| after.files.len()));
                after.files.extend(bytes.map(|now| Contents {
                    durable: now.clone(),
                    now,
                    ..Contents::default()
                }));
            }
        }
        after.durable_names = after.names.clone();
        Self(Arc::new(Mutex::new(after)))
    }
}

impl State {
    fn has_parent(&self, path: &Path) -> bool {
        path.parent()
            .is_none_or(|parent| parent == Path::new("/") || self.names.contains_key(parent))
    }

    fn add(&mut self, path: &Path, node: Option<usize>) -> io::Result<()> {
        if !self.has_parent(path) {
            return Err(ErrorKind::NotFound.into());
        }
        self.names.insert(path.into(), node);
        Ok(())
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }
}

fn children<'a>(names: &'a Names, dir: &'a Path) -> impl Iterator<Item = (PathBuf, Option<usize>)> {
    names
        .iter()
        .filter(move |(path, _)| path.parent() == Some(dir))
        .map(|(path, node)| (path.clone(), *node))
}

impl FileSystem for SimulatedDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        if self.state().names.contains_key(path) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.step()?.add(path, None)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn RawFile>> {
        let existing = self.state().names.get(path).copied().flatten();
        let file = match (existing, access) {
            (Some(file), _) => file,
            (None, Access::Read) => return Err(ErrorKind::NotFound.into()),
            (None, Access::Write) => {
                let mut state = self.step()?;
                let file = state.files.len();
                state.files.push(Contents::default());
                state.add(path, Some(file)).map(|()| file)?
            }
        };
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        Ok(children(&self.state().names, dir)
            .filter_map(|(path, _)| Some(path.file_name()?.into()))
            .collect())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.step()?.remove(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.step()?;
        if children(&state.names, path).next().is_some() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let state = &mut *self.step()?;
        state.durable_names.retain(|path, _| path.parent() != Some(dir));
        state.durable_names.extend(children(&state.names, dir));
        state.syncs += 1;
        Ok(())
    }
}

struct Handle {
    disk: SimulatedDisk,
    file: usize,
}

impl RawFile for Handle {
    fn len(&self) -> io::Result<u64> {
        Ok(self.disk.state().files[self.file].now.len() as u64)
    }

    fn read_at(&self, parts: &mut [IoSliceMut<'_>], position: u64) -> io::Result<()> {
        let state = &mut *self.disk.state();
        if state.reads_fail {
            return Err(io::Error::other("a simulated read error"));
        }
        state.bytes_read += parts.iter().map(|part| part.len()).sum::<usize>();
        let mut rest = state.files[self.file].now.get(position as usize..).unwrap_or_default();
        parts.iter_mut().try_for_each(|part| io::Read::read_exact(&mut rest, part))
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let outcome = self.disk.step().map(drop);
        let start = position as usize;
        // The kernel gives up between pages, so never inside a sector.
        let end = start + bytes.len();
        let end =
            if outcome.is_ok() { end } else { ((start + end) / 2 / SECTOR * SECTOR).max(start) };
        let contents = &mut self.disk.state().files[self.file];
        if end > start {
            contents.now.resize(contents.now.len().max(end), 0);
            contents.now[start..end].copy_from_slice(&bytes[..end - start]);
            contents.note(start..end);
        }
        outcome
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let contents = &mut self.disk.step()?.files[self.file];
        contents.now.resize(len as usize, 0);
        contents.note(0..0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.step()?;
        let now = std::mem::take(&mut state.files[self.file].now);
        state.files[self.file] = Contents { durable: now.clone(), now, ..Contents::default() };
        state.syncs += 1;
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn unlock(&self) {}
}
