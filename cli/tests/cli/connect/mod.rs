//! Sources and sinks, against real servers. Each part needs its cargo feature.

#[cfg(any(feature = "postgres", feature = "mysql", feature = "kafka", feature = "volume"))]
#[allow(dead_code, reason = "a build with only some of the features uses only some of it")]
mod desk;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "kafka"))]
mod long;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod siddhi;
#[cfg(feature = "volume")]
mod volume;

#[test]
fn a_connector_is_there_or_its_feature_is_named() {
    let source = |url: &str| format!("CREATE SOURCE s WITH ('type' = 'cdc', 'url' = '{url}')");
    for (feature, is_built, statement) in [
        ("postgres", cfg!(feature = "postgres"), source("jdbc:postgresql://127.0.0.1/d")),
        ("mysql", cfg!(feature = "mysql"), source("mariadb://127.0.0.1/d")),
        ("kafka", cfg!(feature = "kafka"), "CREATE STORAGE CONNECTION c TYPE kafka".into()),
        ("volume", cfg!(feature = "volume"), "CREATE EXTERNAL VOLUME v".into()),
    ] {
        // Each lacks an option, so none connects.
        let output = crate::fixture::Desk::new().sql_command(&statement).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        let advice = format!("the cargo feature `{feature}`");
        assert_eq!(
            (output.status.code(), message.contains(&advice)),
            (Some(1), !is_built),
            "{message}"
        );
    }
}
