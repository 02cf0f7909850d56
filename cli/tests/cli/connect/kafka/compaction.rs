//! Topics that the broker's own cleaner compacts.

use deltabus_servers::KafkaClient;

use super::{assert_says, failure, shared, write_keyed};
use crate::fixture::wait_until;

/// A topic that is compacted all the time, and keeps no tombstone.
fn create(client: &KafkaClient, topic: &str, policy: &str) {
    let eager =
        [("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0"), ("delete.retention.ms", "0")];
    client.create(topic, 1, &[&eager[..], &[("cleanup.policy", policy)]].concat());
}

/// Writes `filler` again and again, since the newest segment is left alone, until an offset has no record.
fn compact_away(client: &KafkaClient, topic: &str, offset: i64, filler: (&str, &str)) {
    wait_until(|| {
        write_keyed(client, topic, &[filler]);
        client.read(topic).iter().all(|record| record.offset != offset)
    });
}

const FILLER: (&str, &str) = ("9", r#"{"n":9}"#);

#[test]
fn a_row_whose_tombstone_has_expired_unread_is_deleted_and_no_other_changes() {
    let (desk, client) = shared();
    create(&client, "forgetful", "compact");
    write_keyed(
        &client,
        "forgetful",
        &[("1", r#"{"n":1}"#), ("2", r#"{"n":2}"#), ("3", r#"{"n":3}"#)],
    );
    desk.sql("CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH ('store' = 'k', 'topic' = 'forgetful', 'bad.records' = 'set_aside')");
    desk.catch_up();
    write_keyed(&client, "forgetful", &[("2", ""), ("3", "bad")]);
    compact_away(&client, "forgetful", 3, FILLER);
    desk.catch_up();
    assert_eq!(
        desk.lines("SELECT operation, coalesce(new->id, old->id) FROM _SB_delta_t"),
        ["insert|1", "insert|2", "insert|3", "insert|9", "delete|2"]
    );
}

#[test]
fn expired_tombstones_fail_the_source_if_live_rows_expire_too() {
    let (desk, client) = shared();
    create(&client, "doubtful", "compact,delete");
    write_keyed(&client, "doubtful", &[("1", r#"{"n":1}"#), ("2", r#"{"n":2}"#)]);
    desk.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH ('store' = 'k', 'topic' = 'doubtful')",
    );
    desk.catch_up();
    write_keyed(&client, "doubtful", &[("2", "")]);
    client.expire("doubtful", 1);
    compact_away(&client, "doubtful", 2, FILLER);
    assert_says(&failure(&desk), "it is not known which rows were deleted");
    assert_eq!(desk.lines("SELECT id FROM t WHERE id = 1"), ["1"]);
}

#[test]
fn change_events_that_need_those_which_compaction_takes_are_refused() {
    let (desk, client) = shared();
    create(&client, "hiding", "compact");
    let event =
        |op: &str, note: &str| format!(r#"{{"op":"{op}","after":{{"id":1,"note":"{note}"}}}}"#);
    let table = |key: &str| {
        format!(
            "CREATE TABLE t (id INT {key}, note STRING) WITH ('store' = 'k', 'topic' = 'hiding', 'value.format' = 'debezium-json')"
        )
    };
    assert_says(&desk.refusal(&table("")), "declare its PRIMARY KEY");
    desk.sql(&table("PRIMARY KEY"));
    write_keyed(&client, "hiding", &[("1", &event("c", "old"))]);
    desk.catch_up();
    write_keyed(&client, "hiding", &[("1", &event("u", "new"))]);
    compact_away(&client, "hiding", 1, ("1", &event("u", "__debezium_unavailable_value")));
    assert_says(
        &failure(&desk),
        "note is unavailable, and its last value may have been compacted away",
    );
}
