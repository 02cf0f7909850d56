//! The grammar of `COPY`.

use deltabus_format::{CsvOptions, DateOrder};
use sqlparser::ast::ObjectName;
use sqlparser::tokenizer::Token;

use super::parse::Grammar;
use super::{Command, CopyFrom};
use crate::error::fail;
use crate::value::time::zone_named;
use crate::{Error, Result};

impl Grammar {
    /// What follows `COPY`.
    pub(super) fn copy(&mut self) -> Result<Command> {
        let advice = "COPY ... TO, for which there are deltabus export and sql --format csv,";
        if self.parser.peek_token_ref().token == Token::LParen {
            return Err(Error::unsupported(advice));
        }
        let table = self.name()?;
        let mut columns = Vec::new();
        if self.parser.consume_token(&Token::LParen) {
            columns = self.list(|grammar| Ok(ObjectName::from(vec![grammar.name()?])))?;
            self.expect_token(&Token::RParen)?;
        }
        if self.peek("TO") {
            return Err(Error::unsupported(advice));
        }
        self.expect("FROM")?;
        if !matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_)) {
            return self.expected("a file's name in quotes");
        }
        let path = self.atom()?;
        let mut options = CsvOptions::default();
        options.has_listed_fields = !columns.is_empty();
        self.take("WITH");
        let has_brackets = self.parser.consume_token(&Token::LParen);
        while matches!(self.parser.peek_token_ref().token, Token::Word(_)) {
            let at = self.location();
            self.copy_option(&mut options).map_err(|error| error.at(at))?;
            let _ = self.parser.consume_token(&Token::Comma);
        }
        if has_brackets {
            self.expect_token(&Token::RParen)?;
        }
        Ok(Command::Copy(CopyFrom { table, columns, path, options }.into()))
    }

    fn copy_option(&mut self, options: &mut CsvOptions) -> Result<()> {
        let key = self.atom()?.to_uppercase();
        let _ = self.parser.consume_token(&Token::Eq) || self.take("AS");
        match key.as_str() {
            "CSV" => {}
            "FORMAT" => match self.atom()? {
                format if format.eq_ignore_ascii_case("csv") => {}
                format => return Err(Error::unsupported(format!("the format {format}"))),
            },
            "HEADER" => options.has_header = Some(self.switch()),
            "RAW_TEXT" => options.is_raw_text = self.switch(),
            "NULL" => options.null = Some(self.atom()?),
            "DELIMITER" => {
                options.delimiter = Some(match self.atom()?.as_bytes() {
                    b"\\t" => b'\t',
                    &[byte] if !b"\"\r\n".contains(&byte) => byte,
                    _ => fail!("DELIMITER is one ASCII character, or '\\t' for a tab"),
                });
            }
            "DECIMAL_SEPARATOR" => {
                options.decimal_mark = Some(match self.atom()?.as_str() {
                    "." => '.',
                    "," => ',',
                    _ => fail!("DECIMAL_SEPARATOR is '.' or ','"),
                });
            }
            "DATE_ORDER" => {
                options.date_order = Some(match self.atom()?.to_lowercase().as_str() {
                    "dmy" => DateOrder::DayFirst,
                    "mdy" => DateOrder::MonthFirst,
                    _ => fail!("DATE_ORDER is 'dmy' or 'mdy'"),
                });
            }
            "TIMEZONE" => _ = zone_named(options.zone.insert(self.atom()?))?,
            _ => fail!(
                "the option {key} is not supported; COPY takes HEADER, DELIMITER, DECIMAL_SEPARATOR, DATE_ORDER, TIMEZONE, NULL and RAW_TEXT"
            ),
        }
        Ok(())
    }

    /// `TRUE`, which may be left out, or `FALSE`.
    fn switch(&mut self) -> bool {
        self.take("TRUE") || !self.take("FALSE")
    }
}
