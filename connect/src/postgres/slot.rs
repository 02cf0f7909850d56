//! The replication slot, for which the server keeps its log.

use std::time::Duration;

use deltabus_sql::Result;
use postgres_protocol::escape::escape_literal;

use super::lsn::Lsn;
use super::wire::Wire;
use crate::error::{error, fail};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    Missing,
    /// The server has removed log that it needs.
    Lost,
    /// It has the transactions that end after this.
    At(Lsn),
}

pub(super) fn find(wire: &mut Wire, slot: &str) -> Result<Slot> {
    let sql = format!(
        "SELECT confirmed_flush_lsn, wal_status, plugin = 'pgoutput' AND database = current_database() FROM pg_replication_slots WHERE slot_name = {}",
        escape_literal(slot)
    );
    match wire.rows(&sql)?.pop() {
        None => Ok(Slot::Missing),
        Some([_, _, is_usable]) if is_usable != "t" => Err(error!(
            "the slot {slot} is of another database or plugin; choose another 'slot.name'"
        )),
        Some([_, status, _]) if status == "lost" => Ok(Slot::Lost),
        Some([position, ..]) => position.parse().map(Slot::At),
    }
}

pub(super) fn check_are_free(wire: &mut Wire, needed: usize) -> Result<()> {
    let [most, are_free] = wire.row(&format!(
        "SELECT current_setting('max_replication_slots'), count(*) + {needed} <= current_setting('max_replication_slots')::int \
         FROM pg_replication_slots WHERE NOT temporary"
    ))?;
    if are_free != "t" {
        fail!(
            "the source needs {needed} free slots to start, and the server has max_replication_slots = {most}; raise that, and restart it"
        );
    }
    Ok(())
}

/// Waits for the transactions that are open, and gives where the log is then.
fn make(wire: &mut Wire, name: &str, is_temporary: bool) -> Result<Lsn> {
    // A server that can see the client go then gives up, and does not make a slot for nobody.
    wire.execute(
        "DO $$BEGIN PERFORM set_config('client_connection_check_interval', '500', false); EXCEPTION WHEN OTHERS THEN NULL; END$$",
    )?;
    let [position] = wire.row(&format!(
        "SELECT lsn FROM pg_create_logical_replication_slot({name}, 'pgoutput', {is_temporary})"
    ))?;
    position.parse()
}

/// Makes the slot, in place of any of its name.
pub(super) fn create(wire: &mut Wire, slot: &str) -> Result<Lsn> {
    remove(wire, slot)?;
    make(wire, &escape_literal(slot), false)
}

/// Where a slot that was made now would start.
pub(super) fn fresh_start(wire: &mut Wire) -> Result<Lsn> {
    const NAME: &str = "'deltabus_start_' || pg_backend_pid()";
    let position = make(wire, NAME, true)?;
    wire.execute(&format!("SELECT pg_drop_replication_slot({NAME})")).map(|()| position)
}

pub(super) fn remove(wire: &mut Wire, slot: &str) -> Result<()> {
    const TRIES: usize = 100;
    let own = format!("FROM pg_replication_slots WHERE slot_name = {}", escape_literal(slot));
    // The server may take a moment to see that the source's connection has ended.
    for _ in 0..TRIES {
        if wire.rows::<0>(&format!("SELECT {own} AND active"))?.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    wire.execute(&format!("SELECT pg_drop_replication_slot(slot_name) {own}"))
}
