//! `COPY`, with files as people save them.

use crate::fixture::Fixture;

const TABLE: &str = "id INT PRIMARY KEY, full_name STRING, price DECIMAL(9, 3), day DATE";
const ROWS: [&str; 2] = ["1 Zoë, Ltd 1250.500 2024-01-31", "2 NULL -1.250 2024-02-01"];

/// The rows of a new table after it has loaded a file, and the warnings; or the error.
fn load(
    fixture: &mut Fixture,
    columns: &str,
    file: impl AsRef<[u8]>,
    statement: &str,
) -> Result<(Vec<String>, String), String> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    let (listed, options) = statement.split_once("FROM").unwrap_or(("", statement));
    let outcome = fixture.session.execute(&format!(
        "CREATE OR REPLACE TABLE t ({columns}); COPY t {listed} FROM '{}' {options}",
        saved.path().display()
    ));
    let rows = fixture.run("SELECT * FROM t ORDER BY 1");
    assert_eq!(outcome.as_ref().map_or(Some(0), |done| done.changed()), Some(rows.len() as u64));
    outcome.map(|done| (rows, done.warnings().join("\n"))).map_err(|error| error.to_string())
}

#[test]
fn every_way_to_save_a_table_gives_the_same_rows() {
    let mut fixture = Fixture::new();
    let clean = "id,full_name,price,day\n1,\"Zoë, Ltd\",1250.5,2024-01-31\n2,,-1.250,2024-02-01\n";
    let body = clean.split_once('\n').unwrap().1;
    let utf16 =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(load(&mut fixture, TABLE, utf16, "").unwrap().0, ROWS);
    for (file, options, warning) in [
        (clean, "", ""),
        (body, "", ""),
        (clean.trim_end(), "WITH (FORMAT csv, HEADER true)", ""),
        (
            &format!("\u{feff}{}\r\n\u{1a}", clean.replace('\n', "\r\n")),
            "DELIMITER ',' CSV HEADER",
            "",
        ),
        (&clean.replace('\n', "\r"), "", ""),
        (&clean.replace('\n', ",\n"), "", ""),
        (&format!("a,b,c,d\n{body}"), "(HEADER)", ""),
        (&format!("id,who,price,day\n{body}"), "(HEADER)", ""),
        (&format!("Limits, by desk\n\n{clean}"), "", "before the header, on line 3"),
        (&format!("{clean},,,\n\u{feff}id,full_name,price,day\n"), "", "every cell is empty"),
        ("Day;PRICE;Full Name;ID\n31.01.2024;1.250,5;Zoë, Ltd;1\n01.02.2024;-1,250;;2", "", ""),
        ("1\tZoë, Ltd\t1,250.50\t1/31/2024\n2\t\t(1.250)\t2/1/2024", "", ""),
        ("1|Zoë, Ltd|1 250,5|31/01/2024\n2||−1,25|01/02/2024", "", ""),
        (" 1 , \"Zoë, Ltd\" , 1.2505E+03 , \"Jan 31, 2024\"\n2, , -1.25, 1-Feb-2024 ", "", ""),
        ("1:Zoë, Ltd:1250.5:20240131\n2:NA:-1.25:2024/02/01", "(DELIMITER ':', NULL 'NA')", ""),
        (
            ",id,full_name,price,day,desk\n0,1.0,\"Zoë, Ltd\",1250.5,2024-01-31 00:00:00,a\n1,2.0,,-1.25,2024-02-01,b",
            "",
            "passed over: desk",
        ),
    ] {
        let (rows, warnings) = load(&mut fixture, TABLE, file, options).expect(file);
        assert_eq!(rows, ROWS, "{file}");
        assert!(
            warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
            "{file}: {warnings}"
        );
    }
}

#[test]
fn what_is_ambiguous_is_refused_until_an_option_decides() {
    let mut fixture = Fixture::new();
    for (columns, file, message, options, row) in [
        (
            "a INT, b DECIMAL",
            "1;1.250",
            "may be 1.250 or 1250",
            "(DECIMAL_SEPARATOR ',')",
            "1 1250",
        ),
        (
            "a INT, b DECIMAL",
            "1,\"1,250\"",
            "may be 1250 or 1.250",
            "(DECIMAL_SEPARATOR '.')",
            "1 1250",
        ),
        ("a DATE", "01/02/2024", "give DATE_ORDER", "(DATE_ORDER 'dmy')", "2024-02-01"),
        ("a INT, b DECIMAL", "1;2,5", "give DELIMITER", "(DELIMITER ';')", "1 2.5"),
        ("a STRING, b STRING", "x,y", "give HEADER", "(HEADER false)", "x y"),
        ("a INT, b INT", "1,N/A", "give NULL 'N/A'", "(NULL 'N/A')", "1 NULL"),
        ("a INT, b INT DEFAULT 7", "a,c\n1,2", "has c, and lacks b", "(a) FROM", "1 7"),
    ] {
        let error = load(&mut fixture, columns, file, "").unwrap_err();
        assert!(error.contains(message), "{file}: {error}");
        assert_eq!(load(&mut fixture, columns, file, options).unwrap().0, [row]);
    }
}

#[test]
fn a_bad_row_is_named_by_its_line_and_nothing_is_loaded() {
    let mut fixture = Fixture::new();
    for (row, message) in [
        (&b"2,b,1"[..], "line 4: it has 3 cells, where 4 are expected"),
        (b"2,b,1,,9", "line 4: it has 5 cells"),
        (b"2,\"b,1,\n3,c,1,", "line 4: a quote is not closed"),
        (b"2,\"b\"c,1,", "line 4: a quote is not closed"),
        (b"1,b,1,", "line 4: table t already has the key"),
        (b",b,1,", "line 4: cannot write to t"),
        (b"2,b,$5,", "line 4: column price: \"$5\" is not a number"),
        (b"2,b,1.0005,", "line 4: column price: 1.0005 would lose digits"),
        (b"1.61136E+07,b,1,", "line 4: column id: 1.61136E+07 may have lost digits"),
        (b"2,b,1,31/01/24", "line 4: column day: \"31/01/24\" is not a date"),
        (b"2,b,1,2024-01-31 09:30", "would lose its time of day"),
        (b"2,Zo\xeb,1,", "line 4 is not UTF-8"),
    ] {
        let file = [b"id,full_name,price,day\r\n1,\"two\r\nlines\",1,\r\n", row].concat();
        let error = load(&mut fixture, TABLE, file, "").unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    fixture.fails("COPY t FROM 'no such file'", "no such file: cannot read it");
    fixture.fails("COPY t TO 'file'", "deltabus export");
    fixture.fails("COPY t FROM 'file' (QUOTE '~')", "the option QUOTE is not supported");
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len(513 << 20).unwrap();
    fixture.fails(&format!("COPY t FROM '{}'", large.path().display()), "larger than 512 MiB");
}

#[test]
fn a_time_is_in_its_own_zone_or_else_in_that_of_the_statement() {
    let file = "2024-01-31T14:30:00Z\n2024-01-31 15:30:00.000+01:00\n1/31/2024 9:30 AM\n31.01.2024 09:30\n\
        2024-01-31 23:30:00 Asia/Tokyo\n2024-01-31T09:30:00";
    let loaded = load(&mut Fixture::new(), "at TIMESTAMP", file, "(TIMEZONE 'America/New_York')");
    assert_eq!(loaded.unwrap().0, ["2024-01-31T14:30:00.000000000Z"; 6]);
}

#[test]
fn only_the_marks_of_spreadsheets_are_taken_off_text() {
    let mut fixture = Fixture::new();
    let file = "a\n'007\n'tis\n=\"008\"\n\" x \"\n\"\"\n''=1\nNA\n5\" disk";
    let marked = ["", " x ", "'=1", "'tis", "007", "008", "5\" disk", "NA"];
    assert_eq!(load(&mut fixture, "a STRING", file, "").unwrap().0, marked);
    let raw = ["", " x ", "''=1", "'007", "'tis", "5\" disk", "=\"008\"", "NA"];
    assert_eq!(load(&mut fixture, "a STRING", file, "(RAW_TEXT)").unwrap().0, raw);
}

#[test]
fn a_file_without_a_column_or_without_rows_loads_with_a_warning() {
    let mut fixture = Fixture::new();
    for (file, rows, warning) in
        [("a\n1", &["1 7"][..], "lacks b"), ("a,b", &[], "has no rows"), ("", &[], "has no rows")]
    {
        let loaded = load(&mut fixture, "a INT, b INT DEFAULT 7", file, "").unwrap();
        assert!(loaded.0 == rows && loaded.1.contains(warning), "{file}: {loaded:?}");
    }
}
