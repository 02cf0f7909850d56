//! The README's examples, and the SQL of the pages on connectors. The SQL crate runs that of its own pages.

use std::fs;

use crate::fixture::{Desk, SMALL};

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn examples(page: &str, language: &str) -> String {
    let text = read(page);
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect()
}

#[test]
fn the_readmes_program_is_an_example_that_is_run() {
    let program = read("core/examples/first_table.rs").replace("#[rustfmt::skip]\n", "");
    assert_eq!(program.split_once("\n\n").unwrap().1, examples("README.md", "rust"));
}

#[test]
fn the_readmes_query_runs() {
    let desk = Desk::new();
    let commands = examples("README.md", "sh");
    desk.text(&format!("feed bus {SMALL}"));
    let query =
        commands.lines().find_map(|line| line.strip_prefix("deltabus sql desk -c ")).unwrap();
    let bids = &desk.sql(query.trim_matches('\''))[0];
    assert_eq!((&bids["count(*)"], &bids["sum(size)"]), (&3.into(), &"115".into()));
}

#[test]
fn the_tutorials_code_is_that_of_the_desk_and_its_commands_parse() {
    let files = ["manager", "session", "strategy", "audit"];
    let desk: String = files.map(|file| read(&format!("examples/desk/src/{file}.rs"))).concat();
    let words = |code: &str| code.split_whitespace().collect::<String>();
    for line in examples("docs/tutorial.md", "rust").lines() {
        assert!(words(&desk).contains(&words(line)), "{line}");
    }
    let commands = examples("docs/tutorial.md", "sh");
    for line in commands.lines().filter_map(|line| line.strip_prefix("deltabus ")) {
        let (name, flags) = line.split_once(' ').unwrap();
        let help = Desk::new().text(&format!("{name} --help"));
        assert!(
            flags.split(' ').all(|word| !word.starts_with("--") || help.contains(word)),
            "{line}"
        );
    }
}

#[test]
fn no_other_page_has_sql() {
    let mut pages: Vec<_> = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| !examples(&format!("docs/{name}"), "sql").is_empty())
        .collect();
    pages.sort();
    assert_eq!(
        pages,
        [
            "applications.md",
            "change-capture.md",
            "dialects.md",
            "kafka.md",
            "sql.md",
            "time-series.md",
            "volumes.md"
        ]
    );
}

/// Runs a page's statements with the test's own servers in place of those that it names.
#[cfg(any(feature = "postgres", feature = "kafka", feature = "volume"))]
fn run(desk: &Desk, page: &str, replacements: &[(&str, &str)]) {
    let statements = replacements.iter().fold(examples(page, "sql"), |text, (named, own)| {
        assert!(text.contains(named), "{named}");
        text.replace(named, own)
    });
    desk.sql(&statements);
    desk.text("run bus --until-idle");
}

#[cfg(feature = "postgres")]
#[test]
fn the_sql_of_change_capture_runs() {
    let desk = Desk::new();
    let server = deltabus_servers::Postgres::start(&[]);
    server.sql(
        "CREATE ROLE deltabus SUPERUSER LOGIN PASSWORD 'p';
         CREATE TABLE accounts (id int PRIMARY KEY, name text, credit int); INSERT INTO accounts VALUES (1, 'a', 2);
         CREATE TABLE cash (id int PRIMARY KEY); CREATE SCHEMA ledger; CREATE TABLE ledger.positions (id int PRIMARY KEY, qty int)",
    );
    let address = format!("127.0.0.1:{}/postgres", server.port);
    let password = desk.password_option("p");
    let replacements =
        [("db.example.com/books", &*address), ("'password.env' = 'BOOKS_PASSWORD'", &password)];
    run(&desk, "docs/change-capture.md", &replacements);
    assert_eq!(desk.sql("SELECT owner FROM accounts")[0]["owner"], "a");
}

#[cfg(feature = "kafka")]
#[test]
fn the_sql_of_kafka_runs() {
    let desk = Desk::new();
    let broker = deltabus_servers::Kafka::start();
    let client = broker.client();
    ["limits", "ora.DESK.ACCOUNTS", "fills", "quotes"]
        .iter()
        .for_each(|topic| client.create(topic, 1, &[]));
    let producer = client.producer(&[]);
    producer.send("limits", 0, None, Some(r#"{"account":7,"amount":1}"#));
    producer.flush();
    run(&desk, "docs/kafka.md", &[("127.0.0.1:9092", &broker.address)]);
    assert_eq!(client.read("limit-changes").len(), 1);
}

#[cfg(feature = "volume")]
#[test]
fn the_sql_of_volumes_runs() {
    use deltabus_servers::S3;

    let desk = Desk::new();
    let server = S3::start();
    server.put("market", b"");
    server.put("market/ticks/day", b"x");
    fs::create_dir(desk.path("drops")).unwrap();
    fs::write(desk.path("secret"), S3::SECRET).unwrap();
    let folder = desk.path("drops");
    let replacements = [
        ("/srv/drops", folder.to_str().unwrap()),
        ("https://s3.example.com", &server.endpoint),
        ("eu-west-1", S3::REGION),
        ("LAKE_KEY_ID", S3::KEY_ID),
        ("PASSWORD_ENV = 'LAKE_KEY'", "PASSWORD_FILE = 'secret'"),
    ];
    run(&desk, "docs/volumes.md", &replacements);
    assert_eq!(desk.sql("SELECT relative_path FROM ticks")[0]["relative_path"], "day");
}
