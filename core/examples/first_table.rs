//! A table, a transaction, and a replica that sees both as deltas.

use bytemuck::{Pod, Zeroable};
use deltabus::{Bus, Row};

#[derive(Row, Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Holding {
    #[row(key)]
    account: u64,
    quantity: i64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let bus = Bus::open(directory.path())?;

    let mut writer = bus.writer("risk")?;
    let holdings = writer.table::<Holding>("holdings")?;
    writer.upsert(holdings, Holding { account: 7, quantity: 100 })?;
    writer.block(|block| {
        block.modify(holdings, &7, |holding| holding.quantity -= 40)?;
        block.insert(holdings, Holding { account: 8, quantity: 40 })
    })?;

    let mut replica = bus.replica("risk")?;
    let holdings = replica.table::<Holding>("holdings")?;
    replica.poll(|block| {
        for delta in block.deltas(holdings) {
            println!("{}: {:?} -> {:?}", block.position(), delta.old(), delta.new());
        }
    })?;
    assert_eq!(replica.rows(holdings).get(&7), Some(Holding { account: 7, quantity: 60 }));
    Ok(writer.close()?)
}
