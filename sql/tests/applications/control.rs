//! Failing, stopping, restarting and dropping.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use deltabus::Timestamp;
use deltabus_sql::{Event, Job, Operators, Runner, Session};

use crate::fixture::{Desk, NONE, catch_up, wait_until};

const COPY: &str = "CREATE STREAM s (v INT); CREATE STREAM copy AS SELECT * FROM s";

fn refusal_of_job(desk: &Desk, application: &str) -> String {
    Job::open(&desk.bus, application, &Operators::default()).unwrap_err().to_string()
}

/// Runs `statements` while a runner works on another thread, and gives what that was told.
fn beside_a_runner(desk: &mut Desk, statements: impl FnOnce(&mut Desk)) -> Vec<String> {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let mut runner = Runner::new(&desk.bus, Operators::default()).unwrap();
    let is_finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            let mut events = Vec::new();
            wait_until(|| {
                runner.poll(|event| events.push(format!("{event:?}"))).unwrap();
                is_finished.load(Ordering::Relaxed)
            });
            events
        });
        let finish = Finish(&is_finished);
        statements(desk);
        drop(finish);
        thread.join().unwrap()
    })
}

/// Leaves the application's partition as a crash between the two partitions' blocks does.
fn remove_output(desk: &Desk, partition: &str, output: &str) {
    let mut writer = desk.bus.writer(partition).unwrap();
    writer.set_time(Timestamp::default());
    writer.drop_table(output).unwrap();
}

/// Cuts a `DROP` short after its first block.
fn half_drop(desk: &Desk, application: &str) {
    let _job = desk.job(application);
    let mut impatient = Session::new(&desk.bus).with_wait_hook(|_, _| ControlFlow::Break(()));
    let error = impatient.execute(&format!("DROP APPLICATION {application}")).unwrap_err();
    assert!(error.to_string().contains("gave up waiting"), "{error}");
}

#[test]
fn a_failure_stops_all_of_one_application_and_leaves_its_relations_and_the_others() {
    let mut desk = Desk::new(COPY);
    desk.sql(
        "BEGIN APPLICATION ratios
           CREATE STREAM seen AS SELECT * FROM s;
           CREATE STREAM shares AS SELECT 12 % v AS share FROM s;
         END APPLICATION;
         INSERT INTO s VALUES (5); INSERT INTO s VALUES (7), (0); INSERT INTO s VALUES (8)",
    );
    let failures = desk.try_run();
    assert!(failures.len() == 1 && failures[0].contains("by zero"), "{failures:?}");
    assert_eq!([desk.all("seen"), desk.all("shares")], [["5"], ["2"]]);
    assert_eq!(desk.all("copy").len(), 4);
    assert_eq!([desk.shown("ratios", "state"), desk.shown("copy", "state")], ["failed", "ready"]);
    let cause = desk.shown("ratios", "error");
    assert!(cause.contains("at sql:") && cause.contains("by zero"), "{cause}");
    assert!(refusal_of_job(&desk, "ratios").contains("RESTART APPLICATION"));
    desk.run();

    desk.sql("RESTART APPLICATION ratios");
    assert_eq!([desk.shown("ratios", "state"), desk.shown("ratios", "error")], ["ready", "null"]);
    assert_eq!(desk.try_run(), failures);
    assert_eq!(desk.all("seen"), ["5"]);
    desk.sql("DROP APPLICATION ratios");
    desk.refuses("SELECT * FROM seen", "there is no table");
}

#[test]
fn an_application_has_one_job_at_a_time_and_a_runner_waits_for_its_turn() {
    let mut desk = Desk::new(COPY);
    let job = desk.job("copy");
    assert_eq!(desk.shown("copy", "state"), "running");
    assert!(refusal_of_job(&desk, "copy").contains("app-copy"));
    assert!(refusal_of_job(&desk, "other").contains("there is no application other"));

    let mut runner = Runner::new(&desk.bus, Operators::default()).unwrap();
    let mut is_delayed = false;
    wait_until(|| {
        runner.poll(|event| is_delayed |= matches!(event, Event::Delayed(_))).unwrap();
        is_delayed
    });
    job.close().unwrap();
    desk.sql("INSERT INTO s VALUES (1)");
    wait_until(|| runner.poll(|_| {}).unwrap() > 0);
    assert_eq!((desk.all("copy"), runner.longest_delay()), (vec!["1".into()], None));
}

#[test]
fn a_runner_tells_at_once_of_a_fault_of_the_host() {
    let desk = Desk::new(COPY);
    // The job cannot store its position.
    std::fs::create_dir_all(desk.bus.path().join("partitions/sql/readers/app-copy.lock")).unwrap();
    let mut runner = Runner::new(&desk.bus, Operators::default()).unwrap();
    let mut delays = 0;
    runner.poll(|event| delays += u32::from(matches!(event, Event::Delayed(_)))).unwrap();
    assert_eq!(delays, 1);
}

#[test]
fn a_runner_follows_creation_stop_restart_replacement_and_drop() {
    let mut desk = Desk::new("CREATE STREAM s (v INT)");
    let events = beside_a_runner(&mut desk, |desk| {
        desk.sql("CREATE STREAM copy AS SELECT * FROM s; INSERT INTO s VALUES (1)");
        wait_until(|| desk.all("copy") == ["1"]);
        desk.sql("STOP APPLICATION copy; INSERT INTO s VALUES (2)");
        assert_eq!([desk.shown("copy", "state"), desk.all("copy").concat()], ["stopped", "1"]);
        assert!(refusal_of_job(desk, "copy").contains("is stopped"));
        desk.sql("RESTART APPLICATION copy");
        wait_until(|| desk.all("copy") == ["1", "2"]);
        desk.sql("CREATE OR REPLACE STREAM copy AS SELECT v * 10 AS v FROM s");
        wait_until(|| desk.all("copy") == ["10", "20"]);
        desk.sql("DROP APPLICATION copy");
        assert_eq!(desk.rows("SHOW APPLICATIONS"), NONE);
    });
    let turns: Vec<_> = events.iter().filter(|event| !event.starts_with("Delayed")).collect();
    assert_eq!(
        turns,
        [["Started(\"application copy\")", "Stopped(\"application copy\")"]; 3].concat()
    );
}

#[test]
fn a_restart_ends_a_running_job_and_the_next_goes_on() {
    let mut desk = Desk::new(COPY);
    let mut job = desk.job("copy");
    desk.sql("INSERT INTO s VALUES (1)");
    catch_up(&mut job);
    desk.sql("RESTART APPLICATION copy; INSERT INTO s VALUES (2)");
    catch_up(&mut job);
    assert!(job.is_stopped());
    desk.run();
    assert_eq!(desk.all("copy"), ["1", "2"]);
}

#[test]
fn a_drop_frees_the_names_and_the_sources_and_keeps_what_is_fed_by_hand() {
    const APPLICATION: &str = "BEGIN APPLICATION a
        CREATE STREAM IF NOT EXISTS s (v INT); CREATE STREAM copy AS SELECT * FROM s; END APPLICATION";
    let mut desk = Desk::new(APPLICATION);
    desk.feed("INSERT INTO s VALUES (1)");
    desk.refuses("DROP STREAM s", "application a reads it");
    desk.sql("DROP APPLICATION a; DROP APPLICATION IF EXISTS a");
    desk.refuses("DROP APPLICATION a", "there is no application a");
    assert!(!desk.bus.forget_reader("sql", "app-a").unwrap());
    desk.feed(APPLICATION);
    assert_eq!(desk.all("copy"), ["1"]);
}

#[test]
fn a_job_or_a_drop_finishes_a_creation_that_was_cut_short() {
    let mut desk = Desk::new(COPY);
    remove_output(&desk, "app-copy", "copy");
    desk.feed("INSERT INTO s VALUES (1)");
    assert_eq!(desk.all("copy"), ["1"]);

    desk.sql("CREATE STREAM other AS SELECT * FROM s");
    remove_output(&desk, "app-other", "other");
    desk.sql("STOP APPLICATION other; DROP APPLICATION other");
    assert_eq!(desk.rows("SHOW APPLICATIONS").len(), 1);
}

#[test]
fn if_not_exists_and_or_replace_can_be_repeated_after_a_crash() {
    let mut desk = Desk::new(COPY);
    remove_output(&desk, "app-copy", "copy");
    desk.feed(
        "CREATE STREAM IF NOT EXISTS copy AS SELECT -v AS v FROM s; INSERT INTO s VALUES (1)",
    );
    assert_eq!(desk.all("copy"), ["1"]);

    half_drop(&desk, "copy");
    desk.refuses("CREATE STREAM IF NOT EXISTS copy AS SELECT * FROM s", "half dropped");
    remove_output(&desk, "app-copy", "copy");
    desk.feed("CREATE OR REPLACE STREAM copy AS SELECT -v AS v FROM s");
    assert_eq!(desk.all("copy"), ["-1"]);
}

#[test]
fn a_replacement_that_crashes_is_finished_by_the_runner_and_one_that_fails_keeps_the_old() {
    const REPLACE: &str = "CREATE OR REPLACE STREAM copy AS SELECT -v AS v FROM s";
    for (crashes, row) in [(false, "1"), (true, "-1")] {
        let mut desk = Desk::new(COPY);
        desk.feed("INSERT INTO s VALUES (1)");
        let job = desk.job("copy");
        // It waits for the old job once both definitions are stored.
        let mut session = Session::new(&desk.bus).with_wait_hook(move |_, _| match crashes {
            true => std::panic::resume_unwind(Box::new(())),
            false => ControlFlow::Break(()),
        });
        let outcome = thread::spawn(move || session.execute(REPLACE).is_ok()).join();
        assert_eq!(outcome.ok(), (!crashes).then_some(false));
        drop(job);
        let mut runner = desk.runner();
        wait_until(|| {
            runner.poll(|_| {}).unwrap() == 0
                && runner.is_caught_up(|_| {}).unwrap()
                && runner.longest_delay().is_none()
        });
        runner.close().unwrap();
        assert_eq!((desk.all("copy"), desk.rows("SHOW APPLICATIONS").len()), (vec![row.into()], 1));
    }
}

#[test]
fn a_drop_that_was_cut_short_runs_no_more_and_another_finishes_it() {
    for has_lost_output in [false, true] {
        let mut desk = Desk::new(COPY);
        half_drop(&desk, "copy");
        assert_eq!(desk.shown("copy", "state"), "dropping");
        desk.refuses("RESTART APPLICATION copy", "half dropped");
        desk.feed("INSERT INTO s VALUES (1)");
        assert_eq!(desk.all("copy"), NONE);
        if has_lost_output {
            remove_output(&desk, "app-copy", "copy");
            desk.sql("CREATE STREAM copy (w INT); CREATE STREAM reader AS SELECT * FROM copy");
        }
        desk.sql("DROP APPLICATION copy");
        assert_eq!(desk.bus.owners("copy").ok(), has_lost_output.then(|| vec!["sql".into()]));
        assert_eq!(desk.rows("SHOW APPLICATIONS").len(), usize::from(has_lost_output));
    }
}
