//! What this process holds, by the kernel's and the allocator's count. It needs Linux and glibc.

use std::fs;

// What the policy's source takes from colcache's module of this name.
pub use allocator_api2::{alloc::Global as Releasing, vec::Vec as Table};
use anyhow::{Context, Result};

/// The resident size at some moment, from which growth is counted.
pub struct Baseline(usize);

impl Baseline {
    pub fn now() -> Result<Self> {
        // Free heap that is resident already would be a gift to whoever allocates next.
        // SAFETY: The call has no preconditions.
        unsafe { libc::malloc_trim(0) };
        // Resets the peak; see proc_pid_clear_refs(5).
        fs::write("/proc/self/clear_refs", "5")?;
        status_bytes("VmRSS:").map(Self)
    }

    pub fn growth(&self) -> Result<f64> {
        Ok(status_bytes("VmRSS:")?.saturating_sub(self.0) as f64)
    }

    pub fn peak_growth(&self) -> Result<f64> {
        Ok(status_bytes("VmHWM:")?.saturating_sub(self.0) as f64)
    }
}

fn status_bytes(field: &str) -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(kib.with_context(|| format!("no {field} in /proc"))?.trim().parse::<usize>()? << 10)
}

/// The bytes that `malloc` has handed out.
pub fn heap_in_use() -> usize {
    // SAFETY: The call has no preconditions.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}
