use std::path::Path;
use std::process::{Child, Command};

use anyhow::Result;

/// This program again, as a writer in a process that can be killed. Dropping it does so.
pub struct Victim(pub Child);

impl Victim {
    pub fn start(bus: &Path, flags: [&str; 2]) -> Result<Self> {
        Ok(Self(
            Command::new(std::env::current_exe()?).arg("--victim").arg(bus).args(flags).spawn()?,
        ))
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
