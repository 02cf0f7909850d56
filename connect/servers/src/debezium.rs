use std::fs;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::kafka::java;
use crate::process::Process;
use crate::{Kafka, free_port};

/// Kafka Connect on its own, with Debezium's connectors. `scripts/test-long` installs it.
#[derive(Debug)]
pub struct Debezium {
    // It is dropped before its folder.
    process: Option<Process>,
    folder: TempDir,
    connectors: Vec<String>,
}

impl Debezium {
    /// Starts one with these connectors, each a name and lines of properties. The name is the prefix of the
    /// connector's topics too.
    pub fn start(broker: &Kafka, connectors: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let worker = format!(
            "bootstrap.servers={}
            listeners=http://127.0.0.1:{}
            key.converter=org.apache.kafka.connect.json.JsonConverter
            value.converter=org.apache.kafka.connect.json.JsonConverter
            offset.storage.file.filename=offsets
            offset.flush.interval.ms=3000
            plugin.discovery=service_load",
            broker.address,
            free_port()
        );
        fs::write(folder.path().join("worker.properties"), worker).unwrap();
        let write = |(name, properties): &(&str, &str)| {
            let all = format!(
                "name={name}
                topic.prefix={name}
                topic.creation.default.partitions=1
                topic.creation.default.replication.factor=1
                database.hostname=127.0.0.1
                schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory
                schema.history.internal.file.filename={name}.history
                {properties}"
            );
            let file = format!("{name}.properties");
            fs::write(folder.path().join(&file), all).unwrap();
            file
        };
        let connectors = connectors.iter().map(write).collect();
        let mut debezium = Self { process: None, folder, connectors };
        debezium.restart();
        debezium
    }

    /// Kills it and starts it again, after which it repeats its last events.
    pub fn restart(&mut self) {
        self.process = None;
        let mut command = java("debezium", "org.apache.kafka.connect.cli.ConnectStandalone");
        command.current_dir(self.folder.path()).arg("worker.properties").args(&self.connectors);
        let log = self.folder.path().join("log");
        self.process = Some(Process::start(&mut command, &log, Signal::KILL, || true));
    }
}

impl Drop for Debezium {
    fn drop(&mut self) {
        if let Some(process) = self.process.as_ref().filter(|_| std::thread::panicking()) {
            println!("{}", process.log());
        }
    }
}
