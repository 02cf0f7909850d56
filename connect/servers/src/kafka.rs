use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

use rdkafka::mocking::MockCluster;
use rdkafka::types::RDKafkaApiKey;
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use crate::process::{Process, run};
use crate::{Certificates, KafkaClient, free_port};

const JARS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/servers");
const SETTINGS: &str = "
process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
log.retention.ms=-1
log.cleaner.dedupe.buffer.size=4194304
log.cleaner.backoff.ms=200
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
ssl.keystore.type=PEM
ssl.truststore.type=PEM
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
";

/// An Apache Kafka broker that is its own controller. It creates no topic unasked.
#[derive(Debug)]
pub struct Kafka {
    // It is dropped before its folder.
    process: Option<Process>,
    folder: TempDir,
    /// Where it takes anyone, as `host:port`.
    pub address: String,
    /// Where it takes TLS from a client with its own [`certificates`](Self::certificates).
    pub tls_address: String,
    /// Where it takes TLS, and then [`USER`](Self::USER) by PLAIN or SCRAM.
    pub sasl_address: String,
    /// What it proves itself with.
    pub certificates: Certificates,
}

pub(crate) fn java(jars: &str, class: &str) -> Command {
    assert!(
        Path::new(JARS).join(jars).is_dir(),
        "`scripts/servers/jars {jars}` must fetch it first"
    );
    let mut command = Command::new("java");
    command.args([
        "-Xmx512m",
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
    ]);
    // It lives too briefly for the optimizing compiler to pay back its processor time.
    command.arg("-XX:TieredStopAtLevel=1");
    command.args([
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        &format!("{JARS}/{jars}/*"),
        class,
    ]);
    command
}

impl Kafka {
    /// The one user that SASL knows.
    pub const USER: &str = "desk";
    /// The password of the broker's only SASL user.
    pub const PASSWORD: &str = "correct-horse-battery";

    /// Starts one.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let user = Self::USER;
        let password = Self::PASSWORD;
        let certificates = Certificates::new(folder.path());
        let path = folder.path().display();
        let pems =
            [&certificates.key, &certificates.certificate].map(|file| fs::read(file).unwrap());
        fs::write(folder.path().join("keys.pem"), pems.concat()).unwrap();
        let [address, tls_address, sasl_address, controller] =
            [(); 4].map(|()| format!("127.0.0.1:{}", free_port()));
        let sasl = "listener.name.sasl_ssl";
        let module = "org.apache.kafka.common.security";
        let settings = format!(
            "{SETTINGS}
            listeners=PLAINTEXT://{address},SSL://{tls_address},SASL_SSL://{sasl_address},CONTROLLER://{controller}
            controller.quorum.voters=1@{controller}
            log.dirs={path}/data
            ssl.keystore.location={path}/keys.pem
            ssl.truststore.location={}
            {sasl}.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_{user}=\"{password}\";
            {sasl}.scram-sha-256.sasl.jaas.config={module}.scram.ScramLoginModule required;
            {sasl}.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;
            ",
            certificates.authority.display()
        );
        let file = folder.path().join("settings");
        fs::write(&file, settings).unwrap();
        let scram =
            |bits| format!("--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]");
        run(java("kafka", "kafka.tools.StorageTool")
            .args([
                "format",
                "--cluster-id=ZGVsdGFidXMtdGVzdHMtMQ",
                &scram(256),
                &scram(512),
                "--config",
            ])
            .arg(file));
        let mut broker =
            Self { process: None, folder, address, tls_address, sasl_address, certificates };
        broker.resume();
        broker
    }

    /// Gives `act` the address of librdkafka's mock of a broker before 2.8, which has this topic.
    pub fn with_old_mock(topic: &str, act: impl FnOnce(&str)) {
        let mock = MockCluster::new(1).unwrap();
        mock.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
        mock.create_topic(topic, 1, 1).unwrap();
        act(&mock.bootstrap_servers());
    }

    /// One for all of a process's tests that leave it running.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<(Kafka, Child)> = OnceLock::new();
        let start = || {
            // A static is never dropped. This reads a pipe that closes however the process ends.
            let broker = Self::start();
            let mut sweeper = Command::new("sh");
            sweeper.args([
                "-c",
                r#"trap '' INT TERM; read -r _; kill -9 "$1"; sleep 1; rm -rf "$2""#,
                "sh",
            ]);
            sweeper
                .arg(broker.process.as_ref().unwrap().id().as_raw_nonzero().to_string())
                .arg(broker.folder.path());
            sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            (broker, sweeper.spawn().unwrap())
        };
        &SHARED.get_or_init(start).0
    }

    /// Starts it again, after it has been stopped.
    pub fn resume(&mut self) {
        let mut command = java("kafka", "kafka.Kafka");
        let client = self.client();
        command.arg(self.folder.path().join("settings"));
        let log = self.folder.path().join("log");
        self.process =
            Some(Process::start(&mut command, &log, Signal::KILL, || client.is_served()));
    }

    /// Shuts it down in order.
    pub fn stop(&mut self) {
        self.process.take().unwrap().end(Signal::TERM);
    }

    /// Ends it as a crash does, so that it must recover.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Does something while its connections stay open and nothing answers on them.
    pub fn while_paused(&self, act: impl FnOnce()) {
        let id = self.process.as_ref().unwrap().id();
        kill_process(id, Signal::STOP).unwrap();
        act();
        kill_process(id, Signal::CONT).unwrap();
    }

    /// What writes to it and reads from it.
    pub fn client(&self) -> KafkaClient {
        KafkaClient::new(&self.address)
    }
}
