//! The UDP datagrams in a pcap or pcapng file.

use etherparse::{EtherType, LaxSlicedPacket, TransportSlice};
use pcap_parser::traits::{PcapNGPacketBlock, PcapReaderIterator};
use pcap_parser::{Block, Linktype, PcapBlockOwned, PcapError};

use crate::file::content::Bytes;
use crate::file::parser::Fault;

/// No record of a capture may be longer.
const BUFFER_BYTES: usize = 1 << 20;
const MAX_INTERFACES: usize = 1 << 10;

pub(crate) fn recognises(head: &[u8]) -> bool {
    let magics =
        [0xa1b2_c3d4_u32, 0xa1b2_3c4d].map(|magic| [magic.to_le_bytes(), magic.to_be_bytes()]);
    let is_pcapng = head.starts_with(b"\n\r\r\n")
        && matches!(head.get(8..12), Some(b"\x4d\x3c\x2b\x1a" | b"\x1a\x2b\x3c\x4d"));
    is_pcapng || magics.as_flattened().iter().any(|magic| head.starts_with(magic))
}

/// A captured packet.
pub(super) struct Datagram {
    /// Where its record starts in the file.
    pub(super) offset: u64,
    /// When it was captured, since 1970.
    pub(super) seconds: u64,
    /// Empty if the packet is not UDP.
    pub(super) payload: Vec<u8>,
}

pub(super) struct Capture {
    records: Box<dyn PcapReaderIterator + Send>,
    /// For each interface: its link type, and the ticks of its clock in a second.
    interfaces: Vec<(Linktype, u64)>,
}

impl Capture {
    pub(super) fn new(bytes: Bytes) -> Result<Self, Fault> {
        let records =
            pcap_parser::create_reader(BUFFER_BYTES, bytes).map_err(|error| fault(0, &error))?;
        Ok(Self { records, interfaces: Vec::new() })
    }

    pub(super) fn next(&mut self) -> Result<Option<Datagram>, Fault> {
        loop {
            let offset = self.records.consumed() as u64;
            let (len, record) = match self.records.next() {
                Ok(next) => next,
                Err(PcapError::Eof) => return Ok(None),
                Err(PcapError::Incomplete(_)) => {
                    self.records.refill().map_err(|error| fault(offset, &error))?;
                    continue;
                }
                Err(error) => return Err(fault(offset, &error)),
            };
            let datagram = read(&record, offset, &mut self.interfaces)
                .map_err(|cause| Fault::at_byte(offset, cause))?;
            self.records.consume(len);
            if datagram.is_some() {
                return Ok(datagram);
            }
        }
    }
}

fn read(
    record: &PcapBlockOwned<'_>,
    offset: u64,
    interfaces: &mut Vec<(Linktype, u64)>,
) -> Result<Option<Datagram>, String> {
    let (interface, ticks, frame) = match record {
        PcapBlockOwned::Legacy(packet) => (0, packet.ts_sec.into(), packet.data),
        PcapBlockOwned::NG(Block::SimplePacket(packet)) => (0, 0, packet.packet_data()),
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => (
            packet.if_id,
            u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low),
            packet.packet_data(),
        ),
        other => {
            match other {
                // The upper bits say how long a frame's own checksum is.
                PcapBlockOwned::LegacyHeader(header) => {
                    interfaces.push((Linktype(header.network.0 & 0xffff), 1));
                }
                PcapBlockOwned::NG(Block::SectionHeader(_)) => interfaces.clear(),
                PcapBlockOwned::NG(Block::InterfaceDescription(interface))
                    if interfaces.len() < MAX_INTERFACES =>
                {
                    let resolution = interface.if_tsresol;
                    let base = if resolution < 0x80 { 10u64 } else { 2 };
                    let ticks = base.saturating_pow((resolution & 0x7f).into());
                    interfaces.push((interface.linktype, ticks));
                }
                _ => {}
            }
            return Ok(None);
        }
    };
    let &(link_type, ticks_per_second) = interfaces
        .get(interface as usize)
        .ok_or("the packet is of an interface that is not described")?;
    let payload = udp_payload(link_type, frame)?.unwrap_or_default().to_vec();
    Ok(Some(Datagram { offset, seconds: ticks / ticks_per_second, payload }))
}

fn udp_payload(link_type: Linktype, frame: &[u8]) -> Result<Option<&[u8]>, String> {
    let after_header = |type_at: usize, len: usize| {
        let (header, rest) = frame.split_at_checked(len)?;
        let kind = EtherType(u16::from_be_bytes([header[type_at], header[type_at + 1]]));
        Some(LaxSlicedPacket::from_ether_type(kind, rest))
    };
    let ip = |at: usize| LaxSlicedPacket::from_ip(frame.get(at..)?).ok();
    let packet = match link_type {
        Linktype::ETHERNET => after_header(12, 14),
        Linktype::LINUX_SLL => after_header(14, 16),
        Linktype::LINUX_SLL2 => after_header(0, 20),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => ip(0),
        Linktype::NULL | Linktype::LOOP => ip(4),
        _ => {
            return Err(format!(
                "the link type {} is not Ethernet, IP or Linux cooked",
                link_type.0
            ));
        }
    };
    Ok(match packet.and_then(|packet| packet.transport) {
        Some(TransportSlice::Udp(datagram)) => Some(datagram.payload()),
        _ => None,
    })
}

fn fault(offset: u64, error: &PcapError<&[u8]>) -> Fault {
    match error {
        PcapError::Eof | PcapError::UnexpectedEof | PcapError::Incomplete(_) => {
            Fault::cut_off(offset)
        }
        PcapError::ReadError => {
            Fault::at_byte(offset, "the file cannot be read, or its compressed data is cut off")
        }
        PcapError::BufferTooSmall => {
            Fault::at_byte(offset, "a record of the capture is over 1 MiB")
        }
        _ => Fault::at_byte(offset, "this is no record of a pcap or pcapng file"),
    }
}
