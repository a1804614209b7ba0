//! A position in the text, and the steps that both languages take from it. No step recurses.

use super::{Language, MAX_NESTING, Parsed, excerpt, invalid};

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'t> {
    text: &'t str,
    position: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$' | b'-')
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Self {
        Cursor { text, position: 0 }
    }

    fn byte(&self, offset: usize) -> Option<u8> {
        self.text.as_bytes().get(self.position + offset).copied()
    }

    /// Steps over one comment, if one starts here.
    fn skip_comment(&mut self) -> bool {
        let rest = &self.text.as_bytes()[self.position..];
        let length = match rest {
            [b'/', b'/', ..] => memchr::memchr2(b'\n', b'\r', rest),
            [b'/', b'*', ..] => memchr::memmem::find(&rest[2..], b"*/").map(|end| end + 4),
            _ => return false,
        };
        self.position += length.unwrap_or(rest.len());
        true
    }

    /// The next byte after white space and comments.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte(0) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.position += 1,
                Some(b'/') if self.skip_comment() => {}
                next => return next,
            }
        }
    }

    /// The next byte, even if it is white space.
    pub fn adjacent(&self) -> Option<u8> {
        self.byte(0)
    }

    /// Whether only blanks and comments stand between here and the next line.
    pub fn at_line_end(&self) -> bool {
        let mut ahead = *self;
        ahead.peek().is_none() || self.text[self.position..ahead.position].contains(['\n', '\r'])
    }

    pub fn rest(&mut self) -> &'t str {
        self.peek();
        &self.text[self.position..]
    }

    /// Where the next token starts, for `since`.
    pub fn mark(&mut self) -> usize {
        self.peek();
        self.position
    }

    pub fn since(&self, mark: usize) -> &'t str {
        self.text[mark..self.position.max(mark)].trim_end()
    }

    pub fn sees(&mut self, token: &str) -> bool {
        self.rest().starts_with(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        if found {
            self.position += token.len();
        }
        found
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.word() == word;
        if found {
            *self = ahead;
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Parsed<'t, ()> {
        if self.eat(token) { Ok(()) } else { self.expected(&format!("`{token}`")) }
    }

    pub fn expected<T>(&mut self, what: &str) -> Parsed<'t, T> {
        let rest = self.rest();
        match rest.split_whitespace().next() {
            Some(found) => invalid(rest, format!("expected {what}, found `{}`", excerpt(found))),
            None => invalid(rest, format!("expected {what}, but the text ends here")),
        }
    }

    pub fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'t str {
        let start = self.mark();
        while self.byte(0).is_some_and(|byte| byte.is_ascii() && accept(byte)) {
            self.position += 1;
        }
        &self.text[start..self.position]
    }

    /// A name or an unsigned or negative number; empty if none starts here. It stops before `->`.
    pub fn word(&mut self) -> &'t str {
        let start = self.mark();
        while self.byte(0).is_some_and(|byte| is_word_byte(byte) && (byte, self.byte(1)) != (b'-', Some(b'>'))) {
            self.position += 1;
        }
        &self.text[start..self.position]
    }

    pub fn name(&mut self, what: &str) -> Parsed<'t, &'t str> {
        match self.word() {
            "" => self.expected(what),
            word => Ok(word),
        }
    }

    pub fn unsigned(&mut self, what: &str) -> Parsed<'t, usize> {
        match self.take_while(|byte| byte.is_ascii_digit()) {
            "" => self.expected(what),
            digits => digits.parse().or_else(|_| invalid(digits, format!("{what} is too large"))),
        }
    }

    /// The inside of the quoted string that starts here, its escapes unresolved.
    pub fn string(&mut self) -> Parsed<'t, &'t str> {
        let start = self.mark();
        let quote = match self.byte(0) {
            Some(quote @ (b'"' | b'\'')) => quote,
            _ => return self.expected("a string"),
        };
        let bytes = self.text.as_bytes();
        let mut next = start + 1;
        while let Some(found) = bytes.get(next..).and_then(|rest| memchr::memchr2(quote, b'\\', rest)) {
            next += found;
            if bytes[next] == quote {
                self.position = next + 1;
                return Ok(&self.text[start + 1..next]);
            }
            next += 2;
        }
        invalid(&self.text[start..], "this string never ends")
    }

    /// A word, or the inside of a string.
    pub fn word_or_string(&mut self, what: &str) -> Parsed<'t, &'t str> {
        if self.peek() == Some(b'"') { self.string() } else { self.name(what) }
    }

    /// The inside of the brackets that open here. Angle brackets count only in MLIR.
    pub fn group(&mut self, language: Language) -> Parsed<'t, &'t str> {
        let start = self.mark();
        let angles = language == Language::Mlir;
        if !matches!((self.byte(0), angles), (Some(b'(' | b'[' | b'{'), _) | (Some(b'<'), true)) {
            return self.expected("an opening bracket");
        }
        let mut closers = [0; MAX_NESTING];
        let mut depth = 0;
        while let Some(byte) = self.byte(0) {
            match byte {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'/' if self.skip_comment() => continue,
                b'-' if self.byte(1) == Some(b'>') => self.position += 1,
                b'<' | b'>' if !angles => {}
                b'<' if depth > 0 && self.byte(1) == Some(b'=') => {}
                b'(' | b'[' | b'{' | b'<' => {
                    if depth == MAX_NESTING {
                        return invalid(
                            &self.text[self.position..],
                            format!("brackets nest more than {MAX_NESTING} deep"),
                        );
                    }
                    closers[depth] = if byte == b'(' { b')' } else { byte + 2 };
                    depth += 1;
                }
                b')' | b']' | b'}' | b'>' => {
                    depth -= 1;
                    if closers[depth] != byte {
                        return self.expected(&format!("`{}`", closers[depth] as char));
                    }
                    if depth == 0 {
                        self.position += 1;
                        return Ok(&self.text[start + 1..self.position - 1]);
                    }
                }
                _ => {}
            }
            self.position += 1;
        }
        invalid(&self.text[start..], "this bracket is never closed")
    }

    /// Text up to the next `stop` byte or closing bracket that is outside all brackets and strings.
    pub fn balanced_until(&mut self, language: Language, stop: impl Fn(u8) -> bool) -> Parsed<'t, &'t str> {
        let start = self.mark();
        let angles = language == Language::Mlir;
        while let Some(byte) = self.byte(0) {
            match byte {
                b'"' => drop(self.string()?),
                b'/' if self.skip_comment() => {}
                b'-' if self.byte(1) == Some(b'>') => self.position += 2,
                b'(' | b'[' | b'{' => drop(self.group(language)?),
                b'<' if angles => drop(self.group(language)?),
                b')' | b']' | b'}' => break,
                b'>' if angles => break,
                _ if stop(byte) => break,
                _ => self.position += 1,
            }
        }
        Ok(self.since(start))
    }

    /// Calls `item` for each entry of a comma-separated list, and consumes `close`.
    pub fn list_until(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<'t, ()>) -> Parsed<'t, ()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") && !self.sees(close) {
                return self.expected(&format!("`,` or `{close}`"));
            }
        }
        Ok(())
    }
}
