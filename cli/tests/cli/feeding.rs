//! Files as people have them, from `cli/tests/cases`. A book is right, or says that it is not, or its file is refused.

use std::fs;

use serde_json::{Value, json};

use crate::fixture::Desk;

const ABCD: &str = "ABCD_2012-06-21_34200000_57600000_message_1.csv";
const WXYZ: &str = "WXYZ_2012-06-21_34200000_57600000_message_1.csv";

fn desk() -> Desk {
    let desk = Desk::new();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), desk.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    desk
}

/// The books that have levels or a flag, each as `SYMBOL@venue bids / asks` with those flags.
fn books(desk: &Desk, arguments: &str) -> Vec<String> {
    let outline = |book: &Value| {
        let text = |value: &Value| value.as_str().unwrap_or("all").to_owned();
        let [bids, asks] = ["bids", "asks"].map(|side| {
            let levels = book[side].as_array().unwrap().iter();
            levels
                .map(|level| format!(" {}x{}", text(&level["price"]), text(&level["size"])))
                .collect::<String>()
        });
        let state = (book["state"] != "trading").then(|| text(&book["state"]));
        let flags =
            ["stale", "crossed"].into_iter().filter(|&flag| book[flag] == true).map(String::from);
        let flags: String = state.into_iter().chain(flags).map(|flag| format!(" {flag}")).collect();
        format!("{}@{}{bids} /{asks}{flags}", text(&book["symbol"]), text(&book["venue"]))
    };
    let all = desk.json(&format!("book {arguments}"));
    all.iter().map(outline).filter(|book| book.split(' ').count() > 2).collect()
}

#[test]
fn each_case_gives_its_right_books() {
    let desk = desk();
    let pair = format!("{ABCD} {}", ABCD.replace("message", "orderbook"));
    let quotes =
        ["10.01x30 / 10.05x200", "10.02x40 / 10.05x200", "10x500 / 10.05x200", "10x500 / 10.06x70"];
    let quotes = quotes.map(|quote| format!("ABCD@XNAS {quote}"));
    let cases: [(&str, &str, &[&str]); _] = [
        (&pair, "--history", &quotes.each_ref().map(String::as_str)),
        (&format!("{ABCD} {WXYZ} --symbol ABCD"), "", &[&quotes[3]]),
        ("ABCD_2012-06-21_row-numbers.csv", "", &["ABCD@XNAS 10.01x30 / 10.03x40"]),
        (
            "01302020.NASDAQ_ITCH50 20200130.PSX_ITCH_50",
            "",
            &["ABCD@XNAS 10x100 /", "ABCD@XPSX 9.99x300 /"],
        ),
        (
            "ABCD_01302020.itch WXYZ_01302020.itch",
            "",
            &["ABCD@XNAS 10x100 /", "WXYZ@XNAS / 50x200"],
        ),
        ("closing-zero_01302020.itch", "", &["ABCD@XNAS 10x100 /"]),
        ("two-halts_01302020.itch", "", &["ABCD@XNAS / halted"]),
        ("not-in-spin_01302020.itch", "", &["WXYZ@XNAS 10x100 / halted"]),
        ("snapshot-without-last.csv", "--at 2024-01-02T01:00:00Z", &["ABH4@GLBX 100x5 / 101x7"]),
        ("maybe-bad-book.csv", "", &["ABH4@GLBX 100x5 / 101x7 stale"]),
        ("top-of-book.csv", "", &["ABH4@GLBX 99x3 / 102x7"]),
        ("last-per-instrument.csv", "ABH4 --history", &["ABH4@GLBX 100x5 /", "ABH4@GLBX 101x5 /"]),
        ("whole-prices.csv --price-scale 0", "", &["ABH4@GLBX 38000x2 /"]),
        ("far-future.csv", "--at 2024-01-02T00:00:25Z", &["AB-CD@venue 100x3 /"]),
        ("float-noise.csv", "", &["AB-CD@venue 100x0.3 /"]),
        ("crossed-levels.csv", "", &["AB-CD@venue 102x1 100x1 / 101x1 103x1 crossed"]),
        ("crossed-levels.csv --uncross", "", &["AB-CD@venue 102x1 100x1 / 103x1"]),
        ("depth-two.csv --book-depth 2", "", &["AB-CD@venue 100x1 98x1 /"]),
    ];
    for (bus, (files, flags, right)) in cases.into_iter().enumerate() {
        let fed = desk.run(&format!("feed {bus} {files} --ring-size 64KiB"));
        assert!(fed.status.success(), "{files}: {}", String::from_utf8_lossy(&fed.stderr));
        assert_eq!(books(&desk, format!("{bus} {flags}").trim_end()), right, "{files}");
    }
}

#[test]
fn a_second_stock_of_the_day_keeps_its_times_in_a_later_run() {
    let desk = desk();
    desk.text(&format!("feed bus {ABCD} --strict"));
    desk.text(&format!("feed bus {WXYZ} --strict"));
    assert_eq!(
        books(&desk, "bus WXYZ --at 2012-06-21T13:30:00.2Z"),
        ["WXYZ@XNAS 50x10 / 50.01x10"]
    );
}

#[test]
fn what_was_changed_is_counted_and_what_is_in_doubt_is_refused_with_its_flag() {
    let desk = desk();
    assert_eq!(desk.json("feed noise float-noise.csv")[0]["rounded"], 1);
    let warned = desk.run("feed lone far-future.csv");
    assert!(
        String::from_utf8_lossy(&warned.stderr)
            .contains("far-future.csv, line 3: its time lies far")
    );
    assert!(desk.error("feed bus whole-prices.csv", 1).contains("--price-scale"));
    fs::rename(desk.path("two-halts_01302020.itch"), desk.path("day.itch")).unwrap();
    assert!(desk.error("feed bus day.itch", 1).contains("--date"));
}

#[test]
fn a_last_value_that_may_be_cut_off_is_taken_with_a_warning() {
    let desk = desk();
    let rows = "exchange,symbol,local_timestamp,is_snapshot,side,price,amount\nx,A,1704153600000000,true,bid,100,25";
    for (bus, end) in [("ended", "\n"), ("unended", "")] {
        fs::write(desk.path("rows.csv"), format!("{rows}{end}")).unwrap();
        let log = String::from_utf8(desk.run(&format!("feed {bus} rows.csv")).stderr).unwrap();
        assert_eq!(
            log.contains("\"25\" ends its file without a line end"),
            end.is_empty(),
            "{log}"
        );
        assert_eq!(books(&desk, bus), ["A@x 100x25 /"]);
    }
}

#[test]
fn a_consolidated_book_says_which_venues_it_leaves_out() {
    let desk = desk();
    desk.text("feed bus maybe-bad-book.csv --venue EAST");
    desk.text("feed bus top-of-book.csv --venue WEST");
    assert_eq!(books(&desk, "bus --consolidated"), ["ABH4@all 99x3 / 102x7"]);
    assert_eq!(
        desk.json("book bus --consolidated")[0]["leftOut"],
        json!([{"venue": "EAST", "reason": "stale"}])
    );
    assert!(desk.text("book bus --consolidated").contains("without EAST (stale)"));
    assert_eq!(
        books(&desk, "bus --consolidated --all-venues"),
        ["ABH4@all 100x5 99x3 / 101x7 102x7 stale"]
    );
}
