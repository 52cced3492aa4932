//! Progress, and text that is safe to print.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on standard error, if that is a terminal. It goes away when it is dropped.
pub fn progress(title: String, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:20} {bar:40} {percent:>3}%")
        .expect("the template is valid");
    ProgressBar::new(len)
        .with_style(style)
        .with_message(title)
        .with_finish(ProgressFinish::AndClear)
}

/// Escapes what would break a line or drive the terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}
