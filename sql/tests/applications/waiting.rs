//! The end of the wait for a silent input. Commit times are made up, so no test waits for the clock.

use deltabus::{
    Dynamic, EventStream, Field, Schema, Table, TableOptions, Type, Writer, WriterOptions,
};

use crate::fixture::{Desk, NONE, Tick, catch_up, ms, wait_until};

/// A partition with the streams `a` and `b`, and the changelog `c`, whose event time is their column `t`.
struct Tape {
    writer: Writer,
    streams: [EventStream<Dynamic>; 2],
    changelog: Table<Dynamic>,
}

impl Tape {
    fn open(desk: &Desk) -> Self {
        let mut writer =
            desk.bus.writer_with("tape", &WriterOptions::default().simulated_time()).unwrap();
        writer.set_time(ms(0));
        let options = TableOptions::default().property("timestamp", "t");
        let [time, key] = ["t", "k"].map(|name| Field::new(name, Type::Int(8)));
        let schema = Schema::new([time.clone(), key.clone()]).unwrap();
        let streams =
            ["a", "b"].map(|name| writer.dynamic_event_stream(name, &schema, &options).unwrap());
        let keyed = Schema::new([time, key.key()]).unwrap();
        let changelog =
            writer.dynamic_table("c", &keyed, &options.property("sql.kind", "changelog")).unwrap();
        writer.event_stream::<Tick>("noise").unwrap();
        Self { writer, streams, changelog }
    }

    /// Commits a row of `a`, `b` or `c` at so many seconds.
    fn put(&mut self, second: i64, relation: char, time_ms: i64, key: i64) {
        self.writer.set_time(ms(second * 1_000));
        let row = [time_ms.into(), key.into()];
        match relation {
            'c' => self.writer.upsert(self.changelog, &row[..]).unwrap(),
            _ => self.writer.emit(self.streams[usize::from(relation == 'b')], &row[..]).unwrap(),
        };
    }

    /// Commits a block that no query reads.
    fn pass(&mut self, second: i64) {
        let noise = self.writer.event_stream::<Tick>("noise").unwrap();
        self.writer.set_time(ms(second * 1_000));
        self.writer.emit(noise, Tick { price: 0 }).unwrap();
    }
}

/// Has a job take what there is and then crash, so that the next must replay to the same rows.
fn crash_after_polling(desk: &Desk) {
    let mut job = desk.job("q");
    while job.poll().unwrap() > 0 {}
}

#[test]
fn each_wait_for_a_silent_input_ends_after_the_idle_time_and_not_before() {
    for (query, due_second, row) in [
        ("SELECT a.t, b.t AS u FROM a LEFT JOIN b WITHIN 5 SECONDS ON a.k = b.k", 36, "1000 null"),
        ("SELECT a.t, c.t AS u FROM a LEFT JOIN c ON a.k = c.k", 31, "1000 null"),
        ("SELECT a.t, b.t AS u FROM a ASOF LEFT JOIN b ON a.t + 2000 >= b.t", 33, "1000 null"),
        ("SELECT t, count(*) OVER (ORDER BY t) AS n FROM a", 31, "1000 1"),
        (
            "SELECT window_end, count(*) AS n FROM TUMBLE(a, SIZE 1 MINUTE) GROUP BY window_end",
            90,
            "60000 1",
        ),
        ("SELECT t, window_end FROM SESSION(a, GAP 5 SECONDS)", 36, "1000 6000"),
    ] {
        let mut desk = Desk::new("");
        let mut tape = Tape::open(&desk);
        desk.sql(&format!("CREATE STREAM q AS {query}"));
        tape.put(1, 'a', 1_000, 7);
        tape.pass(due_second - 1);
        crash_after_polling(&desk);
        assert_eq!(desk.all("q"), NONE, "{query}");
        tape.pass(due_second);
        (0..2).for_each(|_| crash_after_polling(&desk));
        assert_eq!(desk.all("q"), [row], "{query}");
        assert_eq!(desk.blocks("app-q")[0].0, ms(due_second * 1_000), "{query}");
    }
}

#[test]
fn a_partition_whose_writer_has_closed_holds_no_row_back() {
    let mut desk = Desk::new("");
    let mut tape = Tape::open(&desk);
    desk.sql("CREATE STREAM q AS SELECT a.t, c.t AS u FROM a JOIN c ON a.k = c.k");
    tape.put(1, 'c', 500, 7);
    tape.put(1, 'a', 1_000, 7);
    tape.writer.close().unwrap();
    (0..2).for_each(|_| crash_after_polling(&desk));
    assert_eq!(desk.all("q"), ["1000 500"]);
}

#[test]
fn a_stated_idle_time_ends_a_wait_while_the_clock_alone_goes_on() {
    let mut desk = Desk::new(
        "CREATE STREAM a (t BIGINT) WITH ('timestamp' = 't'); CREATE STREAM b (t BIGINT) WITH ('timestamp' = 't');
         CREATE STREAM q WITH ('idle_time' = '20 milliseconds') AS
           SELECT a.t, b.t AS u FROM a LEFT JOIN b WITHIN 1 MILLISECOND ON a.t = b.t",
    );
    desk.write("INSERT INTO a VALUES (5)");
    let mut job = desk.job("q");
    wait_until(|| job.poll().unwrap() == 0 && !desk.blocks("app-q").is_empty());
    assert_eq!(desk.all("q"), ["5 null"]);
}

#[test]
fn a_row_that_comes_after_its_answer_is_counted_and_serves_later_events() {
    for query in [
        "SELECT a.t, c.t AS u FROM a LEFT JOIN c ON a.k = c.k",
        "SELECT a.t, b.t AS u FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.t >= b.t",
        "SELECT a.t, b.t AS u FROM a LEFT JOIN b WITHIN 0 SECONDS ON a.k = b.k",
    ] {
        let mut desk = Desk::new("");
        let mut tape = Tape::open(&desk);
        desk.sql(&format!("CREATE STREAM q AS {query}"));
        tape.put(1, 'a', 1_000, 7);
        ['b', 'c'].iter().for_each(|&relation| tape.put(60, relation, 900, 7));
        tape.put(61, 'a', 900 + i64::from(!query.contains("WITHIN")) * 1_100, 7);
        tape.writer.close().unwrap();
        desk.run();
        let later = if query.contains("WITHIN") { "900 900" } else { "2000 900" };
        assert_eq!(desk.all("q"), ["1000 null", later], "{query}");
        assert_eq!(desk.shown("q", "late"), "1", "{query}");
    }
}

#[test]
fn a_silent_input_keeps_no_more_than_a_bounded_number_of_the_others_rows() {
    for (query, busy) in [
        ("SELECT a.t FROM a LEFT JOIN b WITHIN 1 SECOND ON a.k = b.k", 'a'),
        ("SELECT a.t FROM a JOIN b WITHIN 1 SECOND ON a.k = b.k", 'b'),
        ("SELECT a.t FROM a JOIN c ON a.k = c.k", 'a'),
        ("SELECT a.t FROM a JOIN c ON a.k = c.k", 'c'),
        ("SELECT a.t FROM a ASOF JOIN b ON a.t >= b.t", 'a'),
        ("SELECT a.t FROM a ASOF JOIN b ON a.t >= b.t", 'b'),
    ] {
        let mut desk = Desk::new("");
        let mut tape = Tape::open(&desk);
        desk.sql(&format!("CREATE STREAM q AS {query}"));
        (0..9_000).for_each(|second| tape.put(second, busy, second * 1_000, 7));
        let mut job = desk.job("q");
        while job.poll().unwrap() > 0 {}
        assert!((1..4_200).contains(&job.state_size()), "{query}: {}", job.state_size());
    }
}

#[test]
fn a_lone_jump_ahead_closes_no_window_although_the_stream_then_falls_silent() {
    let mut desk = Desk::new("");
    let mut tape = Tape::open(&desk);
    desk.sql(
        "BEGIN APPLICATION q
           CREATE STREAM sums AS SELECT t, sum(k) OVER (ORDER BY t) AS n FROM a;
           CREATE STREAM counts AS SELECT window_start, count(*) AS n FROM TUMBLE(a, SIZE 1 MINUTE) GROUP BY window_start;
         END APPLICATION",
    );
    for (second, time_second) in [(1, 1), (2, 7_200), (70, 70), (200, 200)] {
        tape.put(second, 'a', time_second * 1_000, 1);
    }
    tape.pass(300);
    crash_after_polling(&desk);
    assert_eq!(desk.all("sums"), ["1000 1", "200000 3", "70000 2"]);
    assert_eq!(desk.all("counts"), ["0 1", "180000 1", "60000 1"]);
}

#[test]
fn a_partition_that_is_being_fed_with_times_of_the_past_is_not_overtaken() {
    let mut desk = Desk::new("");
    let [mut east, mut west] = [desk.venue("east"), desk.venue("west")];
    desk.sql("CREATE CHANGELOG q AS SELECT window_start, count(*) AS n FROM TUMBLE(ticks, SIZE 1 SECOND) GROUP BY window_start");
    let started = std::time::Instant::now();
    let mut job = desk.job("q");
    east.tick(100_000, 1);
    while job.poll().unwrap() > 0 {}
    // The job rightly goes on without the other after a second, which a stalled test may take.
    let has_stalled = started.elapsed().as_secs() >= 1;
    west.tick(1_000, 1);
    drop((east, west));
    catch_up(&mut job);
    assert!(has_stalled || desk.all("q") == ["1000 1", "100000 1"]);
}

#[test]
fn a_change_that_a_closed_windows_events_would_have_met_is_counted_as_late() {
    let mut desk = Desk::new(
        "CREATE STREAM s (t BIGINT, k INT) WITH ('timestamp' = 't'); CREATE TABLE w (k INT PRIMARY KEY, v INT);
         CREATE CHANGELOG q AS SELECT window_start, sum(v) AS v FROM TUMBLE(s, SIZE 1 SECOND) s JOIN w ON s.k = w.k GROUP BY window_start;
         INSERT INTO w VALUES (1, 10); INSERT INTO s VALUES (0, 1); INSERT INTO s VALUES (20000, 1)",
    );
    desk.feed("INSERT INTO w VALUES (2, 0)");
    assert_eq!(desk.shown("q", "late"), "0");
    desk.feed("UPDATE w SET v = 11 WHERE k = 1");
    assert_eq!(desk.all("q"), ["0 10", "20000 11"]);
    assert_eq!(desk.shown("q", "late"), "2");
}

#[test]
fn one_event_far_ahead_neither_holds_windows_open_nor_makes_the_other_sides_rows_late() {
    for far_ms in [3_600_000, 4_000_000_000_000] {
        let mut desk = Desk::new("");
        let mut tape = Tape::open(&desk);
        desk.sql(
            "CREATE STREAM q AS SELECT window_start, max(b.t) AS u
             FROM TUMBLE(a, SIZE 10 SECONDS) a ASOF JOIN b ON a.t >= b.t GROUP BY window_start",
        );
        tape.put(1, 'a', 1_000, 7);
        tape.put(1, 'a', far_ms, 7);
        // Both fall silent for long enough that the far event gets its answer.
        for second in (2..40).chain(100..140) {
            ['a', 'b'].iter().for_each(|&relation| tape.put(second, relation, second * 1_000, 7));
        }
        crash_after_polling(&desk);
        let rows = desk.all("q");
        assert!(
            rows.contains(&"10000 19000".into()) && rows.contains(&"100000 109000".into()),
            "{rows:?}"
        );
        tape.writer.close().unwrap();
        desk.run();
        assert_eq!(desk.shown("q", "late"), "0");
    }
}
