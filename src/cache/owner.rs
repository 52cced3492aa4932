//! A cache's life: its threads, and what happens when the last handle goes.

use std::thread::{self, JoinHandle};

use super::disk::Patience;
use super::engine::Engine;
use super::metrics::Reporter;
use crate::error::{Error, Result};
use crate::sync::Arc;

/// Held by every handle and by nothing else. Entries refer back to the cache that holds them, so
/// something must take them out when the user lets go.
pub(super) struct Owner {
    pub(super) engine: Arc<Engine>,
    writer: Option<JoinHandle<()>>,
    reporter: Option<Reporter>,
}

impl Owner {
    pub(super) fn start(
        engine: Engine,
        with_writer: bool,
        metrics_name: Option<String>,
    ) -> Result<Self> {
        let mut owner = Self { engine: Arc::new(engine), writer: None, reporter: None };
        if with_writer {
            let engine = owner.engine.clone();
            let write = move || engine.tier().into_iter().for_each(|tier| tier.run(&engine.home));
            let started = thread::Builder::new().name("colcache-write".into()).spawn(write);
            owner.writer =
                Some(started.map_err(|source| Error::System {
                    call: "starting the disk writer",
                    source,
                })?);
        }
        let engine = owner.engine.clone();
        owner.reporter =
            metrics_name.map(|name| Reporter::start(name, move || engine.stats())).transpose()?;
        Ok(owner)
    }

    pub(super) fn close(&self) -> Result<()> {
        let Some(tier) = self.engine.tier() else { return Ok(()) };
        tier.flush(&self.engine.home, Patience::Long);
        tier.close()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _ = self.close();
        let _ = self.writer.take().map(JoinHandle::join);
        self.engine.ledger().clear();
        self.engine.curve.clear();
    }
}
