//! The grammar of statements.

use sqlparser::ast::{self, ColumnDef, DataType, Ident};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token};

use super::dialect::{Dialect, is_word};
use super::limits::{MAX_PARSER_DEPTH, reserve_stack};
use super::tokens::parser_error;
use super::{
    Application, Command, Create, CreateTableStream, IfTaken, Kind, Parsed, Property, Statement,
    plain_name, plain_values, split_name,
};
use crate::error::fail;
use crate::value::time::Interval;
use crate::{Error, Result};

/// Longer spellings come before those that they start with.
const KINDS: [(&str, Kind); 15] = [
    ("TABLE STREAM", Kind::TableStream),
    ("TABLE", Kind::Table),
    ("STREAM", Kind::Stream),
    ("CHANGELOG", Kind::Changelog),
    ("MATERIALIZED VIEW", Kind::View),
    ("DYNAMIC TABLE", Kind::View),
    ("TYPE", Kind::Type),
    ("APPLICATION", Kind::Application),
    ("SOURCE", Kind::Source),
    ("EXTERNAL TABLE", Kind::ExternalTable),
    ("EXTERNAL VOLUME", Kind::Volume),
    ("VOLUME", Kind::Volume),
    ("SINK", Kind::Sink),
    ("STORAGE CONNECTION", Kind::Connection),
    ("CONNECTION", Kind::Connection),
];

impl Statement {
    pub(crate) fn parse(&self) -> Result<Parsed> {
        self.check_length()?;
        if let Some((first, later_rows)) = self.batches() {
            let parsed = first.parse_with(|grammar| grammar.statement(true))?;
            if let Command::Insert(insert) = &parsed.command
                && insert.on.is_none()
                && insert.source.as_deref().and_then(plain_values).is_some()
            {
                return Ok(Parsed { later_rows, ..parsed });
            }
        }
        self.parse_with(|grammar| grammar.statement(true))
    }

    /// Reads it as rows of `VALUES`, without that word.
    pub(crate) fn parse_rows(&self) -> Result<ast::Values> {
        self.parse_with(|grammar| grammar.parser.parse_values(false, false).map_err(parser_error))
    }

    fn parse_with<T>(&self, rule: impl FnOnce(&mut Grammar) -> Result<T>) -> Result<T> {
        let mut grammar = self.grammar()?;
        let parsed = rule(&mut grammar).and_then(|parsed| grammar.end().map(|()| parsed));
        parsed.map_err(|error| error.at(grammar.location()))
    }

    /// Reads it as an expression.
    pub(crate) fn parse_expr(&self) -> Result<ast::Expr> {
        self.grammar()?.parser.parse_expr().map_err(parser_error)
    }

    fn grammar(&self) -> Result<Grammar> {
        let tokens = self.tokens()?;
        let end = tokens.last().map_or(self.start, |last| last.span.end);
        reserve_stack();
        let parser = Parser::new(&Dialect)
            .with_recursion_limit(MAX_PARSER_DEPTH)
            .with_tokens_with_locations(tokens);
        Ok(Grammar { parser, end })
    }
}

pub(super) struct Grammar {
    pub(super) parser: Parser<'static>,
    end: Location,
}

impl Grammar {
    /// Where the next token is.
    pub(super) fn location(&self) -> Location {
        Some(self.parser.peek_token_ref())
            .filter(|next| next.token != Token::EOF)
            .map_or(self.end, |next| next.span.start)
    }

    pub(super) fn peek(&self, words: &str) -> bool {
        words
            .split(' ')
            .enumerate()
            .all(|(index, word)| is_word(self.parser.peek_nth_token_ref(index), word))
    }

    /// Takes `words` if they are next.
    pub(super) fn take(&mut self, words: &str) -> bool {
        let is_next = self.peek(words);
        words.split(' ').filter(|_| is_next).for_each(|_| self.parser.advance_token());
        is_next
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(words) }
    }

    pub(super) fn expect_token(&mut self, token: &Token) -> Result<()> {
        self.parser.expect_token(token).map(drop).map_err(parser_error)
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser.expected_ref(what, self.parser.peek_token_ref()).map_err(parser_error)
    }

    /// The next few words, to name what is not supported.
    fn upcoming(&self, count: usize) -> String {
        let tokens = (0..count).map(|index| &self.parser.peek_nth_token_ref(index).token);
        let words = tokens.take_while(|token| matches!(token, Token::Word(_)));
        words.map(Token::to_string).collect::<Vec<_>>().join(" ")
    }

    fn end(&self) -> Result<()> {
        match &self.parser.peek_token_ref().token {
            Token::EOF => Ok(()),
            Token::Word(_) => fail!(
                "{} is not supported here; expected the end of the statement",
                self.upcoming(2)
            ),
            _ => self.expected("the end of the statement"),
        }
    }

    pub(super) fn name(&mut self) -> Result<Ident> {
        plain_name(&self.parser.parse_object_name(false).map_err(parser_error)?).cloned()
    }

    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A kind is followed by a name, so `TABLE stream (...)` is a table.
    fn kind(&mut self) -> Option<Kind> {
        let names_one = |words: &str| {
            let next = self.parser.peek_nth_token_ref(words.split(' ').count());
            matches!(next.token, Token::Word(_))
                && !["AS", "OF", "ADD", "SET"].iter().any(|word| is_word(next, word))
        };
        let (words, kind) =
            KINDS.into_iter().find(|(words, _)| self.peek(words) && names_one(words))?;
        self.take(words).then_some(kind)
    }

    fn kind_after(&mut self, verb: &str) -> Result<Kind> {
        match self.kind() {
            Some(kind) => Ok(kind),
            None if KINDS.iter().any(|(words, _)| self.take(words)) => self.expected("a name"),
            None => Err(Error::unsupported(format!("{verb} {}", self.upcoming(2)))),
        }
    }

    fn running(&mut self, verb: &str) -> Result<Kind> {
        let kind = self.kind_after(verb)?;
        kind.running().ok_or_else(|| Error::unsupported(format!("{verb} {}", kind.keywords())))
    }

    fn statement(&mut self, is_outermost: bool) -> Result<Parsed> {
        let at = self.location();
        let command = if is_outermost && self.take("EXPLAIN") {
            match self.take("APPLICATION") {
                true => Command::ExplainApplication(self.name()?),
                false if self.peek("BEGIN APPLICATION") => {
                    Command::Explain(self.statement(true)?.into())
                }
                false => Command::Explain(self.statement(false)?.into()),
            }
        } else if is_outermost && self.take("BEGIN APPLICATION") {
            Command::Application(self.application(false)?)
        } else if is_outermost && self.take("ALTER APPLICATION") {
            Command::Application(self.application(true)?)
        } else if is_outermost && self.take("SET memory_limit") {
            self.memory_limit()?
        } else if self.take("STOP") {
            Command::Stop(self.running("STOP")?, self.name()?)
        } else if !self.peek("START TRANSACTION") && (self.take("RESTART") || self.take("START")) {
            match (self.running("RESTART")?, self.name()?) {
                (Kind::Application, name) if self.take("SKIP") => {
                    let is_of_block = self.take("BLOCK");
                    if !is_of_block && !self.take("ROWS") {
                        return self.expected("ROWS or BLOCK");
                    }
                    Command::Skip { name, is_of_block }
                }
                (kind, name) => Command::Restart(kind, name),
            }
        } else if let Some(command) = self.transaction() {
            command
        } else if let Some(command) = self.index_statement()? {
            command
        } else if let Some(command) = self.siddhi()? {
            command
        } else if self.take("CREATE") {
            self.create()?
        } else if self.take("COPY") {
            self.copy()?
        } else if self.take("ALTER") {
            self.alter()?
        } else if self.take("DROP") {
            let kind = self.kind_after("DROP")?;
            let if_exists = self.take("IF EXISTS");
            Command::Drop { kind, if_exists, names: self.list(Self::name)? }
        } else if self.take("SHOW") {
            let found = KINDS.into_iter().find(|(words, _)| self.take(&format!("{words}S")));
            Command::Show(
                found.ok_or_else(|| Error::unsupported(format!("SHOW {}", self.upcoming(2))))?.1,
            )
        } else if self.take("DESC") || self.take("DESCRIBE") {
            Command::Describe(self.kind(), self.name()?)
        } else {
            self.standard()?
        };
        Ok(Parsed { command, at, later_rows: Vec::new() })
    }

    fn standard(&mut self) -> Result<Command> {
        let at = self.location();
        let opening = self.upcoming(2);
        let is_ours =
            ["SELECT", "WITH", "VALUES", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "MERGE"]
                .iter()
                .any(|word| self.peek(word));
        // The others are refused unread, since some nest by calls that do not watch the stack.
        match &self.parser.peek_token_ref().token {
            Token::Word(_) if is_ours => {}
            Token::Word(word) if word.keyword != Keyword::NoKeyword => {
                return Err(Error::unsupported(opening));
            }
            Token::LParen => {}
            _ => return self.expected("a statement"),
        }
        Ok(match self.parser.parse_statement().map_err(parser_error)? {
            ast::Statement::Query(query) => Command::Query(query),
            ast::Statement::Insert(insert) => Command::Insert(insert.into()),
            ast::Statement::Update(update) => Command::Update(update.into()),
            ast::Statement::Delete(delete) => Command::Delete(delete.into()),
            ast::Statement::Truncate(truncate) => Command::Truncate(truncate.into()),
            ast::Statement::Merge(merge) => Command::Merge(merge.into()),
            _ => return Err(Error::unsupported(opening).at(at)),
        })
    }

    fn transaction(&mut self) -> Option<Command> {
        let command = if self.take("BEGIN") || self.take("START TRANSACTION") {
            Command::Begin
        } else if self.take("COMMIT") {
            Command::Commit
        } else {
            self.take("ROLLBACK").then_some(Command::Rollback)?
        };
        let _ = self.take("TRANSACTION") || self.take("WORK");
        Some(command)
    }

    fn application(&mut self, alters: bool) -> Result<Application> {
        let name = self.name()?;
        let properties = self.properties()?;
        let mut statements = Vec::new();
        loop {
            while self.parser.consume_token(&Token::SemiColon) {}
            if self.take("END APPLICATION") {
                return Ok(Application { name, properties, statements, alters });
            } else if self.parser.peek_token_ref().token == Token::EOF {
                return self.expected("END APPLICATION");
            }
            statements.push(self.statement(false)?);
            if !self.parser.consume_token(&Token::SemiColon) {
                self.end()?;
            }
        }
    }

    fn create(&mut self) -> Result<Command> {
        if let Some(command) = self.ccl_create()? {
            return Ok(command);
        }
        let replaces = self.take("OR REPLACE");
        let is_virtual = self.take("VIRTUAL");
        let kind = self.kind_after("CREATE")?;
        let if_taken = match (replaces, self.take("IF NOT EXISTS")) {
            (true, true) => fail!("OR REPLACE and IF NOT EXISTS contradict each other"),
            (true, _) => IfTaken::Replace,
            (_, true) => IfTaken::Keep,
            _ => IfTaken::Fail,
        };
        let at = self.location();
        let full_name = self.parser.parse_object_name(false).map_err(parser_error)?;
        let (has_virtual_name, name) =
            split_name(&full_name).map(|(is_virtual, name)| (is_virtual, name.clone()))?;
        match kind {
            Kind::Application => {
                fail!(at at, "an application is written BEGIN APPLICATION name ... END APPLICATION")
            }
            Kind::Stream if !is_virtual && !has_virtual_name && self.peek("ON") => {
                return self.table_stream(name, if_taken);
            }
            Kind::Stream | Kind::Changelog if is_virtual == has_virtual_name => {}
            _ if is_virtual || has_virtual_name => {
                fail!(at at, "a virtual relation is written CREATE VIRTUAL STREAM or CHANGELOG virtual.public.{}", name.value);
            }
            Kind::TableStream => return self.table_stream(name, if_taken),
            _ if kind == Kind::Connection || kind.running().is_some() => {
                return self.connector(kind, name, if_taken);
            }
            _ => {}
        }
        let of_type = self.take("OF").then(|| self.name()).transpose()?;
        let (columns, constraints) = if kind == Kind::Type {
            (self.members()?, Vec::new())
        } else {
            self.parser.parse_columns().map_err(parser_error)?
        };
        let mut properties = self.properties()?;
        if kind == Kind::View && self.take("REFRESH") {
            self.refresh()?;
            properties.extend(self.properties()?);
        }
        let query = (kind != Kind::Type && self.take("AS"))
            .then(|| self.parser.parse_query().map_err(parser_error))
            .transpose()?;
        Ok(Command::Create(
            Create {
                kind,
                name,
                is_virtual,
                if_taken,
                of_type,
                columns,
                constraints,
                properties,
                query,
            }
            .into(),
        ))
    }

    /// What follows Lakehouse's `REFRESH`. A view is always current, so it is only checked.
    fn refresh(&mut self) -> Result<()> {
        self.expect("INTERVAL")?;
        let mut length = self.atom()?;
        if !length.contains(char::is_alphabetic) {
            length = format!("{length} {}", self.atom()?);
        }
        Interval::parse(&length)?;
        self.take("VCLUSTER").then(|| self.atom()).transpose().map(drop)
    }

    /// `[AS] (columns)`, or `AS STRUCT<members>`.
    fn members(&mut self) -> Result<Vec<ColumnDef>> {
        self.take("AS");
        if self.parser.peek_token_ref().token == Token::LParen {
            let (columns, constraints) = self.parser.parse_columns().map_err(parser_error)?;
            return constraints.first().map_or(Ok(columns), |constraint| {
                Err(Error::unsupported(format!("{constraint} in a type")))
            });
        } else if !self.peek("STRUCT") {
            return Err(Error::unsupported(format!("CREATE TYPE AS {}", self.upcoming(1))));
        }
        let DataType::Struct(members, _) = self.parser.parse_data_type().map_err(parser_error)?
        else {
            return self.expected("members");
        };
        let column = |member: ast::StructField| match member.field_name {
            Some(name) => Ok(ColumnDef { name, data_type: member.field_type, options: Vec::new() }),
            None => fail!("each member of a type needs a name"),
        };
        members.into_iter().map(column).collect()
    }

    fn table_stream(&mut self, name: Ident, if_taken: IfTaken) -> Result<Command> {
        let is_on_volume = self.take("ON VOLUME");
        if !is_on_volume {
            self.expect("ON TABLE")?;
        }
        let table = self.name()?;
        let as_of = self
            .take("TIMESTAMP AS OF")
            .then(|| self.parser.parse_expr().map_err(parser_error))
            .transpose()?;
        Ok(Command::CreateTableStream(
            CreateTableStream {
                name,
                if_taken,
                table,
                is_on_volume,
                as_of,
                properties: self.properties()?,
            }
            .into(),
        ))
    }

    fn alter(&mut self) -> Result<Command> {
        let kind = self.kind_after("ALTER")?;
        let name = self.name()?;
        if self.peek("SET PROPERTIES") || self.peek("SET TBLPROPERTIES") || self.peek("SET COMMENT")
        {
            self.take("SET");
            return Ok(Command::SetProperties { kind, name, properties: self.properties()? });
        } else if self.peek("SET") && self.parser.peek_nth_token_ref(1).token == Token::LParen {
            self.take("SET");
            return Ok(Command::SetProperties { kind, name, properties: self.property_list()? });
        } else if ["ADD CONSTRAINT", "ADD PRIMARY", "ADD UNIQUE", "ADD FOREIGN", "ADD CHECK"]
            .iter()
            .any(|words| self.peek(words))
            || !self.peek("ADD")
        {
            return Err(Error::unsupported(format!(
                "ALTER {} ... {}",
                kind.keywords(),
                self.upcoming(2)
            )));
        }
        let columns = self.list(|grammar| {
            grammar.expect("ADD")?;
            let _ = grammar.take("COLUMN") || grammar.take("COLUMNS") || grammar.take("ATTRIBUTE");
            let if_taken =
                if grammar.take("IF NOT EXISTS") { IfTaken::Keep } else { IfTaken::Fail };
            let columns = match grammar.parser.peek_token_ref().token {
                Token::LParen => grammar.members()?,
                _ => vec![grammar.parser.parse_column_def().map_err(parser_error)?],
            };
            Ok(columns.into_iter().map(move |column| (column, if_taken)))
        })?;
        Ok(Command::AddColumns { kind, name, columns: columns.into_iter().flatten().collect() })
    }

    /// Any of `COMMENT [=] 'text'` and `[WITH] [PROPERTIES] (key = value, ...)`.
    pub(super) fn properties(&mut self) -> Result<Vec<Property>> {
        let mut all = Vec::new();
        loop {
            let at = self.location();
            if self.take("COMMENT") {
                let _ = self.parser.consume_token(&Token::Eq);
                all.push(Property {
                    key: "comment".into(),
                    value: self.parser.parse_literal_string().map_err(parser_error)?,
                    at,
                });
            } else if ["WITH PROPERTIES", "WITH", "PROPERTIES", "TBLPROPERTIES"]
                .iter()
                .any(|words| self.take(words))
            {
                all.extend(self.property_list()?);
            } else {
                return Ok(all);
            }
        }
    }

    pub(super) fn property_list(&mut self) -> Result<Vec<Property>> {
        self.expect_token(&Token::LParen)?;
        let properties = self.list(Self::property)?;
        self.expect_token(&Token::RParen)?;
        Ok(properties)
    }

    /// `key = value`
    pub(super) fn property(&mut self) -> Result<Property> {
        let at = self.location();
        let mut key = self.atom()?;
        while self.parser.consume_token(&Token::Period) {
            key = format!("{key}.{}", self.atom()?);
        }
        self.expect_token(&Token::Eq)?;
        Ok(Property { key: key.to_lowercase(), value: self.atom()?, at })
    }

    pub(super) fn atom(&mut self) -> Result<String> {
        let is_negative = matches!(self.parser.peek_nth_token_ref(1).token, Token::Number(..))
            && self.parser.consume_token(&Token::Minus);
        let text = match &self.parser.peek_token_ref().token {
            Token::Number(text, _) if is_negative => format!("-{text}"),
            Token::SingleQuotedString(text) | Token::Number(text, _) => text.clone(),
            Token::Word(word) => word.value.clone(),
            _ => return self.expected("a string, a number or a word"),
        };
        self.parser.advance_token();
        Ok(text)
    }
}
