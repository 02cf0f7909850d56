//! Groups come and go, and take each other's places.

use crate::fixture::Desk;

#[test]
fn a_group_in_the_place_of_another_has_nothing_of_it_whatever_its_key() {
    const MOST: u64 = u64::MAX;
    let mut desk = Desk::new(
        "CREATE TABLE t (k BIGINT UNSIGNED, v INT);
         CREATE CHANGELOG x AS SELECT k, count(*) AS n, max(v) AS top FROM t GROUP BY k",
    );
    desk.feed(&format!("INSERT INTO t VALUES (1, 10), (NULL, 20), ({MOST}, 30), (2, 40)"));
    desk.feed(&format!(
        "DELETE FROM t WHERE v < 40;
         INSERT INTO t VALUES ({MOST}, 1), (3, 2), (NULL, 3), (1, 4), (2, 5), ({MOST}, 6)"
    ));
    assert_eq!(desk.all("x"), ["1 1 4", &format!("{MOST} 2 6"), "2 2 40", "3 1 2", "null 1 3"]);
}
