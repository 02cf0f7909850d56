//! The body of a frame is a kind and its fields. A partition's *index* is its place in the order
//! of the leader's offers.

use bytemuck::cast_slice;
use deltabus_journal::{EpochName, PartitionName};
use deltabus_support::codec::{Decoder, Encoder};

use super::SendBuffer;
use super::client::ClientMessage;
use super::lineage::Lineage;

/// The oldest version that this build speaks, with which a hello starts.
pub(crate) const OLDEST_VERSION: u64 = 1;
/// Version 2 adds its number and its fields to the end of the hello and of the welcome. Version 1 reads
/// no further than its own, so the nodes of a cluster can be upgraded one at a time.
const VERSION: u64 = 2;
/// The most epochs in a message. Earlier ones count as pruned.
const MAX_EPOCHS: usize = 1 << 15;
const HELLO: u64 = u64::from_le_bytes(*b"dbus.net");

/// Each epoch that has blocks, with its last, oldest first.
pub(crate) type EpochHistory = Vec<(EpochName, u64)>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Hello {
    pub(crate) token: Vec<u8>,
    pub(crate) name: String,
    pub(crate) bus: Option<u64>,
    /// The follower's incarnation if the leader acknowledges from the disk, and if from the ring.
    pub(crate) incarnations: [u64; 2],
    /// None in version 1.
    pub(crate) lineage: Option<Lineage>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Welcome {
    pub(crate) bus: u64,
    pub(crate) term: u64,
    pub(crate) from_ring: bool,
    /// None in version 1.
    pub(crate) origin: Option<Origin>,
}

/// How a leader came to lead.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    pub(crate) lineage: Lineage,
    /// Whether an operator gave the in-sync set. Otherwise the leader was elected, and changes the set.
    pub(crate) is_fixed: bool,
}

/// A partition's last published block and its last replicated one, on the leader.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PartitionEnds {
    pub(crate) published: u64,
    pub(crate) replicated: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Heartbeat {
    pub(crate) partitions: Vec<PartitionEnds>,
    pub(crate) in_sync: Vec<String>,
    /// The partitions whose writers cannot publish. Version 1 tells of none.
    pub(crate) out_of_action: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DataKind {
    /// Each record is a commit time and a payload.
    Blocks = 9,
    /// Each record is a frame of a snapshot.
    Snapshot = 10,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PeerMessage<'a> {
    // From a follower.
    Hello(Hello),
    /// A hello of a version whose other fields are not known. The start of a hello never changes.
    OtherVersion(u64),
    /// The follower has the leader's blocks up to this one, and no others.
    Resume {
        index: usize,
        block: u64,
    },
    /// The last block that the follower holds of each partition.
    Ack(Vec<u64>),
    // From the leader.
    /// The layout of a refusal never changes, so that every version can read it.
    Refusal {
        is_final: bool,
        cause: String,
    },
    Welcome(Welcome),
    /// The partitions that the leader has removed, each with its last epoch.
    Removed(Vec<(PartitionName, u64)>),
    Offer {
        partition: String,
        history: EpochHistory,
    },
    /// The blocks that follow are of this epoch.
    Epoch {
        index: usize,
        epoch: EpochName,
    },
    /// The snapshot is whole, and lies at the end of this history. Its blocks may depend on the
    /// `upstream` partitions.
    Install {
        index: usize,
        time_ns: i64,
        history: EpochHistory,
        upstream: Vec<PartitionName>,
    },
    Heartbeat(Heartbeat),
    /// `number` is that of the first record that the fragments belong to.
    Data {
        kind: DataKind,
        index: usize,
        number: u64,
        fragments: &'a [u64],
    },
    /// From or to a client.
    Client(ClientMessage<'a>),
}

/// Encodes the recent epochs that are known, and gives the count of the blocks before them, if any.
fn encode_history(history: &EpochHistory, out: &mut Encoder) -> Option<u64> {
    let known = history.iter().rev().take_while(|(epoch, _)| *epoch != EpochName::PRUNED);
    let (earlier, recent) = history.split_at(history.len() - known.take(MAX_EPOCHS).count());
    out.number(recent.len() as u64);
    for (epoch, last) in recent {
        out.number(epoch.number).number(epoch.id).number(*last);
    }
    earlier.last().map(|&(_, last)| last)
}

fn decode_epoch(input: &mut Decoder<'_>) -> Option<EpochName> {
    Some(EpochName { number: input.number().filter(|&number| number > 0)?, id: input.number()? })
}

fn decode_history(input: &mut Decoder<'_>) -> Option<EpochHistory> {
    input.list(|input| Some((decode_epoch(input)?, input.number()?)))
}

/// Puts the blocks before a history at its start. A message may end before their count.
fn decode_pruned(mut history: EpochHistory, input: &mut Decoder<'_>) -> EpochHistory {
    let pruned = input.number().filter(|&blocks| blocks > 0);
    history.splice(..0, pruned.map(|blocks| (EpochName::PRUNED, blocks)));
    history
}

/// The fields that version 2 adds, which a message of version 1 ends before. It gives None if they are
/// malformed.
fn decode_version_2<T>(
    input: &mut Decoder<'_>,
    decode: impl FnOnce(&mut Decoder<'_>) -> Option<T>,
) -> Option<Option<T>> {
    match input.number::<u64>() {
        Some(VERSION..) => decode(input).map(Some),
        _ => Some(None),
    }
}

impl<'a> PeerMessage<'a> {
    pub(crate) fn write(&self, output: &mut SendBuffer) {
        let mut out = Encoder::default();
        let mut rest: &[u64] = &[];
        match self {
            Self::Hello(Hello { token, name, bus, incarnations: [disk, ring], lineage }) => {
                out.number(HELLO).number(OLDEST_VERSION).bytes(token).bytes(name.as_bytes());
                out.optional(*bus).number(*disk).number(*ring);
                lineage.iter().for_each(|lineage| lineage.encode(out.number(VERSION)));
            }
            Self::OtherVersion(version) => _ = out.number(HELLO).number(*version),
            Self::Refusal { is_final, cause } => {
                out.number(1).number((*is_final).into()).bytes(cause.as_bytes());
            }
            Self::Welcome(Welcome { bus, term, from_ring, origin }) => {
                out.number(2).number(*bus).number(*term).number((*from_ring).into());
                if let Some(Origin { lineage, is_fixed }) = origin {
                    lineage.encode(out.number(VERSION));
                    out.number((*is_fixed).into());
                }
            }
            Self::Offer { partition, history } => {
                let pruned = encode_history(history, out.number(3).bytes(partition.as_bytes()));
                pruned.into_iter().for_each(|blocks| _ = out.number(blocks));
            }
            Self::Resume { index, block } => _ = out.number(4).number(*index as u64).number(*block),
            Self::Epoch { index, epoch } => {
                out.number(5).number(*index as u64).number(epoch.number).number(epoch.id);
            }
            Self::Install { index, time_ns, history, upstream } => {
                let pruned = encode_history(
                    history,
                    out.number(6).number(*index as u64).number(*time_ns as u64),
                );
                out.texts(&Vec::from_iter(upstream.iter().map(PartitionName::as_str)));
                pruned.into_iter().for_each(|blocks| _ = out.number(blocks));
            }
            Self::Removed(partitions) => {
                out.number(11).number(partitions.len() as u64);
                for (name, epoch) in partitions {
                    out.bytes(name.as_str().as_bytes()).number(*epoch);
                }
            }
            Self::Heartbeat(Heartbeat { partitions, in_sync, out_of_action }) => {
                out.number(7).number(partitions.len() as u64);
                for ends in partitions {
                    out.number(ends.published).number(ends.replicated);
                }
                out.texts(in_sync);
                if !out_of_action.is_empty() {
                    out.texts(out_of_action);
                }
            }
            Self::Ack(blocks) => {
                out.number(8).number(blocks.len() as u64);
                rest = blocks;
            }
            Self::Data { kind, index, number, fragments } => {
                out.number(*kind as u64).number(*index as u64).number(*number);
                rest = fragments;
            }
            Self::Client(message) => rest = message.encode(&mut out),
        }
        output.begin();
        output.extend(&out.into_words());
        output.extend(rest);
        output.end();
    }

    #[inline]
    pub(crate) fn read(body: &'a [u64]) -> Option<Self> {
        let input = &mut Decoder::new(cast_slice(body));
        Some(match input.number()? {
            HELLO => match input.number()? {
                OLDEST_VERSION => Self::Hello(Hello {
                    token: input.bytes()?.into(),
                    name: input.text()?.into(),
                    bus: input.optional()?,
                    incarnations: [input.number()?, input.number()?],
                    lineage: decode_version_2(input, Lineage::decode)?,
                }),
                version => Self::OtherVersion(version),
            },
            1 => Self::Refusal { is_final: input.flag()?, cause: input.text()?.into() },
            2 => Self::Welcome(Welcome {
                bus: input.number()?,
                term: input.number()?,
                from_ring: input.flag()?,
                origin: decode_version_2(input, |input| {
                    Some(Origin { lineage: Lineage::decode(input)?, is_fixed: input.flag()? })
                })?,
            }),
            3 => Self::Offer {
                partition: input.text()?.into(),
                history: decode_pruned(decode_history(input)?, input),
            },
            4 => Self::Resume { index: input.number()?, block: input.number()? },
            5 => Self::Epoch { index: input.number()?, epoch: decode_epoch(input)? },
            6 => {
                let index = input.number()?;
                let time_ns = input.number::<u64>()? as i64;
                let history = decode_history(input)?;
                let upstream = input.list(|input| input.text()?.parse().ok())?;
                Self::Install { index, time_ns, history: decode_pruned(history, input), upstream }
            }
            7 => Self::Heartbeat(Heartbeat {
                partitions: input.list(|input| {
                    Some(PartitionEnds { published: input.number()?, replicated: input.number()? })
                })?,
                in_sync: input.texts()?,
                out_of_action: input.texts().unwrap_or_default(),
            }),
            8 => Self::Ack(input.list(Decoder::number)?),
            kind @ (9 | 10) => Self::Data {
                kind: if kind == 9 { DataKind::Blocks } else { DataKind::Snapshot },
                index: input.number()?,
                number: input.number()?,
                fragments: body.get(3..)?,
            },
            11 => Self::Removed(
                input.list(|input| Some((input.text()?.parse().ok()?, input.number()?)))?,
            ),
            kind => Self::Client(ClientMessage::decode(kind, input, body)?),
        })
    }
}
