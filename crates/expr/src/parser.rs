//! Parses text into sqlparser's syntax tree, with limits that bound the depth of every later recursion.

use spilljoin_common::format_for_message;
use sqlparser::ast::{BinaryOperator, Expr as Sql};
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use crate::error::{SqlError, SqlResult};

/// The maximum length of an expression, in bytes.
pub const MAX_LENGTH: usize = 1 << 20;
/// The maximum nesting of parentheses, calls and `CASE`.
pub const MAX_NESTING: usize = 32;
/// The maximum length of a chain of operators, each applied to the result of another. `AND`, `OR` and list items do not
/// count.
pub const MAX_DEPTH: usize = 200;

/// The parser recurses for each parenthesis, and for each operator with a higher precedence than the previous one.
const PARSER_RECURSION_LIMIT: usize = 4 * MAX_NESTING;

/// Parses all of `text` as one expression. A chain of `AND` or `OR` is returned as its first operand and a tuple of the
/// others.
pub(crate) fn parse(text: &str) -> SqlResult<Sql> {
    const QUOTING_REMEDY: &str = "write text in 'single quotes', and a name with spaces or signs in \"double quotes\"";
    if text.len() > MAX_LENGTH {
        return Err(SqlError::new("the expression is longer than 1 MiB", "put a long list in a file, and join that"));
    }
    let mut tokens = Tokenizer::new(&ExpressionDialect, text).tokenize_with_location().map_err(|error| {
        let cause = format!("bad expression: {}", format_for_message(&error.message));
        SqlError::new(cause, QUOTING_REMEDY)
            .with_location(|| Span::new(error.location, error.location))
            .with_source(error)
    })?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens.shrink_to_fit();
    check_depth(&tokens)?;
    let end = tokens.last().map_or(Location::new(1, 1), |token| token.span.end);
    let mut parser =
        Parser::new(&ExpressionDialect).with_recursion_limit(PARSER_RECURSION_LIMIT).with_tokens_with_locations(tokens);
    let message = match parser.parse_expr() {
        Ok(sql) if parser.peek_token_ref().token == Token::EOF => return Ok(sql),
        Ok(_) => {
            let extra = parser.peek_token_ref();
            format!("expected an operator, found: {extra}{}", extra.span.start)
        }
        Err(ParserError::RecursionLimitExceeded) => return Err(create_depth_error()),
        Err(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => message,
    };
    // The parser reports the location only as part of its message.
    let (message, location) = message.rsplit_once(" at Line: ").unwrap_or((&message, ""));
    let location =
        location.split_once(", Column: ").and_then(|(line, column)| line.parse().ok().zip(column.parse().ok()));
    let location = location.map_or(end, Location::from);
    let message = message.replace("Expected:", "expected").replace("found: EOF", "found the end");
    Err(SqlError::new(format!("bad expression: {}", format_for_message(message)), QUOTING_REMEDY)
        .with_location(|| Span::new(location, location)))
}

fn create_depth_error() -> SqlError {
    let cause = format!("the expression is too deep: over {MAX_NESTING} levels of nesting or {MAX_DEPTH} of operators");
    SqlError::new(cause, "simplify it; AND, OR and IN take lists of any length")
}

/// Bounds the height of the tree from its tokens, because the parser builds `a + b + …` without recursion, to any
/// height.
fn check_depth(tokens: &[TokenWithSpan]) -> SqlResult<()> {
    /// The state of one parenthesized group or `CASE`. An item is an operand of a comma, `AND`, `OR`, `WHEN` or `THEN`.
    #[derive(Default)]
    struct Group {
        /// The number of operators in the current item.
        operator_count: usize,
        /// The height of the highest nested group in the current item.
        nested_height: usize,
        /// The height of the highest item so far.
        max_height: usize,
        /// The number of `BETWEEN`s whose `AND` is still to come. Such an `AND` does not end the item.
        open_between_count: usize,
        is_case: bool,
    }
    let (mut group, mut outer) = (Group::default(), Vec::new());
    let mut previous = &Token::EOF;
    for token in tokens {
        let keyword = match &token.token {
            Token::Word(word) if !is_name(word.keyword, previous) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        previous = &token.token;
        match (&token.token, keyword) {
            (Token::LParen, _) | (_, Keyword::CASE) => {
                outer.push(std::mem::take(&mut group));
                group.is_case = keyword == Keyword::CASE;
            }
            (_, Keyword::END) if !group.is_case => {}
            (_, Keyword::BETWEEN) => {
                (group.operator_count, group.open_between_count) =
                    (group.operator_count + 1, group.open_between_count + 1)
            }
            (_, Keyword::AND) if group.open_between_count > 0 => group.open_between_count -= 1,
            (Token::RParen, _) | (_, Keyword::END) => {
                if let Some(parent) = outer.pop() {
                    group = Group { nested_height: parent.nested_height.max(group.max_height + 1), ..parent };
                }
            }
            (Token::Comma, _) | (_, Keyword::AND | Keyword::OR | Keyword::WHEN | Keyword::THEN) => {
                (group.operator_count, group.nested_height) = (0, 0);
            }
            (Token::Number(..) | Token::SingleQuotedString(_) | Token::Word(_), Keyword::NoKeyword) => {}
            _ => group.operator_count += 1,
        }
        group.max_height = group.max_height.max(group.operator_count + group.nested_height);
        if outer.len() > MAX_NESTING || group.max_height > MAX_DEPTH {
            return Err(create_depth_error().with_location(|| token.span));
        }
    }
    Ok(())
}

/// Returns whether `keyword` is in a position where it can only name a column or a type, as `year` is in `1 + year`.
fn is_name(keyword: Keyword, previous: &Token) -> bool {
    match previous {
        Token::Period | Token::DoubleColon => true,
        Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod | Token::StringConcat | Token::Eq => {
            keyword != Keyword::CASE
        }
        _ => false,
    }
}

/// Standard SQL, except that nearly any word may name a column and there are no subqueries or row values.
#[derive(Debug)]
struct ExpressionDialect;

impl Dialect for ExpressionDialect {
    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_'
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    /// `||` has a lower precedence than arithmetic, so that `n + 1 || 'st'` adds first.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat).then(|| Ok(self.prec_value(Precedence::PlusMinus) - 1))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Sql, ParserError>> {
        if parser.consume_token(&Token::LParen) {
            let inner = parser.parse_expr().map(|inner| Sql::Nested(Box::new(inner)));
            return Some(inner.and_then(|inner| parser.expect_token(&Token::RParen).map(|_| inner)));
        }
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        match (word.keyword, &parser.peek_nth_token_ref(1).token) {
            (_, Token::Period) => Some(parse_name(parser)),
            (Keyword::NOT, _) => {
                parser.advance_token();
                Some(parser.parse_not())
            }
            (Keyword::CASE, _) => {
                parser.advance_token();
                Some(parser.parse_case_expr())
            }
            (Keyword::AND | Keyword::OR | Keyword::WHEN | Keyword::THEN | Keyword::ELSE | Keyword::SELECT, _) => {
                Some(parser.expected_ref("an expression", parser.peek_token_ref()))
            }
            (Keyword::NULL | Keyword::TRUE | Keyword::FALSE, _) => None,
            (Keyword::INTERVAL, Token::Number(..)) | (_, Token::LParen | Token::SingleQuotedString(_)) => None,
            _ => Some(parse_name(parser)),
        }
    }

    fn parse_infix(&self, parser: &mut Parser, first: &Sql, precedence: u8) -> Option<Result<Sql, ParserError>> {
        let (keyword, op) = match &parser.peek_token_ref().token {
            Token::Word(word) if word.keyword == Keyword::AND => (Keyword::AND, BinaryOperator::And),
            Token::Word(word) if word.keyword == Keyword::OR => (Keyword::OR, BinaryOperator::Or),
            _ => return None,
        };
        let others = std::iter::from_fn(|| parser.parse_keyword(keyword).then(|| parser.parse_subexpr(precedence)));
        let chain = |others| Sql::BinaryOp { left: Box::new(first.clone()), op, right: Box::new(Sql::Tuple(others)) };
        Some(others.collect::<Result<_, _>>().map(chain))
    }
}

fn parse_name(parser: &mut Parser) -> Result<Sql, ParserError> {
    let mut parts = vec![parser.parse_identifier()?];
    while parser.consume_token(&Token::Period) {
        parts.push(parser.parse_identifier()?);
    }
    Ok(if parts.len() == 1 { Sql::Identifier(parts.remove(0)) } else { Sql::CompoundIdentifier(parts) })
}
