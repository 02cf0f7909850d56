//! The README's example: a table, a block, and a replica that sees both as deltas.

use bytemuck::{Pod, Zeroable};
use deltabus::{Bus, Row};

#[derive(Row, Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[rustfmt::skip]
struct Holding { #[row(key)] account: u64, quantity: i64 }

fn main() -> deltabus::Result<()> {
    let bus = Bus::open("desk")?;
    let mut writer = bus.writer("risk")?;
    let holdings = writer.table::<Holding>("holdings")?;
    writer.upsert(holdings, Holding { account: 7, quantity: 100 })?;

    // In any thread or process:
    let mut replica = bus.replica("risk")?;
    let holdings = replica.table::<Holding>("holdings")?;
    let view = replica.view(holdings); // Clone + Send + Sync
    replica.poll(|block| block.deltas(holdings).for_each(|delta| println!("{:?}", delta.new())))?;
    assert_eq!(view.load().get(&7).unwrap().quantity, 100);
    writer.close()
}
