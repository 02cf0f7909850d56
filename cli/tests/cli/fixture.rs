use std::fmt::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use deltabus::Side;
use deltabus_feeds::{Action, Simulator};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Two bids at 10 and an ask at 10.5, then a trade against the first bid, then the ask's cancel.
pub(crate) const SMALL: &str = "ABC_2020-01-30.csv";
const SMALL_ROWS: &str = "\
34200,1,1,100,100000,1
34200,1,2,50,100000,1
34201,1,3,25,105000,-1
34202,1,4,5,90000,1
34203,4,1,40,100000,1
34204,3,3,25,105000,-1
";

/// A working directory that holds [`SMALL`].
pub(crate) struct Desk(TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::write(desk.path(SMALL), SMALL_ROWS).unwrap();
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a LOBSTER file of a simulated market, and gives its name.
    pub(crate) fn simulate(&self, symbol: &str, blocks: u32) -> String {
        let seed = symbol.bytes().map(u64::from).sum();
        let mut simulator = Simulator::new(seed, 1);
        let mut block = Vec::new();
        let mut rows = String::new();
        for millisecond in 0..blocks {
            simulator.next_block(&mut block);
            for message in &block {
                let one = 1.into();
                let (kind, id, size, price, side) = match message.action {
                    Action::Add { id, side, price, size } => (1, id, size, price, side),
                    Action::Execute { id, size, aggressor, .. } => {
                        (4, id, size, one, aggressor.opposite())
                    }
                    Action::Reduce { id, size } => (2, id, size, one, Side::BID),
                    Action::Delete { id } | Action::Replace { id, .. } => {
                        (3, id, one, one, Side::BID)
                    }
                    _ => unreachable!("the simulator sends no other"),
                };
                let price = price.to_units(4).unwrap();
                let direction = if side == Side::BID { 1 } else { -1 };
                let second = 34_200 + millisecond / 1_000;
                let fraction = millisecond % 1_000;
                writeln!(rows, "{second}.{fraction:03},{kind},{id},{size},{price},{direction}")
                    .unwrap();
            }
        }
        let name = format!("{symbol}_2020-01-30.csv");
        fs::write(self.path(&name), rows).unwrap();
        name
    }

    /// The binary with `arguments`, which are split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_deltabus"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).stdin(Stdio::null());
        command.env_remove("RUST_LOG");
        command
    }

    pub(crate) fn run(&self, arguments: &str) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The output of a command that must succeed.
    pub(crate) fn text(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn json(&self, arguments: &str) -> Vec<Value> {
        parse(&self.text(&format!("{arguments} --format json")))
    }

    /// The message of a command that must fail with this status, and print no result.
    pub(crate) fn error(&self, arguments: &str, status: i32) -> String {
        let output = self.run(arguments);
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(status), &b""[..]),
            "{arguments}"
        );
        String::from_utf8(output.stderr).unwrap()
    }

    /// The binary, set to run `statements` on the bus `bus` and to print JSON.
    pub(crate) fn sql_command(&self, statements: &str) -> Command {
        let mut command = self.command("sql bus --format json -c");
        command.arg(statements);
        command
    }

    /// The rows of statements that must succeed.
    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> Vec<Value> {
        let output = self.sql_command(statements).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        parse(str::from_utf8(&output.stdout).unwrap())
    }

    /// Starts a command whose output and messages go to the files `name` and `name.err`.
    pub(crate) fn start(&self, arguments: &str, name: &str) -> Process {
        let create = |name: &str| fs::File::create(self.path(name)).unwrap();
        Process(
            self.command(arguments)
                .stdout(create(name))
                .stderr(create(&format!("{name}.err")))
                .spawn()
                .unwrap(),
        )
    }

    /// Starts a server on a free port of loopback, and gives its address.
    pub(crate) fn listen(&self, arguments: &str, name: &str) -> (Process, String) {
        let server = self.start(&format!("{arguments} --listen 0"), name);
        let messages = format!("{name}.err");
        wait_until(|| self.read(&messages).ends_with('\n'));
        (server, self.read(&messages).lines().next().unwrap().replace("listening at ", ""))
    }

    /// Makes the partition `feed-0` of the bus `bus` unreadable, and gives what mends it.
    pub(crate) fn damage_manifest(&self) -> impl FnOnce() {
        let path = self.path("bus/partitions/feed-0/manifest");
        let sound = fs::read(&path).unwrap();
        fs::write(&path, "not a manifest").unwrap();
        move || fs::write(path, sound).unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The status of the first partition of the bus `bus`, or null if there is none yet.
    pub(crate) fn partition(&self) -> Value {
        let output = self.run("status bus --format json");
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["partitions"][0].clone()
    }
}

pub(crate) fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The deadline only turns a hang into a failure.
#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_millis(2));
    }
}

/// Says so past the test runner, which hides what a passing test prints.
pub(crate) fn skipped(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap());
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

/// A child process, which is killed when this is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn wait(mut self) -> Option<i32> {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    #[track_caller]
    pub(crate) fn succeeds(self) {
        assert_eq!(self.wait(), Some(0));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
