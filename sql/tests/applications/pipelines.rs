//! Whole applications of several statements.

use crate::fixture::{Desk, catch_up, sorted};

const FILLS: &str = "CREATE STREAM fills (done BIGINT, trader VARCHAR, symbol VARCHAR)
    WITH ('topic' = 'fills', 'value.format' = 'json', 'timestamp' = 'done')";
const PROFILE: &str = "hired BIGINT, trader VARCHAR, grade VARCHAR, markets ARRAY<VARCHAR>,
    seat STRUCT<office VARCHAR, \"floor\" VARCHAR>";

fn reads(desk: &mut Desk, explain: &str) -> Vec<String> {
    let steps = desk.rows(explain);
    sorted(steps.iter().filter_map(|step| Some(step.split_once(" read ")?.1.trim().into())))
}

#[test]
fn a_filter_and_a_count_share_one_read_of_their_source() {
    const APPLICATION: &str = "BEGIN APPLICATION watch
        CREATE STREAM of_ines AS SELECT * FROM fills WHERE trader = 'ines';
        CREATE CHANGELOG activity AS SELECT symbol, count(trader) AS n FROM fills GROUP BY symbol;
    END APPLICATION";
    let mut desk = Desk::new(FILLS);
    assert_eq!(reads(&mut desk, &format!("EXPLAIN {APPLICATION}")), ["fills"]);
    desk.refuses("SELECT * FROM activity", "there is no table");
    desk.sql(APPLICATION);
    desk.feed(
        "INSERT INTO fills VALUES (1, 'ines', 'OIL'), (2, 'omar', 'OIL'), (3, NULL, 'GAS');
         INSERT INTO fills VALUES (4, 'ines', 'TIN')",
    );
    assert_eq!(desk.all("of_ines"), ["1 ines OIL", "4 ines TIN"]);
    assert_eq!(desk.all("activity"), ["GAS 0", "OIL 2", "TIN 1"]);
    assert_eq!(reads(&mut desk, "EXPLAIN APPLICATION watch"), ["fills"]);

    // Readers show only while they follow a writer's ring.
    desk.write("INSERT INTO fills VALUES (5, 'omar', 'TIN')");
    let mut job = desk.job("watch");
    catch_up(&mut job);
    let readers = desk.bus.status("sql").unwrap().readers;
    assert_eq!(format!("{readers:?}").matches("\"app-watch\"").count(), 1, "{readers:?}");
}

#[test]
fn later_statements_read_and_insert_into_what_earlier_ones_declare_and_derive() {
    let mut desk = Desk::new(FILLS);
    desk.sql(&format!(
        "BEGIN APPLICATION floor
           CREATE STREAM \"logins\" ({PROFILE})
             WITH ('topic' = 'logins', 'value.format' = 'json', 'timestamp' = 'hired');
           CREATE STREAM mirror AS SELECT * FROM fills;
           CREATE STREAM review AS SELECT trader, symbol FROM fills WHERE trader = 'ines' OR trader = 'kofi';
           INSERT INTO review SELECT trader, symbol FROM mirror;
           CREATE STREAM fresh AS SELECT f.trader AS who, l.grade, f.symbol, l.markets[1] AS main
             FROM fills f JOIN \"logins\" l WITHIN 3 seconds ON f.trader = l.trader;
           CREATE STREAM upstairs AS SELECT trader, seat->office, markets[2] AS other
             FROM \"logins\" WHERE seat->floor = 'top';
         END APPLICATION"
    ));
    desk.feed(
        "INSERT INTO logins VALUES (1000, 'ines', 'senior', ARRAY['ICE', 'LME'], ('Oslo', 'top')),
                                   (1000, 'omar', 'junior', ARRAY['CME'], ('Doha', 'low'));
         INSERT INTO fills VALUES (2000, 'ines', 'OIL'), (4000, 'omar', 'GAS'), (4001, 'omar', 'TIN')",
    );
    assert_eq!(desk.all("mirror"), desk.all("fills"));
    assert_eq!(desk.all("review"), ["ines OIL", "ines OIL", "omar GAS", "omar TIN"]);
    assert_eq!(desk.all("fresh"), ["ines senior OIL ICE", "omar junior GAS CME"]);
    assert_eq!(desk.all("upstairs"), ["ines Oslo LME"]);
    assert_eq!(reads(&mut desk, "EXPLAIN APPLICATION floor"), ["fills", "logins"]);
}

#[test]
fn virtual_relations_feed_windows_temporal_joins_and_self_joins_and_are_never_stored() {
    let mut desk = Desk::new(FILLS);
    desk.sql(&format!(
        "BEGIN APPLICATION surveillance
           CREATE CHANGELOG staff ({PROFILE}, PRIMARY KEY(trader)) WITH ('topic' = 'staff',
             'key.format' = 'json', 'key.type' = 'STRUCT<trader VARCHAR>', 'value.format' = 'json',
             'timestamp' = 'hired');
           CREATE VIRTUAL STREAM virtual.public.human AS SELECT * FROM fills WHERE trader <> 'robot';
           CREATE CHANGELOG pace WITH ('topic.partitions' = 2, 'topic.replicas' = 3) AS
             SELECT window_start, window_end, trader, count(symbol) AS n
             FROM TUMBLE(virtual.public.human, SIZE 20 SECONDS) GROUP BY window_start, window_end, trader;
           CREATE VIRTUAL STREAM virtual.public.placed AS
             SELECT h.trader, h.symbol, s.grade, s.markets[1] AS main, s.seat->office AS office
             FROM virtual.public.human h JOIN staff s ON s.trader = h.trader;
           CREATE CHANGELOG crowded AS SELECT symbol, count(DISTINCT trader) AS n FROM virtual.public.placed
             WHERE grade = 'senior' GROUP BY symbol HAVING count(DISTINCT trader) > 1;
           CREATE STREAM echoes AS SELECT a.symbol, a.office AS here, a.main, b.office AS there
             FROM virtual.public.placed a JOIN virtual.public.placed b WITHIN 2 SECONDS ON a.symbol = b.symbol
             WHERE (a.trader <> b.trader);
         END APPLICATION"
    ));
    desk.feed(
        "INSERT INTO staff VALUES (0, 'ines', 'senior', ARRAY['ICE'], ('Oslo', 'top')),
                                  (0, 'omar', 'junior', ARRAY['CME'], ('Doha', 'low'));
         INSERT INTO staff VALUES (15000, 'omar', 'senior', ARRAY['CME'], ('Lima', 'top'));
         INSERT INTO fills VALUES (1000, 'ines', 'OIL'), (1500, 'robot', 'OIL'), (3000, 'omar', 'OIL');
         INSERT INTO fills VALUES (19000, 'ines', 'TIN'), (19500, 'ines', 'TIN'), (25000, 'omar', 'TIN');
         INSERT INTO staff VALUES (60000, 'kofi', 'junior', NULL, NULL)",
    );
    assert_eq!(desk.all("pace"), ["0 20000 ines 3", "0 20000 omar 1", "20000 40000 omar 1"]);
    assert_eq!(desk.all("crowded"), ["TIN 2"]);
    assert_eq!(desk.all("echoes"), ["OIL Doha CME Oslo", "OIL Oslo ICE Doha"]);

    let stored = desk.bus.tables("app-surveillance").unwrap();
    let stored = stored.iter().filter(|table| !table.is_bookkeeping()).map(|table| table.name());
    assert_eq!(Vec::from_iter(stored), ["pace", "crowded", "echoes"]);
    let steps = desk.rows("EXPLAIN APPLICATION surveillance");
    assert_eq!(steps.iter().filter(|step| step.contains("temporal join")).count(), 1);
    desk.refuses("SELECT * FROM virtual.public.human", "only inside its application");
    desk.refuses("CREATE STREAM x AS SELECT * FROM virtual.public.human", "there is no virtual");
}

#[test]
fn a_virtual_changelog_is_keyed_and_is_joined_as_it_was() {
    let mut desk = Desk::new(
        "CREATE STREAM quotes (t BIGINT, symbol VARCHAR, mid INT) WITH ('timestamp' = 't');
         CREATE STREAM fills (t BIGINT, symbol VARCHAR) WITH ('timestamp' = 't');
         BEGIN APPLICATION costs
           CREATE VIRTUAL CHANGELOG virtual.public.mids WITH ('key.columns' = 'symbol') AS SELECT * FROM quotes;
           CREATE STREAM marked AS SELECT f.t, m.mid FROM fills f JOIN virtual.public.mids m ON f.symbol = m.symbol;
         END APPLICATION",
    );
    desk.feed(
        "INSERT INTO quotes VALUES (10, 'OIL', 70); INSERT INTO quotes VALUES (20, 'OIL', 71);
         INSERT INTO fills VALUES (9, 'OIL'), (19, 'OIL'), (20, 'OIL'); INSERT INTO quotes VALUES (20000, 'TIN', 1)",
    );
    assert_eq!(desk.all("marked"), ["19 70", "20 71"]);
}

#[test]
fn an_event_that_matches_several_rows_gives_one_block_of_them() {
    let mut desk = Desk::new(
        "CREATE TABLE alerts (id INT PRIMARY KEY, symbol VARCHAR, phone INT);
         CREATE STREAM halts (symbol VARCHAR, reason INT);
         CREATE STREAM calls AS SELECT h.symbol symbol, a.phone phone
           FROM halts h INNER JOIN alerts a ON h.symbol = a.symbol",
    );
    desk.feed(
        "INSERT INTO alerts VALUES (1, 'OIL', 11), (2, 'OIL', 12), (3, 'GAS', 13), (4, 'OIL', 14);
         INSERT INTO halts VALUES ('OIL', 0);
         DELETE FROM alerts WHERE symbol = 'OIL';
         INSERT INTO halts VALUES ('OIL', 0);
         INSERT INTO halts VALUES ('GAS', 0)",
    );
    let calls: Vec<_> =
        desk.blocks("app-calls").iter().map(|block| block.1["calls"].join(", ")).collect();
    assert_eq!(calls, ["1: - > OIL 11, 2: - > OIL 12, 3: - > OIL 14", "4: - > GAS 13"]);
}

#[test]
fn one_run_catches_up_a_chain_of_applications_whatever_the_order_of_their_names() {
    let mut desk = Desk::new(
        "CREATE TABLE lots (id INT PRIMARY KEY, book INT, size INT);
         CREATE MATERIALIZED VIEW c AS SELECT book, sum(size) AS size FROM lots GROUP BY book;
         CREATE DYNAMIC TABLE b AS SELECT * FROM c WHERE size > 5;
         CREATE CHANGELOG a AS SELECT count(*) AS books, max(size) AS largest FROM b",
    );
    desk.run();
    assert_eq!(desk.all("a"), ["0 null"]);
    desk.feed("INSERT INTO lots VALUES (1, 1, 4), (2, 1, 4), (3, 2, 9), (4, 3, 1)");
    assert_eq!(desk.all("a"), ["2 9"]);
    desk.feed("DELETE FROM lots WHERE id = 3");
    assert_eq!(desk.all("a"), ["1 8"]);
    desk.refuses("DROP APPLICATION c", "application b reads it");
}
