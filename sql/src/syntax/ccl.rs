//! The streams and windows of SAP's CCL, as spellings of our own relations.

use sqlparser::ast::{DataType, ExactNumberInfo, TimezoneInfo};

use super::parse::Grammar;
use super::tokens::parser_error;
use super::{Command, Create, IfTaken, Kind};
use crate::error::fail;
use crate::{Error, Result};

impl Grammar {
    /// What follows `CREATE`, if that is `INPUT` or `OUTPUT`.
    pub(super) fn ccl_create(&mut self) -> Result<Option<Command>> {
        let is_input = self.take("INPUT");
        if !is_input && !self.take("OUTPUT") {
            return Ok(None);
        }
        let kind = match () {
            () if self.take("STREAM") => Kind::Stream,
            () if self.take("WINDOW") => {
                if is_input {
                    Kind::Table
                } else {
                    Kind::View
                }
            }
            () => return self.expected("STREAM or WINDOW"),
        };
        let name = self.name()?;
        let (mut columns, mut constraints) = Default::default();
        if self.take("SCHEMA") {
            (columns, constraints) = self.parser.parse_columns().map_err(parser_error)?;
        } else if is_input {
            return self.expected("SCHEMA");
        }
        columns.iter_mut().for_each(|column| respell(&mut column.data_type));
        if kind != Kind::Stream && (is_input || !self.take("PRIMARY KEY DEDUCED")) {
            if is_input && !self.peek("PRIMARY KEY") {
                return self.expected("PRIMARY KEY");
            }
            constraints
                .extend(self.parser.parse_optional_table_constraint().map_err(parser_error)?);
        }
        if !self.take("KEEP ALL") && self.peek("KEEP") {
            return Err(Error::unsupported("KEEP, other than KEEP ALL,"));
        }
        let _ = self.take("ROWS");
        let query = match (is_input, self.take("AS")) {
            (true, false) => None,
            (true, true) => fail!("an input has no query; write CREATE OUTPUT"),
            (false, true) => Some(self.parser.parse_query().map_err(parser_error)?),
            (false, false) => return self.expected("AS"),
        };
        let create = Create {
            kind,
            name,
            is_virtual: false,
            if_taken: IfTaken::Fail,
            of_type: None,
            columns,
            constraints,
            properties: Vec::new(),
            query,
        };
        Ok(Some(Command::Create(create.into())))
    }
}

/// Gives a type that only CCL has the name that SQL has for it.
fn respell(data_type: &mut DataType) {
    let DataType::Custom(name, modifiers) = data_type else { return };
    let money = |scale| DataType::Decimal(ExactNumberInfo::PrecisionAndScale(19, scale));
    *data_type = match (name.to_string().to_lowercase().as_str(), &modifiers[..]) {
        ("long", []) => DataType::BigInt(None),
        ("money", []) => money(4),
        ("money", [scale]) if let Ok(scale) = scale.to_string().parse() => money(scale),
        ("seconddate" | "msdate" | "bigdatetime", []) => {
            DataType::Timestamp(None, TimezoneInfo::None)
        }
        _ => return,
    };
}
