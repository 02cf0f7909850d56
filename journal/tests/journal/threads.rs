use std::thread;

use deltabus_journal::{Error, WriterOptions, WriterState, cores, latest};

use crate::fixture::{Fixture, tiny};

#[test]
fn a_core_that_cannot_be_had_is_an_error() {
    for core in [1_000, usize::MAX] {
        assert!(matches!(cores::pin(core), Err(Error::CoreUnavailable { .. })));
    }
    assert_eq!(cores::current(), cores::available());

    let bus = Fixture::new(tiny());
    let options = WriterOptions::default().background_cores([cores::available()[0], 1_000]);
    let refused = bus.partition.claim().unwrap().begin(&options);
    assert!(matches!(refused, Err(Error::CoreUnavailable { core: 1_000, .. })));
    assert_eq!(bus.partition.writer_state().unwrap(), WriterState::Absent);
    assert!(bus.ring_files().is_empty());
}

#[test]
fn the_latest_value_is_never_torn_and_never_goes_back() {
    const LAST: u64 = 1_000_000;
    let mut sender = latest::Sender::new([0; 7]);
    let receiver = sender.receiver();
    thread::scope(|scope| {
        scope.spawn(move || (1..=LAST).for_each(|value| sender.store([value; 7])));
        let mut seen = 0;
        while seen < LAST {
            let words = receiver.load();
            assert!(words == [words[0]; 7] && words[0] >= seen, "{words:?} after {seen}");
            seen = words[0];
        }
    });
}
