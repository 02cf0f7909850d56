//! What a client and a service say to each other when they meet (see `docs/formats.md`).

use deltabus_support::codec::{Decoder, Encoder};

use super::{MAX_MESSAGE_BYTES, MAX_SEQUENCE, WINDOW};
use crate::history::Safety;

const VERSION: u64 = 1;

/// How a client introduces itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    /// The name under which it may come back after a restart. Without one, its incarnation is all it has.
    pub name: Option<String>,
    /// A random number that tells this client from others that have had its name.
    pub incarnation: u64,
    /// When it wants its replies.
    pub safety: Safety,
    /// The size of its commands, in words.
    pub command_words: usize,
    /// The size of its replies, in words.
    pub reply_words: usize,
    /// A description of its commands and replies, for the service to check.
    pub types: Vec<u8>,
    /// If an earlier service has welcomed it, the last command whose reply it may have seen.
    pub acknowledged: Option<u64>,
}

impl Hello {
    /// The message as it is sent.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.number(VERSION).bytes(self.name.as_deref().unwrap_or_default().as_bytes());
        out.number(self.incarnation).number(self.safety as u64);
        out.number(self.command_words as u64).number(self.reply_words as u64);
        out.bytes(&self.types).optional(self.acknowledged);
        out.finish()
    }

    /// Reads a message from a client that is not trusted.
    ///
    /// # Errors
    /// The cause to give that client, if it is of another version, malformed or past a limit.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let mut input = Decoder::new(bytes);
        if let Some(version) = input.number::<u64>().filter(|&version| version != VERSION) {
            return Err(format!("it speaks version {version}, and the service version {VERSION}"));
        }
        let hello = Self::decode(&mut input).ok_or("its greeting is malformed")?;
        hello.check().map(|()| hello)
    }

    fn decode(input: &mut Decoder<'_>) -> Option<Self> {
        let safeties = [Safety::Published, Safety::Durable, Safety::Replicated];
        Some(Self {
            name: Some(input.text()?).filter(|name| !name.is_empty()).map(Into::into),
            incarnation: input.number()?,
            safety: *safeties.get(input.number::<usize>()?)?,
            command_words: input.number()?,
            reply_words: input.number()?,
            types: input.bytes()?.into(),
            acknowledged: input.optional().filter(|last| last.unwrap_or(0) <= MAX_SEQUENCE)?,
        })
    }

    /// The first reply that a service writes again for this client, whose `last` command it has.
    pub fn first_missing_reply(&self, last: u64) -> u64 {
        self.acknowledged.unwrap_or(0).max(last.saturating_sub(WINDOW)) + 1
    }

    pub(super) fn check(&self) -> Result<(), String> {
        if let Some(name) = &self.name
            && crate::position::PartitionName::new(name).is_none()
        {
            return Err(crate::Error::InvalidName { name: name.clone(), of: "client" }.to_string());
        }
        match self.command_words.max(self.reply_words) <= MAX_MESSAGE_BYTES / 8 {
            true => Ok(()),
            false => {
                Err(format!("a command or a reply may take {MAX_MESSAGE_BYTES} bytes at most"))
            }
        }
    }
}

/// What a service knows of a client that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Welcome {
    /// The number that stands for the client in the partition.
    pub client: u32,
    /// The last of its commands that has been handled, or 0.
    pub last: u64,
}

/// What a service says to a [`Hello`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It takes the client's commands.
    Welcome(Welcome),
    /// It does not now, for this cause, and may later.
    Busy(String),
    /// It never will, for this cause.
    Refused(String),
    /// The partition's history has lost commands whose replies the client may have seen. This is the last that it has.
    Lost(u64),
}

impl Answer {
    /// The message as it is sent.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        match self {
            Self::Welcome(Welcome { client, last }) => {
                out.number(1).number((*client).into()).number(*last)
            }
            Self::Busy(cause) => out.number(2).bytes(cause.as_bytes()),
            Self::Refused(cause) => out.number(3).bytes(cause.as_bytes()),
            Self::Lost(last) => out.number(4).number(*last),
        };
        out.finish()
    }

    /// Reads the message. One that cannot be read is a refusal.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut input = Decoder::new(bytes);
        let mut decode = || {
            Some(match input.number::<u8>()? {
                1 => Self::Welcome(Welcome {
                    client: input.number()?,
                    last: input.number().filter(|&last| last <= MAX_SEQUENCE)?,
                }),
                2 => Self::Busy(input.text()?.into()),
                3 => Self::Refused(input.text()?.into()),
                4 => Self::Lost(input.number()?),
                _ => return None,
            })
        };
        decode().unwrap_or_else(|| Self::Refused("the service's answer is malformed".into()))
    }
}
