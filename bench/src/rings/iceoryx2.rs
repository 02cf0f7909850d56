//! iceoryx2's publish and subscribe between processes, with ports that take no locks.

use std::rc::Rc;

use anyhow::Result;
use iceoryx2::port::publisher::Publisher;
use iceoryx2::port::subscriber::Subscriber;
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory as Ports;

use super::{Receiver, Ring, Sender};
use crate::method::Stage;

type Publishing<const WORDS: usize> = Publisher<ipc::Service, [u64; WORDS], ()>;
type Subscribing<const WORDS: usize> = Subscriber<ipc::Service, [u64; WORDS], ()>;

pub fn open<const WORDS: usize>(
    stage: &Stage,
    bytes: usize,
) -> Result<Ring<Publishing<WORDS>, Subscribing<WORDS>>> {
    set_log_level(LogLevel::Error);
    let scratch = stage.scratch_in_memory()?;
    let mut config = Config::default();
    config.global.set_root_path(&Path::new(scratch.path().as_os_str().as_encoded_bytes())?);
    let node = NodeBuilder::new()
        .config(&config)
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc::Service>()?;
    // As many samples as the other rings have slots. Their headers and queues come on top.
    let samples = bytes / (8 * WORDS).next_power_of_two();
    let name = ServiceName::new(&scratch.path().to_string_lossy())?;
    let service = || -> Result<Ports<_, [u64; WORDS], ()>> {
        Ok(node
            .service_builder(&name)
            .publish_subscribe::<[u64; WORDS]>()
            .max_publishers(1)
            .max_subscribers(1)
            .history_size(0)
            .enable_safe_overflow(false)
            .subscriber_max_buffer_size(samples)
            .open_or_create()?)
    };
    let publishers = service()?;
    let inlets = service()?;
    Ok(Ring {
        sender: Box::new(move || {
            let lossless = BackpressureStrategy::RetryUntilDelivered;
            Ok(publishers.publisher_builder().backpressure_strategy(lossless).create()?)
        }),
        receiver: Box::new(move || Ok(inlets.subscriber_builder().create()?)),
        _support: Rc::new((node, scratch)),
    })
}

impl<const WORDS: usize> Sender<WORDS> for Publishing<WORDS> {
    #[inline]
    fn send(&mut self, message: &[u64; WORDS]) -> Result<()> {
        self.loan_uninit()?.write_payload(*message).send()?;
        Ok(())
    }
}

impl<const WORDS: usize> Receiver<WORDS> for Subscribing<WORDS> {
    #[inline]
    fn receive(&mut self, mut each: impl FnMut(&[u64; WORDS])) -> Result<usize> {
        let Some(sample) = Self::receive(self)? else { return Ok(0) };
        each(&sample);
        Ok(1)
    }
}
