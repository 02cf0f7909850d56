//! Drives `chronicle/Trials.java`. One JVM serves all trials of a comparison, so its code stays
//! compiled, and it sleeps between them.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Barrier;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::method::{Latencies, Stage, Trial};

/// The trials that are thrown away, while the JVM compiles its code.
const WARM_UP_TRIALS: usize = 8;

/// Dropping it ends the JVM.
pub struct Chronicle<'a> {
    stage: &'a Stage,
    jvm: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl<'a> Chronicle<'a> {
    /// Starts what `scripts/peers/chronicle` has built in `directory`, for messages of `words` words.
    pub fn start(stage: &'a Stage, directory: &Path, words: usize) -> Result<Self> {
        let mut jvm = Command::new("java")
            .current_dir(directory)
            .args(["@jvm.options", &format!("-Dwords={words}"), "Trials"])
            .args(stage.cores.map(|core| core.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run java in {}", directory.display()))?;
        let requests = jvm.stdin.take().expect("it is piped");
        let answers = BufReader::new(jvm.stdout.take().expect("it is piped"));
        Ok(Self { stage, jvm, requests, answers })
    }

    pub fn warm_up<T>(&mut self, trial: impl Fn(&mut Self) -> Result<T>) -> Result<()> {
        (0..WARM_UP_TRIALS).try_for_each(|_| trial(self).map(drop))
    }

    /// Sends flat out for a while. The outcome is nanoseconds for each message, until the last is read.
    pub fn stream(&mut self, sending: Duration) -> Result<Trial<f64>> {
        let trial = self.ask(&format!("stream {}", sending.as_nanos()), 2)?;
        Ok(trial.map(|answer| answer[0] as f64 / answer[1] as f64))
    }

    /// Sends at a fixed rate, and times each message from when it is due until it has been read.
    pub fn paced(&mut self, messages: usize, interval_us: usize) -> Result<Trial<Latencies>> {
        let trial = self.ask(&format!("paced {messages} {}", 1_000 * interval_us), messages)?;
        Ok(trial.map(|answer| Latencies::of(answer.into_iter().map(Duration::from_nanos))))
    }

    /// Runs a trial on a new queue, and gives the `count` numbers of its answer.
    fn ask(&mut self, request: &str, count: usize) -> Result<Trial<Vec<u64>>> {
        let scratch = self.stage.scratch_on_disk()?;
        let queue = std::path::absolute(scratch.path())?;
        let mut answer = String::new();
        // Both threads sleep between their measurements of the floor, to leave the JVM their cores.
        let answered = Barrier::new(2);
        let trial = self.stage.duet(
            |part| {
                part.timed(|| {
                    writeln!(self.requests, "{request}\n{}", queue.display())?;
                    self.answers.read_line(&mut answer)?;
                    Ok(answered.wait())
                })
            },
            |part| part.timed(|| Ok(answered.wait())),
        );
        let numbers = answer.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        ensure!(numbers.len() == count, "the JVM failed");
        Ok(trial.map(|_| numbers))
    }
}

impl Drop for Chronicle<'_> {
    fn drop(&mut self) {
        let _ = self.jvm.kill().and_then(|()| self.jvm.wait());
    }
}
