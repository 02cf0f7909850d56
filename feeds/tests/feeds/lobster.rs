use deltabus_feeds::Error;

use crate::fixture::{Fixture, file};

const NAME: &str = "MSFT_2012-06-21_34200000_57600000_message_1.csv";
const ROWS: &str = "\
34200.000000001,1,11,100,310400,1
34200.000000001,1,12,100,310400,1
34200.5,1,13,50,310500,-1
34201,2,11,10,310400,1
34202,4,12,30,310400,1
34202,5,0,7,310450,-1
34203,3,13,50,310500,-1
34204,4,99,5,310300,1
34205,7,0,0,-1,-1
";

#[test]
fn the_rows_of_one_timestamp_are_a_block_however_the_lines_end() {
    let spaced = format!("\u{feff}\n{}", ROWS.replace(',', " , ").replace('\n', ",null\r\n\r\n"));
    for content in [ROWS, ROWS.trim_end(), &spaced] {
        let bus = Fixture::new();
        let summary = bus.feed(file(NAME, content).unwrap()).unwrap();
        assert_eq!(bus.books(), ["MSFT bid 31.04 11:90 12:70"]);
        assert_eq!(bus.trades(), ["ask 30@31.04 #12", "bid 7@31.045 #0", "ask 5@31.03 #99"]);
        assert_eq!((summary.messages, summary.blocks, summary.unknown_orders), (9, 7, 1));
        // 09:30:05 in New York, in summer.
        assert_eq!(bus.replica("feed-0").0.time().as_nanos(), 1_340_285_405_000_000_000);
    }
}

#[test]
fn a_bad_row_is_an_error_that_names_its_line_and_cause() {
    for (row, reason) in [
        ("34206,1,14,100,31.04,1", "price in ten-thousandths"),
        ("34206,1,1.4E+07,100,310400,1", "order id"),
        ("34206,1,14,-5,310400,1", "size"),
        ("34206,9,14,100,310400,1", "the type is 9"),
        ("34206,1,14,100,310400,0", "direction"),
        ("99999,1,14,100,310400,1", "time of day"),
        ("34206,1,14", "the direction is missing"),
        (&"9".repeat(5_000), "over 4 KiB"),
    ] {
        let error = Fixture::new().feed(file(NAME, format!("{ROWS}{row}\n")).unwrap()).unwrap_err();
        assert!(
            matches!(&error, Error::Malformed { location, cause, .. } if location == "line 10" && cause.contains(reason)),
            "{error}"
        );
    }
}
