//! A set of free address ranges that merges neighbours and allocates by best fit.

use std::collections::{BTreeMap, BTreeSet};

use super::Extent;

#[derive(Default)]
pub(super) struct Extents {
    len_by_start: BTreeMap<usize, usize>,
    /// `(len, start)` of the ranges that hold no whole page, and so cannot be given back.
    fragments: BTreeSet<(usize, usize)>,
    /// `(len, start)` of all the others.
    paged: BTreeSet<(usize, usize)>,
    whole_page_bytes: usize,
}

impl Extents {
    pub(super) fn count(&self) -> usize {
        self.len_by_start.len()
    }

    pub(super) fn whole_page_bytes(&self) -> usize {
        self.whole_page_bytes
    }

    /// Adds a range, merging it with those that it touches.
    pub(super) fn insert(&mut self, mut extent: Extent) {
        if let Some((&start, &len)) = self.len_by_start.range(..extent.start).next_back()
            && start + len == extent.start
        {
            self.unlink(Extent { start, len });
            extent = Extent::between(start, extent.end());
        }
        if let Some(&len) = self.len_by_start.get(&extent.end()) {
            self.unlink(Extent { start: extent.end(), len });
            extent.len += len;
        }
        self.link(extent);
    }

    /// Cuts `len` bytes from the front of the smallest range that has them.
    pub(super) fn take(&mut self, len: usize) -> Option<Extent> {
        let fits = [&self.fragments, &self.paged].map(|set| set.range((len, 0)..).next());
        let &(found_len, start) = fits.into_iter().flatten().min()?;
        let taken = Extent { start, len };
        self.cut(Extent { start, len: found_len }, taken);
        Some(taken)
    }

    /// Cuts `len` bytes that start at a multiple of `align`, which is more than a page.
    pub(super) fn take_aligned(&mut self, len: usize, align: usize) -> Option<Extent> {
        let &(found_len, start) = self.paged.range((len + align, 0)..).next()?;
        let taken = Extent { start: start.next_multiple_of(align), len };
        self.cut(Extent { start, len: found_len }, taken);
        Some(taken)
    }

    /// Cuts whole pages, at most `limit` bytes of them, from the end of the smallest range that
    /// has any. Large ranges are spared because they can serve any request.
    pub(super) fn take_pages(&mut self, limit: usize) -> Option<Extent> {
        let &(len, start) = self.paged.first()?;
        let from = Extent { start, len };
        let pages = from.whole_pages();
        let taken = Extent::between(pages.end() - pages.len.min(limit), pages.end());
        self.cut(from, taken);
        Some(taken)
    }

    fn cut(&mut self, from: Extent, part: Extent) {
        self.unlink(from);
        self.link(Extent::between(from.start, part.start));
        self.link(Extent::between(part.end(), from.end()));
    }

    fn link(&mut self, extent: Extent) {
        if extent.len > 0 {
            self.len_by_start.insert(extent.start, extent.len);
            self.by_size(extent).insert((extent.len, extent.start));
            self.whole_page_bytes += extent.whole_pages().len;
        }
    }

    fn unlink(&mut self, extent: Extent) {
        self.len_by_start.remove(&extent.start);
        self.by_size(extent).remove(&(extent.len, extent.start));
        self.whole_page_bytes -= extent.whole_pages().len;
    }

    fn by_size(&mut self, extent: Extent) -> &mut BTreeSet<(usize, usize)> {
        if extent.whole_pages().len == 0 { &mut self.fragments } else { &mut self.paged }
    }

    #[cfg(test)]
    pub(super) fn iter(&self) -> impl Iterator<Item = Extent> {
        self.len_by_start.iter().map(|(&start, &len)| Extent { start, len })
    }
}
