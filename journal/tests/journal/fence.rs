//! What an open writer makes of a fence that closes.

use deltabus_journal::{Access, Error, Fence, WriterOptions};

use crate::fixture::{Fixture, drain, tiny, wait_until, write};

#[test]
fn a_writer_refuses_blocks_while_its_fence_has_no_holder_and_a_copy_goes_on() {
    let bus = Fixture::new(tiny());
    let directory = bus.partition.directory();
    directory.fence().change(|state| state.access = Access::WhileHeld { flag: false }).unwrap();
    let hold = || directory.fence().try_lock(Fence::HOLDER).unwrap().unwrap();
    let copy = directory.partition("copy").unwrap().claim_copy().unwrap();
    let mut copy = copy.begin(&WriterOptions::default()).unwrap();
    let holder = hold();
    let mut writer = bus.writer();
    write(&mut writer, 3);

    drop(holder);
    wait_until(|| writer.check_writable().is_err());
    assert!(matches!(writer.append(4, &[]), Err(Error::NotLeader { .. })));
    let holder = hold();
    wait_until(|| writer.check_writable().is_ok());
    write(&mut writer, 1);

    drop(holder);
    wait_until(|| writer.check_writable().is_err());
    write(&mut copy, 1);
    writer.close().unwrap();
    assert_eq!(drain(&mut bus.reader()), 1..5);
}
