//! Times LiteRT's accelerator, through `litert_peer.py` beside this program.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::model::Model;
use crate::shared::Precision;

pub struct LiteRt {
    script: PathBuf,
}

impl LiteRt {
    /// `None` unless `python3` can import the script, and so LiteRT.
    pub fn find() -> Option<Self> {
        let script = env::current_exe().ok()?.with_file_name("litert_peer.py");
        let tried = Command::new("python3")
            .arg(&script)
            .arg("--help")
            .output()
            .ok()?;
        tried.status.success().then_some(Self { script })
    }

    /// The fastest run within `duration`. A process of its own keeps a crash to this one figure.
    pub fn time(
        &self,
        model: &Model,
        precision: Precision,
        duration: Duration,
    ) -> Result<Duration> {
        let mut python = Command::new("python3")
            .arg(&self.script)
            .args([
                "--precision",
                crate::name(precision),
                "--seconds",
                &duration.as_secs_f64().to_string(),
            ])
            .arg("--")
            .arg(&model.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        python
            .stdin
            .take()
            .context("it is piped")?
            .write_all(&model.inputs.concat())?;
        let output = python.wait_with_output()?;
        if !output.status.success() {
            bail!("{}", last_line(&output.stderr));
        }
        Ok(Duration::try_from_secs_f64(
            last_line(&output.stdout).parse()?,
        )?)
    }
}

fn last_line(text: &[u8]) -> String {
    String::from_utf8_lossy(text)
        .lines()
        .last()
        .unwrap_or_default()
        .to_owned()
}
