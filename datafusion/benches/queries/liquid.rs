//! LiquidCache's local mode, through the program `liquid-sql` of `benches/peers`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};

pub struct Liquid {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Liquid {
    /// One with its default settings, and one with those that were best for scans.
    pub fn start(program: &Path, budget: usize, tables: &[String]) -> Result<Vec<Self>> {
        let start = |settings: &str| {
            let mut command = Command::new(program);
            command.args([settings, &budget.to_string()]).args(tables);
            let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let answers = BufReader::new(process.stdout.take().context("it has no output")?);
            Ok(Self { process, answers })
        };
        ["default", "tuned"].into_iter().map(start).collect()
    }

    /// The number of rows and the milliseconds.
    pub fn time(&mut self, statements: &[String]) -> Result<(usize, f64)> {
        let (mut rows, mut millis) = (0, 0.0);
        for statement in statements {
            let code = statement.lines().filter(|line| !line.trim().starts_with("--"));
            let input = self.process.stdin.as_mut().context("it has no input")?;
            writeln!(input, "{}", code.collect::<Vec<_>>().join(" "))?;
            let mut answer = String::new();
            self.answers.read_line(&mut answer)?;
            match answer.trim().split_once(' ').context("it has ended")? {
                ("error", reason) => bail!("{reason}"),
                (count, time) => {
                    rows += count.parse::<usize>()?;
                    millis += time.parse::<f64>()?;
                }
            }
        }
        Ok((rows, millis))
    }
}

impl Drop for Liquid {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        let _ = self.process.wait();
    }
}
