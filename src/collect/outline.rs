//! The statements of a source file and how they nest, which is all that it takes to find a line's loop and branch.

/// Python's own rule. It refuses a file in which another width would give another nesting.
const TAB_WIDTH: usize = 8;
const DEEPEST_F_STRING: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Loop,
    /// A function or class, whose body does not run in the loops around it.
    Scope,
    /// Its body runs only sometimes.
    Branch,
    /// It leaves a function or a loop, or goes to the loop's next iteration.
    Exit,
    Other,
}

/// In Python a logical line, however many lines it is spread over.
struct Statement {
    first_line: u32,
    indentation: usize,
    role: Role,
    has_comprehension: bool,
}

#[derive(Default)]
pub struct Outline(Vec<Statement>);

impl Outline {
    pub fn of_python(source: &str) -> Self {
        let mut lexer = Lexer { rest: source.as_bytes(), line: 1 };
        let mut statements = Vec::new();
        while !lexer.rest.is_empty() {
            statements.extend(lexer.statement());
        }
        Self(statements)
    }

    /// For C, C++ and Rust, by indentation alone.
    pub fn of_native(source: &str) -> Self {
        let statement = |(first_line, text): (u32, &str)| {
            let code = text.trim_start();
            if code.is_empty() || code.starts_with(['#', ')', ']', '{']) || code.starts_with("//") {
                return None;
            }
            let is_loop = matches!(code.split([' ', '(', '{']).next(), Some("for" | "while" | "loop" | "do"));
            let role = if is_loop { Role::Loop } else { Role::Other };
            Some(Statement {
                first_line,
                indentation: indentation(text.as_bytes()),
                role,
                has_comprehension: false,
            })
        };
        Self((1..).zip(source.lines()).filter_map(statement).collect())
    }

    pub fn statement_start(&self, line: u32) -> Option<u32> {
        self.up_to(line).last().map(|statement| statement.first_line)
    }

    fn up_to(&self, line: u32) -> &[Statement] {
        &self.0[..self.0.partition_point(|statement| statement.first_line <= line)]
    }

    /// The first line of the innermost loop that a line is part of. A statement with a comprehension is one.
    pub fn loop_around(&self, line: u32) -> Option<u32> {
        let so_far = self.up_to(line);
        let own = so_far.last()?;
        if own.has_comprehension {
            return Some(own.first_line);
        }
        let mut depth = usize::MAX;
        for statement in so_far.iter().rev() {
            if statement.indentation < depth {
                depth = statement.indentation;
                match statement.role {
                    Role::Loop => return Some(statement.first_line),
                    Role::Scope => return None,
                    Role::Branch | Role::Exit | Role::Other => {}
                }
            }
        }
        None
    }

    /// The nearest line that decides whether this one runs, within its innermost loop or else its function.
    pub fn branch_before(&self, line: u32) -> Option<u32> {
        let (own, earlier) = self.up_to(line).split_last()?;
        let mut depth = own.indentation;
        // The last one in the body of the statement that is come to next.
        let mut exit = None;
        for statement in earlier.iter().rev() {
            let encloses = statement.indentation < depth;
            match statement.role {
                Role::Loop | Role::Scope if encloses => return None,
                Role::Branch if encloses => return Some(statement.first_line),
                Role::Exit => exit = exit.or(Some(statement.first_line)),
                Role::Branch if statement.indentation == depth && exit.is_some() => return exit,
                _ => {}
            }
            if statement.indentation <= depth {
                depth = statement.indentation;
                exit = None;
            }
        }
        None
    }
}

fn indentation(line: &[u8]) -> usize {
    let mut column = 0;
    for byte in line {
        column = match byte {
            b' ' => column + 1,
            b'\t' => (column / TAB_WIDTH + 1) * TAB_WIDTH,
            b'\x0c' => 0,
            _ => break,
        };
    }
    column
}

/// It knows just enough of Python to tell where a logical line ends, and accepts any text.
struct Lexer<'a> {
    rest: &'a [u8],
    line: u32,
}

impl<'a> Lexer<'a> {
    /// Takes one logical line. A blank one or a comment is no statement.
    fn statement(&mut self) -> Option<Statement> {
        let mut statement = Statement {
            first_line: self.line,
            indentation: indentation(self.rest),
            role: Role::Other,
            has_comprehension: false,
        };
        let mut has_code = false;
        let mut brackets = 0_usize;
        loop {
            let word = self.word();
            match word {
                b"for" | b"while" if !has_code => statement.role = Role::Loop,
                b"def" | b"class" if !has_code => statement.role = Role::Scope,
                b"if" | b"elif" | b"else" | b"except" | b"case" if !has_code => statement.role = Role::Branch,
                b"return" | b"raise" | b"break" | b"continue" if !has_code => statement.role = Role::Exit,
                b"for" => statement.has_comprehension = true,
                _ => {}
            }
            has_code |= !matches!(word, b"" | b"async");
            let Some(byte) = self.next() else { break };
            match byte {
                b'\n' if brackets == 0 => break,
                b'#' => _ = self.take_while(|byte| byte != b'\n'),
                b'\\' => self.skip_line_break(),
                b'(' | b'[' | b'{' => brackets += 1,
                b')' | b']' | b'}' => brackets = brackets.saturating_sub(1),
                b'"' | b'\'' => self.string(word, byte, 0),
                _ => {}
            }
            has_code |= !byte.is_ascii_whitespace() && !b"#\\".contains(&byte);
        }
        has_code.then_some(statement)
    }

    /// Takes a string whose prefix and first quote have been taken.
    fn string(&mut self, prefix: &[u8], quote: u8, depth: usize) {
        let is_formatted =
            matches!(&*prefix.to_ascii_lowercase(), b"f" | b"fr" | b"rf" | b"t" | b"tr" | b"rt");
        let is_triple = self.skip(&[quote, quote]);
        while is_triple || !self.rest.starts_with(b"\n") {
            match self.next() {
                None => return,
                Some(b'\\') if self.skip(b"\\") || self.skip(&[quote]) => {}
                Some(b'\\') => self.skip_line_break(),
                Some(b'{') if is_formatted && depth < DEEPEST_F_STRING && !self.skip(b"{") => {
                    self.field(depth)
                }
                Some(byte) if byte == quote && (!is_triple || self.skip(&[quote, quote])) => return,
                Some(_) => {}
            }
        }
    }

    /// Takes the expression in an f-string's braces, which may have strings with the same quotes.
    fn field(&mut self, depth: usize) {
        let mut brackets = 0_usize;
        loop {
            let word = self.word();
            match self.next() {
                None => return,
                Some(b':' | b'}') if brackets == 0 => return,
                Some(b'(' | b'[' | b'{') => brackets += 1,
                Some(b')' | b']' | b'}') => brackets = brackets.saturating_sub(1),
                Some(quote @ (b'"' | b'\'')) => self.string(word, quote, depth + 1),
                Some(_) => {}
            }
        }
    }

    fn word(&mut self) -> &'a [u8] {
        self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii())
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take_while(|&&byte| wanted(byte)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn next(&mut self) -> Option<u8> {
        let (&byte, rest) = self.rest.split_first()?;
        self.rest = rest;
        self.line += u32::from(byte == b'\n');
        Some(byte)
    }

    fn skip(&mut self, text: &[u8]) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn skip_line_break(&mut self) {
        if self.skip(b"\n") || self.skip(b"\r\n") {
            self.line += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// For each line that calls `here`, its loop's line.
    fn loops(outline: &Outline, source: &str) -> Vec<Option<u32>> {
        let marked = (1..).zip(source.lines()).filter(|(_, text)| text.contains("here("));
        marked.map(|(line, _)| outline.loop_around(line)).collect()
    }

    #[test]
    fn a_lines_loop_does_not_depend_on_formatting() {
        let table: &[(&str, &[Option<u32>])] = &[
            (
                "for a in b:\n  def f():\n    here()\n    while y:\n      if z:\n        here()\n\n    here()\n  here()",
                &[None, Some(4), None, Some(1)],
            ),
            ("for a in b: here()\nhere()", &[Some(1), None]),
            ("while(a):\n\tif b:\n\t\there()\n\there()\nhere()", &[Some(1), Some(1), None]),
            ("for a in (\n    b\n):\n    x = cat(\nhere(),\n    )\n    here()", &[Some(1), Some(1)]),
            ("for a in \\\nb:\n    x = \\\nhere()\n    here()", &[Some(1), Some(1)]),
            ("for a in b:\n    s = '''\ndef f(\n'''\n    here()", &[Some(1)]),
            ("def f():\n    \"\"\"A note\nfor you\n    \"\"\"\n    here()", &[None]),
            ("for a in b:\n# it's (\n    x = '(#' # for [\n    here()\nhere()", &[Some(1), None]),
            ("for a in b:\n    x = '\\'(', '\\\\', '', '\\\n('\n    here()\nhere()", &[Some(1), None]),
            ("for a in b:\n    f\"{d[\"(\"]:#x} {{( {a:'>3}\"\n    here()\nhere()", &[Some(1), None]),
            ("x = [here(a) for a in b]\nhere()", &[Some(1), None]),
            ("x = [\n    here(a)\n    for a in b\n]\nhere()", &[Some(1), None]),
            ("if any(\n  a\n  for a in b\n):\n    here()", &[None]),
            ("async def f():\n    here()\n    async for a in b:\n        here()", &[None, Some(3)]),
            ("for a in b:\n    pass\nelse:\n    here()", &[None]),
            ("do = {\n    1: here(),\n}\nloop = here(before)", &[None, None]),
        ];
        for &(source, expected) in table {
            for source in [source.to_owned(), source.replace('\n', "\r\n")] {
                assert_eq!(loops(&Outline::of_python(&source), &source), expected, "{source}");
            }
        }
    }

    #[test]
    fn a_branch_is_a_block_or_what_follows_a_possible_exit() {
        let table: &[(&str, &[Option<u32>])] = &[
            (
                "def f():\n  here()\n  if a:\n    here()\n  else:\n    here()\n  here()",
                &[None, Some(3), Some(5), None],
            ),
            ("def f():\n  if a:\n    log()\n    return\n  with b:\n    here()", &[Some(4)]),
            ("def f():\n  try:\n    here()\n  except E:\n    here()\n    raise", &[None, Some(4)]),
            ("if a:\n  def f():\n    here()\n  for x in y:\n    here()\n  here()", &[None, None, Some(1)]),
            ("def f():\n  def g():\n    if a:\n      return 1\n  if b:\n    log()\n  here()", &[None]),
            ("def f():\n  for a in b:\n    if a:\n      continue\n    here()\n  here()", &[Some(4), None]),
            ("def f():\n  x = a if b else c\n  return here()", &[None]),
        ];
        for &(source, expected) in table {
            let outline = Outline::of_python(source);
            let marked = (1..).zip(source.lines()).filter(|(_, text)| text.contains("here("));
            assert_eq!(
                Vec::from_iter(marked.map(|(line, _)| outline.branch_before(line))),
                expected,
                "{source}"
            );
        }
    }

    #[test]
    fn native_loops_go_by_indentation() {
        let source =
            "void f() {\n  for(;;)\n  {\n// it's\n    here();\n  }\n  here();\n  loop {\n    here();\n  }\n}";
        assert_eq!(loops(&Outline::of_native(source), source), [Some(2), None, Some(8)]);
    }

    proptest! {
        #[test]
        fn any_text_has_an_outline(source in "(for |[f \t\n\r'\"\\\\#:(){}é]){0,60}", line in 0..20_u32) {
            prop_assert!(Outline::of_python(&source).loop_around(line).is_none_or(|found| found <= line));
        }
    }
}
