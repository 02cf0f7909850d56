//! The grammar of sources, sinks and connections.

use sqlparser::ast::Ident;
use sqlparser::tokenizer::Token;

use super::dialect::is_word;
use super::parse::Grammar;
use super::tokens::parser_error;
use super::{Command, CreateConnector, IfTaken, Kind, Property, SourceTable};
use crate::Result;

impl Grammar {
    /// What follows the name.
    pub(super) fn connector(
        &mut self,
        kind: Kind,
        name: Ident,
        if_taken: IfTaken,
    ) -> Result<Command> {
        let mut table = None;
        let mut selection = Vec::new();
        let mut tables = Vec::new();
        let mut declared = Default::default();
        match kind {
            Kind::Sink
                if ["FROM TABLE", "FROM", "ON TABLE", "ON"]
                    .iter()
                    .any(|words| self.take(words)) =>
            {
                table = Some(self.name()?);
            }
            Kind::Source if self.take("FOR TABLES") => {
                self.expect_token(&Token::LParen)?;
                tables = self.list(Self::source_table)?;
                self.expect_token(&Token::RParen)?;
            }
            Kind::Source if self.starts_selection() => selection = self.selection()?,
            Kind::Source | Kind::ExternalTable => {
                declared = self.parser.parse_columns().map_err(parser_error)?;
            }
            _ => {}
        }
        let properties = if matches!(kind, Kind::Source | Kind::Sink) {
            self.properties()?
        } else {
            self.settings()?
        };
        let (columns, constraints) = declared;
        Ok(Command::CreateConnector(
            CreateConnector {
                kind,
                name,
                if_taken,
                table,
                selection,
                tables,
                columns,
                constraints,
                properties,
            }
            .into(),
        ))
    }

    fn word(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier().map_err(parser_error)?.value)
    }

    /// `[schema.]table [(columns)] [AS name]`. The columns may also follow the name.
    fn source_table(&mut self) -> Result<SourceTable> {
        let mut name = self.word()?;
        let mut schema = None;
        if self.parser.consume_token(&Token::Period) {
            schema = Some(std::mem::replace(&mut name, self.word()?));
        }
        let has_list = |grammar: &Self| grammar.parser.peek_token_ref().token == Token::LParen;
        let mut columns = if has_list(self) { self.selection()? } else { Vec::new() };
        let relation = if self.take("AS") { self.word()? } else { name.clone() };
        if columns.is_empty() && has_list(self) {
            columns = self.selection()?;
        }
        Ok(SourceTable { schema, name, columns, relation })
    }

    /// Whether a list comes next whose first column has no type.
    fn starts_selection(&self) -> bool {
        let after_name = self.parser.peek_nth_token_ref(2);
        self.parser.peek_token_ref().token == Token::LParen
            && (matches!(after_name.token, Token::Comma | Token::RParen)
                || is_word(after_name, "AS"))
    }

    /// `(column [AS name], ...)`
    fn selection(&mut self) -> Result<Vec<(String, String)>> {
        self.expect_token(&Token::LParen)?;
        let columns = self.list(|grammar| {
            let outside = grammar.word()?;
            let name = if grammar.take("AS") { grammar.word()? } else { outside.clone() };
            Ok((outside, name))
        })?;
        self.expect_token(&Token::RParen)?;
        Ok(columns)
    }

    /// Any of `KEY [=] value`, `KEY = [value, ...]`, `KEY = (KEY = value, ...)`, `OPTIONS (...)` and
    /// properties. The keys come out with dots for underscores, as other options are spelled.
    fn settings(&mut self) -> Result<Vec<Property>> {
        let mut all = Vec::new();
        loop {
            all.extend(self.properties()?);
            let at = self.location();
            if self.take("OPTIONS") {
                all.extend(self.property_list()?);
                continue;
            } else if !matches!(self.parser.peek_token_ref().token, Token::Word(_)) {
                break;
            }
            let key = match () {
                () if self.take("USING CONNECTION") => "connection".into(),
                () if self.take("USING") => "type".into(),
                () => self.atom()?.to_lowercase(),
            };
            let _ = self.parser.consume_token(&Token::Eq);
            if self.parser.peek_token_ref().token == Token::LParen {
                all.extend(
                    self.property_list()?
                        .into_iter()
                        .map(|inner| Property { key: format!("{key}.{}", inner.key), ..inner }),
                );
            } else if self.parser.consume_token(&Token::LBracket) {
                all.push(Property { key, value: self.list(Self::atom)?.join(","), at });
                self.expect_token(&Token::RBracket)?;
            } else {
                all.push(Property { key, value: self.atom()?, at });
            }
        }
        for property in all.iter_mut().filter(|property| {
            !["data_retention_days", "allowed_lateness"].contains(&property.key.as_str())
        }) {
            property.key = property.key.replace('_', ".");
        }
        Ok(all)
    }
}
