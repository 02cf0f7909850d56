//! The partitions that a handler follows, and how far it has got in each.
//!
//! An input has got to its newest span in `_order`, or else to where `_inputs` says that it started. A handler has no
//! other checkpoint, so each block removes the spans of earlier ones that are not the newest of their input.

use super::ledger::{KnownInput, Ledger};
use super::setup::Owner;
use crate::{
    InputOrder, InputSpan, OpenBlock, Position, Replica, ReplicaSet, Result, Table, Writer,
};

/// This many spans wait for a block at most. Then they get one of their own.
const MOST_UNWRITTEN: usize = 256;

#[derive(Debug)]
pub(super) struct Inputs {
    pub(super) replicas: ReplicaSet,
    /// The number that the journal has for each.
    numbers: Vec<u64>,
    order: InputOrder,
    table: Table<InputSpan>,
    /// The rows of `_order`, in order.
    stored: Vec<InputSpan>,
}

/// Where each input that the partition has followed has got to.
pub(super) fn known_positions(owner: &Owner<'_>, ledger: &Ledger) -> Result<Vec<Position>> {
    let position = |known: KnownInput| {
        let spans = owner.rows(ledger.order).iter().filter(|span| span.input == known.input);
        let newest = spans.max_by_key(|span| span.number);
        let (epoch, block) =
            newest.map_or((known.epoch, known.block), |span| (span.epoch, span.block));
        Ok(Position::new(known.partition.as_str().parse()?, epoch, block))
    };
    owner.rows(ledger.inputs).iter().map(position).collect()
}

/// Makes `_inputs` list `replicas`, and has their blocks kept from where they are. The others' are kept no more.
pub(super) fn register(writer: &mut Writer, ledger: &Ledger, replicas: &[Replica]) -> Result<()> {
    let own = writer.partition().clone();
    let is_of = |known: &KnownInput, replica: &Replica| {
        known.partition.as_str() == replica.position().partition()
    };
    let known: Vec<_> = writer.rows(ledger.inputs).iter().collect();
    let dropped: Vec<_> = known
        .iter()
        .filter(|known| !replicas.iter().any(|replica| is_of(known, replica)))
        .collect();
    if own.config().archive {
        for replica in replicas {
            own.directory().keep_for(own.name().as_str(), replica.position())?;
        }
    }
    let next = known.iter().map(|known| known.input + 1).max().unwrap_or(0);
    let new = replicas.iter().filter(|replica| !known.iter().any(|known| is_of(known, replica)));
    writer.block(|block| {
        for known in &dropped {
            block.delete(ledger.inputs, &known.input)?;
            block.delete_where(ledger.order, |span| span.input == known.input)?;
        }
        for (input, position) in (next..).zip(new.map(Replica::position)) {
            let partition = position.partition().parse()?;
            block.insert(
                ledger.inputs,
                KnownInput { input, partition, epoch: position.epoch(), block: position.block() },
            )?;
            if position.block() > 0 {
                block.depend_on(position);
            }
        }
        Ok(())
    })?;
    for known in dropped {
        own.directory()
            .partition(known.partition.as_str())?
            .named_readers()
            .forget(own.name().as_str())?;
    }
    Ok(())
}

impl Inputs {
    /// `_inputs` lists every one of `replicas`.
    pub(super) fn new(owner: &Owner<'_>, ledger: &Ledger, replicas: Vec<Replica>) -> Self {
        let number = |replica: &Replica| {
            let mut known = owner.rows(ledger.inputs).iter();
            let known =
                known.find(|known| known.partition.as_str() == replica.position().partition());
            known.expect("every input is listed").input
        };
        let mut stored: Vec<_> = owner.rows(ledger.order).iter().collect();
        stored.sort_by_key(|span| span.number);
        Self {
            numbers: replicas.iter().map(number).collect(),
            replicas: replicas.into_iter().collect(),
            order: InputOrder::after(ledger.order, owner.rows(ledger.order)),
            table: ledger.order,
            stored,
        }
    }

    /// The place among the replicas of the input that the journal has this number for.
    pub(super) fn index_of(&self, number: u64) -> Option<usize> {
        self.numbers.iter().position(|&own| own == number)
    }

    /// Applies an input's next block, and tells whether it had one.
    #[inline]
    pub(super) fn advance(&mut self, index: usize) -> Result<bool> {
        let replica = &mut self.replicas[index];
        let has_moved = replica.poll_up_to(1, |_| {})? > 0;
        if has_moved {
            self.order.advance(self.numbers[index], replica.position());
        }
        Ok(has_moved)
    }

    /// Whether any input has moved since the last block.
    #[inline(always)]
    pub(super) fn has_moved(&self) -> bool {
        !self.order.unwritten().is_empty()
    }

    #[inline]
    pub(super) fn needs_a_block(&self) -> bool {
        self.order.unwritten().len() >= MOST_UNWRITTEN
    }

    /// Adds the inputs' moves to `block`. Call [`written`](Self::written) once it is published.
    pub(super) fn write(&self, block: &mut OpenBlock<'_>) -> Result<()> {
        let unwritten = self.order.unwritten();
        for (index, span) in self.stored.iter().enumerate() {
            if is_outdated(span, &self.stored[index + 1..], unwritten) {
                block.delete(self.table, &span.number)?;
            }
        }
        self.order.write(block)
    }

    pub(super) fn written(&mut self) {
        let unwritten = self.order.unwritten();
        let mut kept = 0;
        for index in 0..self.stored.len() {
            let span = self.stored[index];
            if span.number < unwritten[0].number
                && !is_outdated(&span, &self.stored[index + 1..], unwritten)
            {
                self.stored[kept] = span;
                kept += 1;
            }
        }
        self.stored.truncate(kept);
        self.stored.extend_from_slice(unwritten);
        self.order.written();
    }
}

/// Whether a span that the next block does not rewrite has a newer one of its input.
fn is_outdated(span: &InputSpan, later: &[InputSpan], unwritten: &[InputSpan]) -> bool {
    span.number < unwritten[0].number
        && later.iter().chain(unwritten).any(|newer| newer.input == span.input)
}
