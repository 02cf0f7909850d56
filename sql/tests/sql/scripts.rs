//! The `sqllogictest` files in `tests/slt`, each on a bus of its own.
//!
//! Each named connection is a session. `RUN APPLICATIONS` stands for `deltabus run --until-idle`.

use std::ops::ControlFlow;

use deltabus::Bus;
use deltabus_sql::{Error, Operators, Result, Runner, Session};
use sqllogictest::{DB, DBOutput, DefaultColumnType};

use crate::fixture::{Fixture, cells};

struct Connection {
    bus: Bus,
    session: Session,
}

impl Connection {
    fn new(bus: &Bus) -> Self {
        // All connections share a thread, so none could end what another waits for.
        let session = Session::new(bus).with_wait_hook(|_, _| ControlFlow::Break(()));
        Self { bus: bus.clone(), session }
    }

    fn run_applications(&self) -> Result<()> {
        let mut runner = Runner::new(&self.bus, Operators::default())?;
        while runner.poll(|_| {})? > 0 || !runner.is_caught_up(|_| {})? {}
        runner.close()
    }
}

impl DB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, text: &str) -> Result<DBOutput<DefaultColumnType>> {
        if text == "RUN APPLICATIONS" {
            return self.run_applications().map(|()| DBOutput::StatementComplete(0));
        }
        let outcome = self.session.execute(text)?;
        Ok(match outcome.columns().len() {
            0 => DBOutput::StatementComplete(outcome.changed().unwrap_or(0)),
            width => {
                DBOutput::Rows { types: vec![DefaultColumnType::Any; width], rows: cells(&outcome) }
            }
        })
    }
}

fn run(file: &str) {
    let fixture = Fixture::new();
    let mut runner = sqllogictest::Runner::new(|| async { Ok(Connection::new(&fixture.bus)) });
    let records = sqllogictest::parse_file(format!("tests/slt/{file}.slt")).unwrap();
    let failures = records.into_iter().filter_map(|record| runner.run(record).err());
    let failures: Vec<_> = failures.map(|failure| failure.to_string()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

macro_rules! scripts {
    ($($file:literal $test:ident)*) => {
        $(#[test]
        fn $test() {
            run($file);
        })*

        #[test]
        fn every_file_has_a_test() {
            assert_eq!(std::fs::read_dir("tests/slt").unwrap().count(), [$($file),*].len());
        }
    };
}

scripts! {
    "arrays_and_structs" arrays_and_structs_are_stored_and_taken_apart
    "changes" insert_update_delete_and_merge_change_the_right_rows
    "consuming" only_a_committed_write_from_a_stream_moves_its_offset
    "definitions" tables_and_types_are_created_altered_and_dropped
    "delta_streams" a_delta_stream_shows_every_change_and_cannot_be_written
    "errors" an_error_names_its_line_and_column
    "indexes" indexes_are_created_used_kept_unique_and_dropped
    "intervals" times_subtract_to_intervals_that_compare_add_up_and_are_stored
    "names" names_ignore_case_unless_quoted
    "numbers" numbers_are_exact_or_fail
    "ownership" a_relation_has_one_writer_at_a_time
    "queries" queries_join_group_and_sort_with_nulls
    "quotients" products_and_sums_of_quotients_are_rounded_to_38_digits
    "statistics" statistics_have_the_values_that_duckdb_gives
    "strings_and_times" strings_and_times_convert_and_compute
    "table_streams" a_table_stream_gives_the_changes_since_its_offset
    "time_series" as_of_joins_window_functions_and_windows_break_ties_and_refuse_by_name
    "time_travel" a_table_reads_as_it_was_at_a_time
    "time_zones" at_time_zone_goes_from_an_instant_to_a_local_time_and_back
    "transactions" a_transaction_is_one_block_or_nothing
    "unsupported" unsupported_sql_is_refused_by_name
    "worked_cases" the_worked_cases_give_their_rows
}
