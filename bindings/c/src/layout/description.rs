//! How C describes a struct.

use std::ffi::{c_char, c_void};

/// `bool`.
pub const DELTABUS_TYPE_BOOL: u32 = 1;
/// `int8_t`.
pub const DELTABUS_TYPE_I8: u32 = 2;
/// `int16_t`.
pub const DELTABUS_TYPE_I16: u32 = 3;
/// `int32_t`.
pub const DELTABUS_TYPE_I32: u32 = 4;
/// `int64_t`.
pub const DELTABUS_TYPE_I64: u32 = 5;
/// `uint8_t`.
pub const DELTABUS_TYPE_U8: u32 = 6;
/// `uint16_t`.
pub const DELTABUS_TYPE_U16: u32 = 7;
/// `uint32_t`.
pub const DELTABUS_TYPE_U32: u32 = 8;
/// `uint64_t`.
pub const DELTABUS_TYPE_U64: u32 = 9;
/// `float`.
pub const DELTABUS_TYPE_F32: u32 = 10;
/// `double`.
pub const DELTABUS_TYPE_F64: u32 = 11;
/// `deltabus_decimal`.
pub const DELTABUS_TYPE_DECIMAL: u32 = 12;
/// `int64_t`: UTC nanoseconds since 1970.
pub const DELTABUS_TYPE_TIMESTAMP: u32 = 13;
/// `int32_t`: days since 1970.
pub const DELTABUS_TYPE_DATE: u32 = 14;
/// `uint8_t`: a `DELTABUS_SIDE_` constant.
pub const DELTABUS_TYPE_SIDE: u32 = 15;
/// `uint8_t`: an index into the field's `labels`.
pub const DELTABUS_TYPE_ENUM: u32 = 16;
/// `char[N]`: text that ends at a NUL, or fills all N bytes.
pub const DELTABUS_TYPE_CHARS: u32 = 17;
/// `deltabus_wide_decimal`: SQL's DECIMAL, with or without a precision.
pub const DELTABUS_TYPE_WIDE_DECIMAL: u32 = 18;
/// `deltabus_span` of UTF-8 bytes, with no NUL after them.
pub const DELTABUS_TYPE_TEXT: u32 = 19;
/// `deltabus_span` of bytes.
pub const DELTABUS_TYPE_BINARY: u32 = 20;
/// `deltabus_span` of the elements of an array that the table already has, which are of fixed size
/// and lie unaligned, as in docs/formats.md.
pub const DELTABUS_TYPE_ARRAY: u32 = 21;
/// The bytes of any field of fixed size that the table already has, such as a nested struct.
pub const DELTABUS_TYPE_OPAQUE: u32 = 22;
/// No member: a field of the table that a reader passes over. Only its name counts.
pub const DELTABUS_TYPE_SKIP: u32 = 23;
/// `deltabus_order`, as the first member: the table has books, and the order's key.
pub const DELTABUS_TYPE_ORDER: u32 = 24;
/// `deltabus_price_level`, as the first member: the table has books, and the level's key.
pub const DELTABUS_TYPE_PRICE_LEVEL: u32 = 25;

/// The field is part of the key. A table with no key gives each row an id.
pub const DELTABUS_KEY: u32 = 1;
/// The field may be null. The `bool` at `present_offset` says whether it has a value.
pub const DELTABUS_NULLABLE: u32 = 2;

/// Any number of items. A span that the library gives points into the row that it was read from.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct deltabus_span {
    /// The first item, which may be null if there is none.
    pub data: *const c_void,
    /// The number of items.
    pub length: usize,
}

/// One member of a struct. `DELTABUS_FIELD` fills in what most need.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct deltabus_field {
    /// The field's name. One that starts with `_` is padding, which tools do not show: keep it zero.
    pub name: *const c_char,
    /// A `DELTABUS_TYPE_` constant.
    pub kind: u32,
    /// `DELTABUS_KEY`, `DELTABUS_NULLABLE`, both or 0.
    pub flags: u32,
    /// The member's offset in the struct.
    pub offset: usize,
    /// The member's size. Several times the size of a type up to `DELTABUS_TYPE_ENUM` makes an array.
    pub size: usize,
    /// With `DELTABUS_NULLABLE`, the offset of the `bool` that says whether there is a value.
    pub present_offset: usize,
    /// An enum's labels, between commas. Null takes those that the table has.
    pub labels: *const c_char,
    /// The most digits of a wide decimal, characters of text or bytes of binary. 0 takes what the
    /// table has, and sets no limit on a new field.
    pub limit: u32,
    /// The digits after the point of a wide decimal that has a limit.
    pub scale: u32,
}

/// A struct that stands for a table's rows.
///
/// The fields are the table's, in order, with the same names, types and key. Either may have more at
/// its end. They may lie anywhere in the struct, and the table's padding may be left out.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct deltabus_layout {
    /// The fields.
    pub fields: *const deltabus_field,
    /// The number of `fields`.
    pub field_count: usize,
    /// The size of the struct, which may need an alignment of 8 at most.
    pub size: usize,
}

/// Lets a layout, which has pointers, be a `static`.
struct Shared<T>(T);

// SAFETY: the two statics below never change, nor does what they point to.
unsafe impl<T> Sync for Shared<T> {}

const fn whole<T>(kind: u32) -> deltabus_field {
    deltabus_field {
        name: c"row".as_ptr(),
        kind,
        flags: 0,
        offset: 0,
        size: size_of::<T>(),
        present_offset: 0,
        labels: std::ptr::null(),
        limit: 0,
        scale: 0,
    }
}

const fn only(field: &'static deltabus_field) -> Shared<deltabus_layout> {
    Shared(deltabus_layout { fields: field, field_count: 1, size: field.size })
}

/// The layout of `deltabus_order`.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_order_layout() -> *const deltabus_layout {
    static LAYOUT: Shared<deltabus_layout> = only(&whole::<deltabus::Order>(DELTABUS_TYPE_ORDER));
    &LAYOUT.0
}

/// The layout of `deltabus_price_level`.
#[unsafe(no_mangle)]
pub extern "C" fn deltabus_price_level_layout() -> *const deltabus_layout {
    static LAYOUT: Shared<deltabus_layout> =
        only(&whole::<deltabus::PriceLevel>(DELTABUS_TYPE_PRICE_LEVEL));
    &LAYOUT.0
}
