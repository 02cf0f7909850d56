//! The interactive shell of `deltabus sql`, on a pseudo-terminal.

use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Desk, Process, wait_until};
use crate::pty::Pty;

struct Shell {
    process: Process,
    terminal: Pty,
    /// What it has shown after the last text that was expected.
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Shell {
    /// Starts one on a terminal of this `kind`, and waits for its prompt.
    fn start(desk: &Desk, kind: &str) -> Self {
        let terminal = Pty::new();
        let mut command = desk.command("sql bus");
        command.env("TERM", kind).env("XDG_STATE_HOME", desk.path("state"));
        let shell = Self { process: terminal.spawn(command), terminal, screen: Arc::default() };
        let screen = Arc::clone(&shell.screen);
        shell.terminal.watch(move |bytes| screen.lock().unwrap().extend(bytes));
        shell.press("", &["sql> "]);
        shell
    }

    /// Types `keys`, and waits for each of `expected` in turn.
    #[track_caller]
    fn press(&self, keys: &str, expected: &[&str]) {
        self.terminal.press(keys);
        for text in expected {
            wait_until(|| {
                let mut screen = self.screen.lock().unwrap();
                let at = screen.windows(text.len()).position(|shown| shown == text.as_bytes());
                at.map(|at| drop(screen.drain(..at + text.len()))).is_some()
            });
        }
    }
}

#[test]
fn statements_span_lines_and_an_error_is_pointed_at_without_ending_the_shell() {
    let desk = Desk::new();
    let shell = Shell::start(&desk, "xterm");
    shell.press("CREATE TABLE t\r", &["...> "]);
    shell.press("(n INT);\r", &["sql> "]);
    shell.press(
        "SELECT x FROM t;\r",
        &["error: line 1, column 8: there is no column x", "\n         ^", "sql> "],
    );
    shell.press("DROP TABLE t\r", &["...> "]);
    shell.press("\x03", &["sql> "]);
    shell.press("BEGIN; INSERT INTO t VALUES (1), (2);\r", &["rows changed: 2", "sql*> "]);
    shell.press("COMMIT;\r", &["sql> "]);
    // While it waits for a key, another command can write.
    Process(desk.sql_command("INSERT INTO t VALUES (3)").spawn().unwrap()).succeeds();
    shell.press("\x04", &[]);
    shell.process.succeeds();
    assert_eq!(desk.sql("SELECT sum(n) AS n FROM t"), [json!({"n": 6})]);
}

#[test]
fn a_later_shell_recalls_a_whole_statement_from_the_history() {
    let desk = Desk::new();
    let shell = Shell::start(&desk, "xterm");
    shell.press("SELECT 1111 *\r", &["...> "]);
    shell.press("3;\r", &["3333", "sql> "]);
    shell.press("quit\r", &[]);
    shell.process.succeeds();
    Shell::start(&desk, "xterm").press("\x1b[A\r", &["3333"]);
}

#[test]
fn it_works_on_a_terminal_that_cannot_edit() {
    let desk = Desk::new();
    let shell = Shell::start(&desk, "dumb");
    shell.press("SELECT 1111 * 3;\n", &["3333", "sql> "]);
    shell.press("quit\n", &[]);
    shell.process.succeeds();
}

#[test]
fn a_signal_ends_it_and_gives_the_terminal_its_modes_back() {
    let desk = Desk::new();
    let Shell { process, terminal, .. } = Shell::start(&desk, "xterm");
    assert!(!terminal.echoes());
    process.signal(Signal::TERM);
    process.succeeds();
    assert!(terminal.echoes());
}
