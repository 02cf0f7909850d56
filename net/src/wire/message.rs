//! The body of a frame is a kind and its fields. A *lane* is a partition, numbered as it is offered.

use bytemuck::cast_slice;
use deltabus_journal::{EpochName, PartitionName};
use deltabus_support::codec::{Decoder, Encoder};

use super::Outbox;

pub(crate) const VERSION: u64 = 1;
/// The most epochs in a message. A follower that has none of them starts anew.
const MAX_EPOCHS: usize = 1 << 15;
const HELLO: u64 = u64::from_le_bytes(*b"dbus.net");

/// Each epoch that has blocks, with its last, oldest first.
pub(crate) type History = Vec<(EpochName, u64)>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hello {
    pub(crate) token: Vec<u8>,
    pub(crate) name: String,
    pub(crate) bus: Option<u64>,
    /// For acknowledgements from the disk, and from the ring.
    pub(crate) incarnations: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Welcome {
    pub(crate) bus: u64,
    pub(crate) term: u64,
    pub(crate) from_ring: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    /// For each lane, the last block that is published and the last that is replicated.
    pub(crate) lanes: Vec<(u64, u64)>,
    pub(crate) in_sync: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Data {
    /// Each record is a commit time and a payload.
    Blocks = 9,
    /// Each record is a frame of a snapshot.
    Snapshot = 10,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message<'a> {
    // From a follower.
    Hello(Hello),
    /// A hello of a version whose other fields are not known. The start of a hello never changes.
    OtherVersion(u64),
    /// It has the leader's blocks up to this one, and no others.
    Resume {
        lane: usize,
        block: u64,
    },
    /// The last block that it holds, for each lane.
    Held(Vec<u64>),
    // From the leader.
    /// This never changes either.
    Refusal {
        is_final: bool,
        cause: String,
    },
    Welcome(Welcome),
    Offer {
        partition: String,
        history: History,
    },
    /// The blocks that follow are of this epoch.
    Epoch {
        lane: usize,
        epoch: EpochName,
    },
    /// The snapshot is whole, and lies at the end of this history. Its blocks may have needed the
    /// `sources`.
    Install {
        lane: usize,
        time_ns: i64,
        history: History,
        sources: Vec<PartitionName>,
    },
    Progress(Progress),
    /// `number` is that of the first record that the fragments belong to.
    Data {
        kind: Data,
        lane: usize,
        number: u64,
        fragments: &'a [u64],
    },
}

fn encode_history(history: &History, out: &mut Encoder) {
    let recent = &history[history.len().saturating_sub(MAX_EPOCHS)..];
    out.number(recent.len() as u64);
    recent
        .iter()
        .for_each(|(epoch, last)| _ = out.number(epoch.number).number(epoch.id).number(*last));
}

fn decode_epoch(input: &mut Decoder<'_>) -> Option<EpochName> {
    Some(EpochName { number: input.number().filter(|&number| number > 0)?, id: input.number()? })
}

fn decode_history(input: &mut Decoder<'_>) -> Option<History> {
    input.list(|input| Some((decode_epoch(input)?, input.number()?)))
}

impl<'a> Message<'a> {
    pub(crate) fn write(&self, outbox: &mut Outbox) {
        let (mut out, mut rest) = (Encoder::default(), &[][..]);
        match self {
            Self::Hello(Hello { token, name, bus, incarnations: [disk, ring] }) => {
                out.number(HELLO).number(VERSION).bytes(token).bytes(name.as_bytes());
                out.optional(*bus).number(*disk).number(*ring);
            }
            Self::OtherVersion(version) => _ = out.number(HELLO).number(*version),
            Self::Refusal { is_final, cause } => {
                _ = out.number(1).number((*is_final).into()).bytes(cause.as_bytes());
            }
            Self::Welcome(Welcome { bus, term, from_ring }) => {
                _ = out.number(2).number(*bus).number(*term).number((*from_ring).into());
            }
            Self::Offer { partition, history } => {
                encode_history(history, out.number(3).bytes(partition.as_bytes()));
            }
            Self::Resume { lane, block } => _ = out.number(4).number(*lane as u64).number(*block),
            Self::Epoch { lane, epoch } => {
                _ = out.number(5).number(*lane as u64).number(epoch.number).number(epoch.id);
            }
            Self::Install { lane, time_ns, history, sources } => {
                encode_history(history, out.number(6).number(*lane as u64).number(*time_ns as u64));
                out.number(sources.len() as u64);
                sources.iter().for_each(|name| _ = out.bytes(name.as_str().as_bytes()));
            }
            Self::Progress(Progress { lanes, in_sync }) => {
                out.number(7).number(lanes.len() as u64);
                lanes.iter().for_each(|&(published, replicated)| {
                    _ = out.number(published).number(replicated);
                });
                out.number(in_sync.len() as u64);
                in_sync.iter().for_each(|name| _ = out.bytes(name.as_bytes()));
            }
            Self::Held(blocks) => {
                out.number(8).number(blocks.len() as u64);
                rest = blocks;
            }
            Self::Data { kind, lane, number, fragments } => {
                out.number(*kind as u64).number(*lane as u64).number(*number);
                rest = fragments;
            }
        }
        outbox.begin();
        outbox.extend(&out.into_words());
        outbox.extend(rest);
        outbox.end();
    }

    #[inline]
    pub(crate) fn read(body: &'a [u64]) -> Option<Self> {
        let input = &mut Decoder::new(cast_slice(body));
        Some(match input.number()? {
            HELLO => match input.number()? {
                VERSION => Self::Hello(Hello {
                    token: input.bytes()?.into(),
                    name: input.text()?.into(),
                    bus: input.optional()?,
                    incarnations: [input.number()?, input.number()?],
                }),
                version => Self::OtherVersion(version),
            },
            1 => Self::Refusal { is_final: input.flag()?, cause: input.text()?.into() },
            2 => Self::Welcome(Welcome {
                bus: input.number()?,
                term: input.number()?,
                from_ring: input.flag()?,
            }),
            3 => Self::Offer { partition: input.text()?.into(), history: decode_history(input)? },
            4 => Self::Resume { lane: input.number()?, block: input.number()? },
            5 => Self::Epoch { lane: input.number()?, epoch: decode_epoch(input)? },
            6 => Self::Install {
                lane: input.number()?,
                time_ns: input.number::<u64>()? as i64,
                history: decode_history(input)?,
                sources: input.list(|input| input.text()?.parse().ok())?,
            },
            7 => Self::Progress(Progress {
                lanes: input.list(|input| Some((input.number()?, input.number()?)))?,
                in_sync: input.list(|input| input.text().map(String::from))?,
            }),
            8 => Self::Held(input.list(Decoder::number)?),
            kind @ (9 | 10) => {
                let kind = if kind == 9 { Data::Blocks } else { Data::Snapshot };
                Self::Data {
                    kind,
                    lane: input.number()?,
                    number: input.number()?,
                    fragments: body.get(3..)?,
                }
            }
            _ => return None,
        })
    }
}
