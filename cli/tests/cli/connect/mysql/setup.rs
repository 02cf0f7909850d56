use std::collections::BTreeSet;

use deltabus_servers::{Certificates, Mariadb};

use super::shop::{EVENTS, PASSWORD, Shop, assert_has};
use crate::fixture::{skipped, wait_until};
use crate::namespaces::Hosts;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)";
const POLLING: &str = ", 'mode' = 'polling', 'polling.column' = 'id'";

#[test]
fn a_wrong_setting_of_the_server_is_named_when_a_source_is_created() {
    let mut shop = Shop::alone(&[]);
    shop.db(TABLE);
    let refusal = |shop: &Shop, options: &str| shop.refusal(&shop.source("t", "t", options));
    let compression =
        if Mariadb::is_mysql() { "binlog_transaction_compression" } else { "log_bin_compress" };
    for (name, wrong, right) in [
        ("binlog_format", "MIXED", "ROW"),
        ("binlog_row_image", "MINIMAL", "FULL"),
        (compression, "ON", "OFF"),
    ] {
        shop.db(&format!("SET GLOBAL {name} = {wrong}"));
        assert_has(&refusal(&shop, ""), &format!("{name} = {wrong}; set {name} = '{right}'"));
        shop.db(&format!("SET GLOBAL {name} = {right}"));
    }
    assert_has(&refusal(&shop, ", 'database.server.id' = '1'"), "the server's own server_id");

    let ignoring = format!("binlog_ignore_db={}", shop.database);
    for (setting, named) in
        [(ignoring.as_str(), "binlog_ignore_db"), ("skip_log_bin", "log_bin = OFF")]
    {
        let server = shop.server_mut();
        server.crash();
        server.settings.push(setting.into());
        server.settings.push(if Mariadb::is_mysql() { "tls_version=" } else { "skip_ssl" }.into());
        server.resume();
        assert_has(&refusal(&shop, ""), named);
    }
    assert_has(&refusal(&shop, ", 'ssl.mode' = 'require'"), "does not offer TLS");
    // Polling needs neither.
    shop.create("t", "t", POLLING);
    shop.catch_up();
    shop.assert_same("SELECT * FROM t");
}

#[test]
fn a_missing_privilege_or_an_unfit_table_is_named_when_a_source_is_created() {
    let shop = Shop::shared();
    shop.db(&format!("{TABLE}; CREATE USER new@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'"));
    let create = shop.source("t", "t", "").replace("'cdc', 'password", "'new', 'password");
    let mut steps = vec![
        ("GRANT SELECT", "INSERT ON t"),
        ("SELECT command denied", "SELECT (id) ON t"),
        ("GRANT REPLICATION CLIENT", "REPLICATION CLIENT ON *.*"),
        ("SELECT command denied", "SELECT ON t"),
        ("GRANT REPLICATION SLAVE", "REPLICATION SLAVE ON *.*"),
    ];
    if Mariadb::is_mysql() {
        steps.insert(3, ("GRANT LOCK TABLES", "RELOAD ON *.*"));
    }
    for (named, privilege) in steps {
        assert_has(&shop.refusal(&create), named);
        shop.db(&format!("GRANT {privilege} TO new@'127.0.0.1'"));
    }
    shop.sql(&create);
    shop.catch_up();
    shop.assert_same("SELECT * FROM t");

    shop.db(
        "CREATE TABLE plain (a INT) ENGINE = MyISAM; CREATE VIEW seen AS SELECT * FROM t;
         CREATE TABLE child (id INT, CONSTRAINT parent FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
    );
    let mut unfit = vec![
        ("none", "check 'table.name'"),
        ("T", "check 'table.name'"),
        ("plain", "InnoDB"),
        ("seen", "VIEW"),
    ];
    if !Mariadb::is_mysql() {
        shop.db("CREATE TABLE past (a INT) WITH SYSTEM VERSIONING; CREATE TABLE packed (a TEXT COMPRESSED)");
        unfit.extend([("past", "SYSTEM VERSIONED"), ("packed", "COMPRESSED")]);
    }
    for (table, named) in unfit {
        assert_has(&shop.refusal(&shop.source("u", table, "")), named);
    }
    assert_has(&shop.warnings(&shop.source("child", "child", "")), "foreign key `parent`");
}

#[test]
fn tls_is_verified_and_the_password_is_kept_nowhere() {
    let shop = Shop::shared();
    shop.db(&format!(
        "{TABLE}; CREATE USER safe@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' REQUIRE SSL;
         GRANT SELECT, RELOAD, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO safe@'127.0.0.1'"
    ));
    let create = |options: &str| {
        shop.source("t", "t", options).replace("'cdc', 'password", "'safe', 'password")
    };
    let trusting = |certificates: &Certificates| {
        format!(", 'ssl.ca' = '{}'", certificates.authority.display())
    };
    let mut said = String::new();
    for (options, named) in [
        (", 'ssl.mode' = 'disabled'".into(), "denied"),
        (", 'ssl.mode' = 'verify-full'".into(), "certificate"),
        (trusting(&Certificates::new(&shop.path(""))), "certificate"),
        (", 'ssl.ca' = 'none.pem'".into(), "none.pem"),
        (format!(", 'password' = '{PASSWORD}'"), "password.env"),
    ] {
        let refusal = shop.refusal(&create(&options));
        assert_has(&refusal, named);
        said += &refusal;
    }
    shop.sql(&create(&trusting(&shop.server.certificates)));

    // It is read again for each try.
    shop.password_option(&format!("{PASSWORD}-of-old"));
    let _running = shop.start_running();
    shop.wait_until_shown("t", "error", "Access denied");
    said += &shop.lines("SHOW SOURCES").concat();
    shop.password_option(PASSWORD);
    shop.wait_for("SELECT id FROM t", &["1"]);
    shop.db("INSERT INTO t VALUES (2, 2)");
    shop.wait_for("SELECT id FROM t ORDER BY id", &["1", "2"]);
    said += &(shop.read("run.err") + &shop.server.log());
    assert!(!said.contains(PASSWORD) && !shop.bus_has(PASSWORD), "{said}");
}

#[test]
fn the_server_sees_each_sources_name_and_no_two_share_an_id() {
    let shop = Shop::alone(&[]);
    shop.db(TABLE);
    shop.create(
        "named",
        "t",
        ", 'database.server.id' = '77', 'database.server.name' = 'risk desk'",
    );
    (0..3).for_each(|index| shop.create(&format!("s{index}"), "t", EVENTS));
    assert_has(
        &shop.refusal(&shop.source("twin", "t", ", 'database.server.id' = '77'")),
        "'database.server.id' 77",
    );
    // Other sources hold all the usual ids but three.
    let locks: Vec<_> =
        (5_403..=6_400).map(|id| format!("GET_LOCK('deltabus server id {id}', 100)")).collect();
    let _others = shop.start_client(&format!("DO {}", locks.join(", ")));
    wait_until(|| shop.db("SELECT IS_FREE_LOCK('deltabus server id 6400')") == ["0"]);
    let running = shop.start_running();
    let replicas = if Mariadb::is_mysql() { "SHOW REPLICAS" } else { "SHOW SLAVE HOSTS" };
    let ids = || {
        BTreeSet::from_iter(
            shop.db(replicas)
                .iter()
                .map(|row| row.split('|').next().unwrap().parse::<u32>().unwrap()),
        )
    };
    wait_until(|| ids() == [77, 5_400, 5_401, 5_402].into());
    let names = shop.db("SELECT attr_value FROM performance_schema.session_connect_attrs WHERE attr_name = 'program_name'");
    for name in ["risk desk".into(), format!("127.0.0.1_{}", shop.server.port)] {
        assert!(names.contains(&name), "{names:?}");
    }

    // One that asks for an id which is taken waits for it, on whichever bus it is.
    shop.sql("DROP SOURCE s0");
    wait_until(|| {
        shop.db("SELECT IS_FREE_LOCK('deltabus server id 5400') + IS_FREE_LOCK('deltabus server id 5401') + IS_FREE_LOCK('deltabus server id 5402')") == ["1"]
    });
    let rival = shop.neighbour();
    rival.db(TABLE);
    assert_has(
        &rival.warnings(&rival.source("t", "t", ", 'database.server.id' = '77'")),
        "another replica has",
    );
    let _rival = rival.start_running();
    rival.wait_until_shown("t", "error", "which another source has");
    assert_eq!(shop.shown("named", "error"), "null");
    drop(running);
    rival.db("INSERT INTO t VALUES (2, 2)");
    rival.wait_for("SELECT id FROM t ORDER BY id", &["1", "2"]);
}

#[test]
fn a_user_with_a_newer_kind_of_login_gets_in() {
    let shop = Shop::shared();
    let login = if Mariadb::is_mysql() {
        format!(
            "CREATE USER curved@'127.0.0.1' IDENTIFIED WITH caching_sha2_password BY '{PASSWORD}'"
        )
    } else {
        format!(
            "INSTALL SONAME 'auth_ed25519'; CREATE USER curved@'127.0.0.1' IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"
        )
    };
    shop.db(&format!("{TABLE}; {login}; GRANT SELECT ON t TO curved@'127.0.0.1'"));
    let create = shop.source("t", "t", POLLING).replace("'cdc', 'password", "'curved', 'password");
    shop.password_option("mistaken");
    assert_has(&shop.refusal(&create), "Access denied");
    shop.password_option(PASSWORD);
    shop.sql(&create);
    shop.catch_up();
    shop.assert_same("SELECT * FROM t");
}

#[test]
fn what_a_url_or_a_property_asks_of_tls_is_obeyed_or_refused() {
    let shop = Shop::shared();
    shop.db(&format!(
        "{TABLE}; CREATE USER strict@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' REQUIRE SSL; GRANT SELECT ON t TO strict@'127.0.0.1'"
    ));
    let create = |query: &str, options: &str| {
        let source = shop.source("t", "t", &format!("{POLLING}{options}"));
        source
            .replace("'cdc', 'password", "'strict', 'password")
            .replace(&shop.url(), &format!("{}?{query}", shop.url()))
    };
    for (query, options, named) in [
        ("useSSL=false", "", "denied"),
        ("useSSL=true&verifyServerCertificate=true", "", "certificate"),
        ("defaultAuthenticationPlugin=x", "", "is not supported"),
        ("", ", 'connector.properties' = 'database.ssl.truststore=ca.jks'", "is not supported"),
    ] {
        assert_has(&shop.refusal(&create(query, options)), named);
    }
    shop.sql(&create("requireSSL=false&useSSL=true", ""));

    // The system's authorities count.
    let mut verified =
        shop.sql_command(&create("sslMode=VERIFY_IDENTITY", "").replace("SOURCE t", "SOURCE u"));
    let output =
        verified.env("SSL_CERT_FILE", &shop.server.certificates.authority).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn off_loopback_no_login_is_sent_to_a_server_that_is_not_verified() {
    if !rustix::process::geteuid().is_root() {
        return skipped("only root can run a server in a network namespace");
    }
    const INSIDE: &str = "DELTABUS_ON_OWN_HOST";
    if std::env::var_os(INSIDE).is_none() {
        let Some(hosts) = Hosts::new(1) else { return };
        let mut again = hosts.command(0, std::env::current_exe().unwrap().to_str().unwrap());
        let output = again
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(INSIDE, "1")
            .output()
            .unwrap();
        return assert_has(&String::from_utf8_lossy(&output.stdout), "ok. 1 passed");
    }
    // MySQL knows its root only by the host's name.
    let names = if Mariadb::is_mysql() { "skip_name_resolve=OFF" } else { "skip_name_resolve" };
    let shop = Shop::alone(&["bind_address=0.0.0.0", names]);
    shop.db(&format!(
        "{TABLE}; CREATE USER cdc IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON t TO cdc"
    ));
    let create = |options: &str| {
        shop.source("t", "t", &format!("{POLLING}{options}"))
            .replace("127.0.0.1", &Hosts::address(0))
    };
    let logins = || shop.db("SELECT COUNT(*) FROM performance_schema.users WHERE user = 'cdc'");
    assert_has(&shop.refusal(&create("")), "off loopback TLS is verified");
    assert_eq!(logins(), ["0"]);
    shop.sql(&create(", 'ssl.mode' = 'require'"));
    assert_eq!(logins(), ["1"]);
}
