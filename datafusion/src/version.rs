//! What tells a file's contents from those that it had before.

use std::os::unix::fs::MetadataExt;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

/// Seconds and nanoseconds.
type Time = (i64, i64);

/// The size and time of modification; a local file's inode and time of change; or else the store's
/// e-tag and version.
pub(crate) type Version = ((u64, Time), Option<(u64, Time)>, Option<String>, Option<String>);

/// Looks afresh, since DataFusion keeps listings and drops e-tags from the plans that it sends, and
/// brings `file` up to date. Some stores give no version.
pub(crate) async fn of(
    file: &mut PartitionedFile,
    store: &dyn ObjectStore,
    url: &ObjectStoreUrl,
) -> Option<Version> {
    if let Some(version) = local(&file.object_meta, url) {
        return Some(version);
    }
    let now = store.head(&file.object_meta.location).await.ok()?;
    // The last range of a file that has grown must still reach its end.
    if let Some(range) = file.range.as_mut().filter(|r| r.end >= file.object_meta.size as i64) {
        range.end = range.end.max(now.size as i64);
    }
    file.object_meta = now.clone();
    let is_known = now.e_tag.is_some() || now.last_modified.timestamp() != 0;
    local(&now, url).or(is_known.then(|| (stamp(&now), None, now.e_tag, now.version)))
}

/// That of a local file which is still as `listed` says. It can be rewritten with its size and time
/// put back, which its store would not notice. This also spares the store's trip to another thread.
fn local(listed: &ObjectMeta, url: &ObjectStoreUrl) -> Option<Version> {
    let files = (url.as_str() == "file:///").then(LocalFileSystem::new)?;
    let status = files.path_to_filesystem(&listed.location).ok()?.metadata().ok()?;
    let (found, changed) = (
        (status.len(), (status.mtime(), status.mtime_nsec())),
        (status.ctime(), status.ctime_nsec()),
    );
    (found == stamp(listed)).then_some((found, Some((status.ino(), changed)), None, None))
}

fn stamp(meta: &ObjectMeta) -> (u64, Time) {
    let time = meta.last_modified;
    (meta.size, (time.timestamp(), time.timestamp_subsec_nanos().into()))
}
