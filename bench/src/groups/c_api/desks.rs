//! Makes one set of changes through typed Rust and through the C API.
#![allow(unsafe_code, reason = "the C API is unsafe to call")]

use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::ptr::{self, null, null_mut};

use anyhow::{Result, bail};
use deltabus::{Bus, Decimal, Order, Side, Table, TableOptions, Timestamp, Writer};
use deltabus_c::*;

use crate::holdings::{self, Holding};

const PARTITION: &str = "bench";
const ROWS: u64 = 1 << 10;
const BLOCK: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// Upserts, each a block.
    Upserts,
    /// Orders that come, shrink and go, each change a block.
    Orders,
    /// Upserts, eight to a block.
    Blocks,
}

fn holding(n: u64) -> Holding {
    Holding { account: n.wrapping_mul(389) % ROWS, quantity: n as i64 }
}

fn order(id: u64) -> Order {
    let (side, price) = if id & 1 == 0 { (Side::BID, 100) } else { (Side::ASK, 200) };
    Order::new(1, id, side, Decimal::from(price + (id >> 1) as u32 % 16), 10.into())
}

/// The order that goes when order `id` comes. The first of these are not there.
fn oldest(id: u64) -> u64 {
    id.wrapping_sub(ROWS / 2)
}

pub struct RustDesk {
    writer: Writer,
    holdings: Table<Holding>,
    orders: Table<Order>,
}

impl RustDesk {
    pub fn open(bus: &Bus, uses_clock: bool) -> Result<Self> {
        let mut writer = bus.writer(PARTITION)?;
        let holdings = holdings::declare(&mut writer, ROWS)?;
        let orders =
            writer.table_with("orders", &TableOptions::default().capacity(ROWS as usize))?;
        if !uses_clock {
            writer.set_time(Timestamp::from_nanos(1));
        }
        Ok(Self { writer, holdings, orders })
    }

    /// Makes the changes with these numbers, whose ends are multiples of 24.
    #[inline(never)]
    pub fn run(&mut self, work: Work, from: u64, to: u64) -> Result<()> {
        let writer = &mut self.writer;
        let holdings = self.holdings;
        let orders = self.orders;
        match work {
            Work::Upserts => {
                for n in from..to {
                    writer.upsert(holdings, holding(n))?;
                }
            }
            Work::Orders => {
                for id in from / 3..to / 3 {
                    writer.insert(orders, order(id))?;
                    writer.reduce(orders, &(1, id), black_box(1.into()))?;
                    writer.delete(orders, &(1, oldest(id)))?;
                }
            }
            Work::Blocks => {
                for first in (from..to).step_by(BLOCK as usize) {
                    writer.block(|block| {
                        (first..first + BLOCK).try_for_each(|n| block.upsert(holdings, holding(n)))
                    })?;
                }
            }
        }
        Ok(())
    }

    /// The last block, and every row.
    pub fn outcome(&self) -> (u64, Vec<Holding>, Vec<deltabus_order>) {
        let Self { writer, holdings, orders } = self;
        let orders = writer.rows(*orders).iter().map(Into::into).collect();
        (writer.position().block(), writer.rows(*holdings).iter().collect(), orders)
    }
}

pub struct CDesk {
    writer: Option<Box<deltabus_writer>>,
    holdings: *const deltabus_table,
    orders: *const deltabus_table,
}

#[inline(always)]
fn check(status: deltabus_status) -> Result<()> {
    if status != DELTABUS_OK {
        // SAFETY: the message is never null, and is copied before another call.
        bail!("{}", unsafe { CStr::from_ptr(deltabus_last_error()) }.to_string_lossy());
    }
    Ok(())
}

/// An exported function behind a pointer that the optimiser cannot see through, as in a shared library.
macro_rules! opaque {
    ($function:ident($($argument:tt),*)) => {
        black_box($function as unsafe extern "C" fn($($argument),*) -> deltabus_status)
    };
}

fn bytes<T>(row: &T) -> *const c_void {
    ptr::from_ref(row).cast()
}

impl CDesk {
    pub fn open(bus: &Bus, uses_clock: bool) -> Result<Self> {
        let path = CString::new(bus.path().as_os_str().as_bytes())?;
        let name = CString::new(PARTITION)?;
        let field = |name: &CStr, kind, flags, offset| deltabus_field {
            name: name.as_ptr(),
            kind,
            flags,
            offset,
            size: 8,
            ..Default::default()
        };
        let fields = [
            field(c"account", DELTABUS_TYPE_U64, DELTABUS_KEY, 0),
            field(c"quantity", DELTABUS_TYPE_I64, 0, 8),
        ];
        let layout =
            deltabus_layout { fields: fields.as_ptr(), field_count: 2, size: size_of::<Holding>() };
        let options = deltabus_table_options { capacity: ROWS as usize, ..Default::default() };
        let mut bus = null_mut();
        let mut writer = null_mut();
        let mut holdings = null();
        let mut orders = null();
        // SAFETY: every pointer is to a local, or a handle that has just been opened.
        unsafe {
            check(deltabus_bus_open(path.as_ptr(), None, Some(&mut bus)))?;
            let bus = Box::from_raw(bus);
            check(deltabus_writer_open(Some(&bus), name.as_ptr(), None, Some(&mut writer)))?;
            let mut writer = Some(Box::from_raw(writer));
            for (name, layout, table) in [
                (c"holdings", Some(&layout), &mut holdings),
                (c"orders", deltabus_order_layout().as_ref(), &mut orders),
            ] {
                let writer = writer.as_deref_mut();
                check(deltabus_writer_table(
                    writer,
                    name.as_ptr(),
                    layout,
                    Some(&options),
                    Some(table),
                ))?;
            }
            if !uses_clock {
                check(deltabus_writer_set_time(writer.as_deref_mut(), 1))?;
            }
            Ok(Self { writer, holdings, orders })
        }
    }

    /// Makes the changes with these numbers, whose ends are multiples of 24.
    #[inline(never)]
    pub fn run(&mut self, work: Work, from: u64, to: u64) -> Result<()> {
        let upsert = opaque!(deltabus_upsert(_, _, _, _));
        let insert = opaque!(deltabus_insert(_, _, _, _));
        let reduce = opaque!(deltabus_reduce(_, _, u32, _, _, _));
        let delete = opaque!(deltabus_delete(_, _, _, _, _));
        let begin = opaque!(deltabus_begin(_));
        let commit = opaque!(deltabus_commit(_));
        let writer = self.writer.as_deref_mut().map_or(null_mut(), ptr::from_mut);
        let holding_size = size_of::<Holding>();
        let order_size = size_of::<Order>();
        // SAFETY: the writer is open, the tables are its own, and each row is of its table's struct.
        unsafe {
            let holdings = self.holdings.as_ref();
            let orders = self.orders.as_ref();
            match work {
                Work::Upserts => {
                    for n in from..to {
                        check(upsert(writer.as_mut(), holdings, bytes(&holding(n)), holding_size))?;
                    }
                }
                Work::Orders => {
                    for id in from / 3..to / 3 {
                        check(insert(writer.as_mut(), orders, bytes(&order(id)), order_size))?;
                        check(reduce(
                            writer.as_mut(),
                            orders,
                            1,
                            id,
                            Decimal::from(1).into(),
                            None,
                        ))?;
                        let key =
                            deltabus_order { instrument: 1, id: oldest(id), ..Default::default() };
                        check(delete(
                            writer.as_mut(),
                            orders,
                            bytes(&key),
                            order_size,
                            null_mut(),
                        ))?;
                    }
                }
                Work::Blocks => {
                    for first in (from..to).step_by(BLOCK as usize) {
                        check(begin(writer.as_mut()))?;
                        for n in first..first + BLOCK {
                            check(upsert(
                                writer.as_mut(),
                                holdings,
                                bytes(&holding(n)),
                                holding_size,
                            ))?;
                        }
                        check(commit(writer.as_mut()))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The last block, and every row.
    pub fn outcome(&self) -> Result<(u64, Vec<Holding>, Vec<deltabus_order>)> {
        let mut position = deltabus_position::default();
        check(deltabus_writer_position(self.writer.as_deref(), Some(&mut position), None))?;
        Ok((
            position.block,
            self.rows(self.holdings, holding(0))?,
            self.rows(self.orders, order(0).into())?,
        ))
    }

    fn rows<T: Copy>(&self, table: *const deltabus_table, blank: T) -> Result<Vec<T>> {
        let mut out = vec![blank; ROWS as usize];
        let mut count = 0;
        let rows =
            deltabus_writer_rows(self.writer.as_deref().map_or(null(), ptr::from_ref), table);
        let start = out.as_mut_ptr().cast();
        let size = size_of::<T>();
        // SAFETY: `out` has that many structs, of the table's own.
        check(unsafe {
            deltabus_rows_copy(rows, start, size, null_mut(), out.len(), Some(&mut count))
        })?;
        out.truncate(count);
        Ok(out)
    }
}
