//! The Kafka sink, against a producer that has its records ready and only sends them.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use deltabus::Bus;
use deltabus_connect::connectors;
use deltabus_servers::{Kafka, KafkaRecord};
use deltabus_sql::{Operators, Runner, Session};
use rdkafka::ClientConfig;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::holdings::{self, Holding};
use crate::method::{ScratchBus, Stage, median};
use crate::report::Report;

const PEER: &str = "a bare rdkafka producer";
const ACCOUNTS: u64 = 10_000;
const BLOCK_ROWS: [u64; 2] = [1, 1_000];
/// The sink's own.
const LONGEST_TRANSACTION: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_micros(250);
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(stage: &Stage, report: &mut Report) -> Result<()> {
    let broker = Kafka::start();
    let rows = stage.scale(200_000, 1_500_000);
    let measure = |&each: &u64| Ok((each.to_string(), paces(stage, &broker, rows, each)?));
    let paces: Vec<_> = BLOCK_ROWS.iter().map(measure).collect::<Result<_>>()?;
    let title = "Thousand records a second into a topic, by the deltas in a block";
    report.connector(title, "Kafka sink, blocks", PEER, &paces);
    Ok(())
}

/// A table's history: `rows` deltas, nearly all of them updates.
fn history(stage: &Stage, rows: u64, each: u64) -> Result<ScratchBus> {
    let scratch = stage.disk_bus_without_snapshots()?;
    let mut writer = scratch.writer()?;
    let table = holdings::declare(&mut writer, ACCOUNTS)?;
    for first in (0..rows).step_by(each as usize) {
        let holding = |n: u64| Holding { account: n % ACCOUNTS, quantity: n as i64 };
        writer.block(|block| {
            (first..first + each).try_for_each(|n| block.upsert(table, holding(n)))
        })?;
    }
    writer.close()?;
    Ok(scratch)
}

/// In each round both fill a new topic, and connect inside the time. A first round warms the broker, and
/// gives the peer its records.
fn paces(stage: &Stage, broker: &Kafka, rows: u64, each: u64) -> Result<[f64; 2]> {
    let scratch = history(stage, rows, each)?;
    let client = broker.client();
    let mut session = Session::new(&scratch.bus).with_connectors(connectors());
    let mut records = Vec::new();
    let mut paces = [const { Vec::new() }; 2];
    for round in 0..=stage.scale(3, 7) {
        for contender in [round % 2, 1 - round % 2] {
            let topic = format!("holdings-{each}-{round}-{contender}");
            // Deleted topics would otherwise fill the disk for a minute.
            client.create(&topic, 1, &[("file.delete.delay.ms", "0")]);
            let took = if contender == 0 {
                session.execute(&format!(
                    "CREATE SINK out FROM {} WITH ('type' = 'kafka', 'bootstrap.servers' = '{}', 'topic' = '{topic}')",
                    holdings::TABLE, broker.address
                ))?;
                let took = sink(&scratch.bus)?;
                session.execute("DROP SINK out").map(|_| took)?
            } else {
                bare(broker, &topic, &records)?
            };
            let sent = client.read(&topic);
            if records.is_empty() {
                records.clone_from(&sent);
            }
            let is_same =
                |(a, b): (&KafkaRecord, &KafkaRecord)| a.key == b.key && a.value == b.value;
            ensure!(
                sent.len() as u64 == rows && sent.iter().zip(&records).all(is_same),
                "{topic} does not have each record once"
            );
            client.delete(&topic);
            if round > 0 {
                paces[contender].push(rows as f64 / took.as_secs_f64() / 1e3);
            }
        }
    }
    Ok(paces.map(median))
}

fn sink(bus: &Bus) -> Result<Duration> {
    let start = Instant::now();
    let mut runner = Runner::new(bus, Operators::default())?.with_connectors(connectors());
    while !runner.is_caught_up(|_| {})? {
        thread::sleep(Duration::from_millis(5));
    }
    let took = start.elapsed();
    ensure!(runner.longest_delay().is_none(), "the sink cannot run");
    Ok(runner.close().map(|()| took)?)
}

fn bare(broker: &Kafka, topic: &str, records: &[KafkaRecord]) -> Result<Duration> {
    let start = Instant::now();
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", &broker.address)
        .set("transactional.id", topic)
        .set("partitioner", "murmur2_random")
        .set("delivery.report.only.error", "true")
        .create()?;
    // As in the sink, asking again and again saves half a second.
    while let Err(cause) = producer.init_transactions(Duration::from_millis(20)) {
        ensure!(start.elapsed() < TIMEOUT, cause);
    }
    let pause = || {
        thread::sleep(PAUSE);
        producer.poll(Duration::ZERO);
    };
    let mut chunks = records.chunks(1_000).peekable();
    while chunks.peek().is_some() {
        let begun = producer.begin_transaction().map(|()| Instant::now())?;
        while let Some(chunk) = chunks.next_if(|_| begun.elapsed() < LONGEST_TRANSACTION) {
            for KafkaRecord { key, value, .. } in chunk {
                let key = key.as_deref();
                let payload = value.as_deref();
                let record = || BaseRecord { key, payload, ..BaseRecord::to(topic) };
                while let Err((cause, _)) = producer.send(record()) {
                    ensure!(cause.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull), cause);
                    pause();
                }
            }
        }
        // The crate's own flush waits in steps of 100 ms, which would flatter the sink.
        while producer.in_flight_count() > 0 {
            pause();
        }
        producer.commit_transaction(TIMEOUT)?;
    }
    Ok(start.elapsed())
}
