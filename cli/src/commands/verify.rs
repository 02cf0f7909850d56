use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use deltabus::{Damage, Repaired, Verification};
use deltabus_format::escape;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::output::{self, Format};
use crate::progress;

/// Check every checksum, replay everything, compare with the snapshots and print a digest of the rows
#[derive(Debug, clap::Args)]
#[command(after_help = "Example: deltabus verify desk --format json")]
pub(crate) struct Args {
    /// The bus's directory
    bus: PathBuf,
    /// Drop what is damaged, keeping its files aside. Without this, it only says what would go
    #[arg(long)]
    repair: bool,
    /// How to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result {
    let bus = progress::open(&args.bus)?;
    let mut out = output::results();
    let mut found = bus.verify()?;
    let damage = found.damage.clone();
    let mut kept = Vec::new();
    if args.repair && !damage.is_empty() {
        kept = damage.iter().map(|damage| bus.repair(damage)).collect::<deltabus::Result<_>>()?;
        found = bus.verify()?;
    }
    match args.format {
        Format::Json => writeln!(out, "{}", to_json(&found, &damage, &kept))?,
        Format::Table => describe(&found, &damage, &kept)
            .iter()
            .try_for_each(|line| writeln!(out, "{}", escape(line)))?,
    }
    out.flush()?;
    let Some(first) = found.damage.first() else { return Ok(()) };
    let remedy =
        "restore the bus from a copy, or stop its writers and run `deltabus verify --repair`";
    Err(Failure::Message(format!("{}; {remedy}", fault(&first.errors()[0]))))
}

/// An error without its advice to run this very command.
fn fault(error: &deltabus::Error) -> String {
    let text = error.to_string();
    text.split("; run `deltabus verify`").next().unwrap_or(&text).to_owned()
}

fn lost(damage: &Damage, repaired: Option<&Repaired>) -> Option<RangeInclusive<u64>> {
    repaired.map_or(damage.lost_blocks(), |repaired| repaired.lost_blocks.clone())
}

fn describe(found: &Verification, damage: &[Damage], kept: &[Repaired]) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, damage) in damage.iter().enumerate() {
        let name = damage.partition();
        let kept = kept.get(index);
        let drops = if kept.is_some() { "dropped" } else { "a repair would drop" };
        let blocks = |blocks: RangeInclusive<u64>| {
            format!("{name}: {drops} blocks {} to {}", blocks.start(), blocks.end())
        };
        lines.extend(damage.errors().iter().map(|error| format!("{name}: {}", fault(error))));
        lines.extend(
            damage
                .dropped_snapshots()
                .iter()
                .map(|block| format!("{name}: {drops} the snapshot at block {block}")),
        );
        lines.extend(
            damage.covered_blocks().map(|run| blocks(run) + ", whose changes a later snapshot has"),
        );
        lines.extend(lost(damage, kept).map(|run| blocks(run) + ", and their changes with them"));
        lines.extend(kept.map(|kept| {
            format!("{name}: the damaged files are kept in {}", kept.kept_in.display())
        }));
    }
    let Verification { blocks, snapshots, rows, digest, .. } = found;
    let verdict = if found.damage.is_empty() { "ok" } else { "damaged" };
    lines.push(format!(
        "{verdict}: {blocks} blocks, {snapshots} snapshots, {rows} rows, digest {digest}"
    ));
    lines
}

fn to_json(found: &Verification, damage: &[Damage], kept: &[Repaired]) -> Value {
    let ok = found.damage.is_empty();
    let mut object = json!({"ok": ok, "blocks": found.blocks, "digest": ok.then(|| found.digest.to_string()), "snapshots": found.snapshots, "rows": found.rows});
    let run = |blocks: RangeInclusive<u64>| json!({"first": blocks.start(), "last": blocks.end()});
    let describe = |(index, damage): (usize, &Damage)| {
        json!({
            "partition": damage.partition(),
            "errors": damage.errors().iter().map(fault).collect::<Value>(),
            "lostBlocks": lost(damage, kept.get(index)).map(run),
            "bridgedBlocks": damage.covered_blocks().map(run).collect::<Value>(),
            "droppedSnapshots": damage.dropped_snapshots(),
            "keptIn": kept.get(index).map(|kept| kept.kept_in.display().to_string()),
        })
    };
    if !damage.is_empty() {
        object["damage"] = damage.iter().enumerate().map(describe).collect();
    }
    object
}
