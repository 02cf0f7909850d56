//! Starts, watches and kills the desk's processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::session::COMMAND_TOKEN;
use crate::{PATIENCE, Result};

/// A process, which is killed when this is dropped. It then closes nothing and syncs nothing.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs a `command` line in `folder`, with its output in `logs/NAME` there. Its program is the one beside this
    /// one, or else on the path.
    pub fn start(folder: &Path, name: &str, command: &str) -> Result<Self> {
        let mut words = command.split_whitespace();
        let program = words.next().ok_or("the command is empty")?;
        let beside = env::current_exe()?.with_file_name(program);
        let log = folder.join("logs").join(name);
        let output = File::options().create(true).append(true).open(&log)?;
        let child = Command::new(if beside.is_file() { beside } else { program.into() })
            .args(words)
            .current_dir(folder)
            .env("DELTABUS_COMMAND_TOKEN", COMMAND_TOKEN)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .map_err(|cause| format!("cannot start {program}: {cause}"))?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// How it has ended, if it has.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// The last line of its output.
    pub fn last_words(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.log)?.lines().last().unwrap_or_default().into())
    }

    /// Waits for it to end with success.
    pub fn finish(mut self) -> Result {
        let log = self.log.display().to_string();
        wait_until(&format!("the process of {log} ends"), || Ok(self.status()?.is_some()))?;
        match self.child.wait()?.success() {
            true => Ok(()),
            false => Err(format!("{log} ends with: {}", self.last_words()?).into()),
        }
    }

    /// Asks it to end, and waits for that.
    pub fn stop(self) -> Result {
        self.signal(Signal::TERM)?;
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn wait_until(what: &str, mut has_happened: impl FnMut() -> Result<bool>) -> Result {
    let started = Instant::now();
    while !has_happened()? {
        if started.elapsed() > PATIENCE {
            return Err(format!("it has not happened in {PATIENCE:?} that {what}").into());
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
