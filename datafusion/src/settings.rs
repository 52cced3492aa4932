//! `SET colcache.enabled`. DataFusion's macro for this would hide the setting from `SHOW`.

use std::any::Any;

use datafusion::common::config_err;
use datafusion::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions,
};
use datafusion::error::Result;

#[derive(Clone, Debug)]
struct Settings {
    enabled: bool,
}

/// Adds the setting, unless it is there already.
pub(crate) fn register(options: &mut ConfigOptions) {
    options.extensions.insert(Settings { enabled: is_enabled(options) });
}

pub(crate) fn is_enabled(options: &ConfigOptions) -> bool {
    options.extensions.get::<Settings>().is_none_or(|settings| settings.enabled)
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "colcache";
}

impl ExtensionOptions for Settings {
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "enabled" => self.enabled.set("", value),
            _ => config_err!("there is no setting colcache.{key}, only colcache.enabled"),
        }
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![ConfigEntry {
            key: "colcache.enabled".into(),
            value: Some(self.enabled.to_string()),
            description: "Whether Parquet scans use colcache",
        }]
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }
}
