//! A sample in Prometheus's text format. `docs/monitoring.md` lists the metrics.

use std::collections::BTreeMap;

use deltabus::Status;
use deltabus_net::{FollowerStatus, NodeRole, NodeStatus};
use deltabus_sql::Standing;

use crate::replication;
use crate::sample::{Sample, WRITER_STATES, writer_state};

type Labels<'a> = Vec<(&'static str, &'a str)>;

#[derive(Default)]
struct Page(String);

pub(super) fn of(sample: &Sample) -> String {
    let mut page = Page::default();
    page.single("disk_free_bytes", "The free space on the bus's disk.", sample.free_bytes);
    page.partitions(&sample.partitions);
    page.readers(sample);
    let role =
        one_of(Vec::new(), "role", &replication::ROLES, replication::role(sample.node.as_ref()));
    page.family("node_role", "1 for the bus's role among its copies.", role);
    sample.node.iter().for_each(|node| page.node(node));
    page.roster(&sample.roster);
    page.0
}

impl Page {
    fn partitions(&mut self, partitions: &[(Status, String)]) {
        let mut each = |name, help, value: fn(&Status) -> u64| {
            let series = partitions
                .iter()
                .map(|(status, name)| (vec![("partition", &**name)], value(status)));
            self.family(name, help, series);
        };
        each("epoch", "The partition's latest epoch.", |status| status.epoch);
        each("published_blocks_total", "The last block that readers can see.", |status| {
            status.published
        });
        each("durable_blocks_total", "The last block that is synced to disk.", |status| {
            status.durable
        });
        each(
            "replicated_blocks_total",
            "The last block that every in-sync node holds.",
            |status| status.replicated,
        );
        each("gap_blocks", "The blocks that the archive lacks, pruned ones included.", |status| {
            status.gaps.iter().map(|(first, last)| last.saturating_sub(*first) + 1).sum()
        });
        each("disk_failing", "1 if the writer's disk is full, failing or stalled.", |status| {
            status.disk_failing.into()
        });
        let states = partitions.iter().flat_map(|(status, name)| {
            one_of(vec![("partition", name)], "state", &WRITER_STATES, writer_state(status))
        });
        self.family("writer_state", "1 for the state of the partition's writer.", states);
    }

    /// Readers may share a name, and series may not. A process id would not tell them apart either,
    /// and would begin a new series at each restart.
    fn readers(&mut self, sample: &Sample) {
        let mut groups = BTreeMap::<Labels<'_>, [u64; 3]>::new();
        for reader in sample.readers() {
            let labels = vec![
                ("partition", reader.partition),
                ("reader", reader.name),
                ("kind", reader.kind),
            ];
            let [count, lag, stalled] = groups.entry(labels).or_default();
            (*count, *lag, *stalled) =
                (*count + 1, reader.lag.max(*lag), *stalled + u64::from(reader.stalled));
        }
        let column = |index: usize| {
            groups.iter().map(move |(labels, values)| (labels.clone(), values[index]))
        };
        self.family("readers", "The readers of this name and kind.", column(0));
        self.family(
            "reader_lag_blocks",
            "The published blocks that the slowest of them has not taken.",
            column(1),
        );
        self.family(
            "stalled_readers",
            "Those of them that hold the writer up, or were evicted.",
            column(2),
        );
    }

    fn node(&mut self, node: &NodeStatus) {
        self.single(
            "node_term",
            "The highest term that the bus has led or followed.",
            Some(node.term),
        );
        self.single(
            "node_running",
            "1 if a process serves the bus or follows into it.",
            Some(node.is_running.into()),
        );
        let (leads, has_leader) = (node.role == NodeRole::Leader, node.leader.is_some());
        self.single(
            "leader_connected",
            "1 if this follower is connected to a leader.",
            (!leads).then_some(has_leader.into()),
        );
        self.single(
            "leader_lag_blocks",
            "The leader's blocks that this follower lacks.",
            has_leader.then_some(node.lag),
        );
        let nodes = |count: usize| (leads && node.is_running).then_some(count as u64);
        self.single(
            "in_sync_nodes",
            "The in-sync nodes that are there, this leader included.",
            nodes(node.available),
        );
        self.single(
            "needed_nodes",
            "The in-sync nodes that it takes to replicate a block.",
            nodes(node.needed),
        );
        let mut each = |name, help, value: &dyn Fn(&FollowerStatus) -> u64| {
            let series =
                node.followers.iter().map(|one| (vec![("follower", &*one.name)], value(one)));
            self.family(name, help, series);
        };
        each("follower_connected", "1 if the follower is connected.", &|one| {
            one.is_connected.into()
        });
        each("follower_in_sync", "1 if the follower is in the in-sync set.", &|one| {
            node.in_sync.contains(&one.name).into()
        });
        each("follower_lag_blocks", "The published blocks that the follower lacks.", &|one| {
            one.lag
        });
    }

    fn roster(&mut self, roster: &[Standing]) {
        for kind in ["application", "source", "sink"] {
            let states = roster.iter().filter(|one| one.kind == kind).flat_map(|one| {
                one_of(vec![(kind, &one.name)], "state", Standing::STATES, one.state)
            });
            self.family(
                &format!("{kind}_state"),
                &format!("1 for the state of the {kind}."),
                states,
            );
        }
        let late =
            roster.iter().filter_map(|one| Some((vec![("application", &*one.name)], one.late?)));
        self.family(
            "application_late_rows_total",
            "The rows that came too late for the application.",
            late,
        );
    }

    fn single(&mut self, name: &str, help: &str, value: Option<u64>) {
        self.family(name, help, value.map(|value| (Vec::new(), value)));
    }

    /// A counter if its name says so, or else a gauge. One with no series is left out.
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        for (index, (labels, value)) in series.into_iter().enumerate() {
            if index == 0 {
                self.0 +=
                    &format!("# HELP deltabus_{name} {help}\n# TYPE deltabus_{name} {kind}\n");
            }
            let pairs: Vec<_> =
                labels.iter().map(|(key, text)| format!("{key}={}", quoted(text))).collect();
            let labels =
                if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
            self.0 += &format!("deltabus_{name}{labels} {value}\n");
        }
    }
}

/// A series for each of `all`, so that none comes or goes when the `present` one changes.
fn one_of<'a>(
    labels: Labels<'a>,
    key: &'static str,
    all: &[&'static str],
    present: &str,
) -> Vec<(Labels<'a>, u64)> {
    all.iter()
        .map(|&one| ([&labels[..], &[(key, one)]].concat(), (one == present).into()))
        .collect()
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
