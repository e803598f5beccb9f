//! Reads a pickle of plain data. It knows no opcode that names or calls code, and it never recurses.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};

const MOST_VALUES: usize = 200_000_000;
const LONGEST_TEXT: u64 = 16 << 20;
const DEEPEST: usize = 100;
/// No name or path that matters is longer, and a pickle can repeat a text for nothing.
const KEPT_CHARACTERS: usize = 1024;

#[derive(Clone, Copy)]
enum Value {
    /// Anything that a snapshot's reader has no use for.
    Other,
    Number(u64),
    Text(u32),
    /// A list, a tuple or a set.
    List(u32),
    /// Keys and values in turn.
    Dict(u32),
}

/// What the memo shares is stored once.
#[derive(Default)]
pub struct Pickle {
    texts: Vec<String>,
    containers: Vec<Vec<Value>>,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Value>,
    pub opcodes: usize,
}

#[derive(Clone, Copy)]
pub struct Data<'a>(&'a Pickle, Value);

fn number(input: &mut impl Read, length: usize) -> Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes[..length]).context("the pickle is cut short or damaged")?;
    Ok(u64::from_le_bytes(bytes))
}

/// They follow their length, which takes `width` bytes.
fn bytes(input: &mut impl Read, width: usize) -> Result<Vec<u8>> {
    let (length, mut bytes) = (number(input, width)?, Vec::new());
    ensure!(length <= LONGEST_TEXT, "the pickle has a string of more than 16 MiB");
    ensure!(
        input.take(length).read_to_end(&mut bytes).unwrap_or(usize::MAX) as u64 == length,
        "the pickle is cut short"
    );
    Ok(bytes)
}

impl Pickle {
    pub fn read(mut input: impl BufRead) -> Result<Self> {
        let mut pickle = Self::default();
        loop {
            match number(&mut input, 1)? as u8 {
                b'.' => return Ok(pickle),
                opcode => pickle.run(opcode, &mut input)?,
            }
            pickle.opcodes += 1;
            ensure!(pickle.opcodes <= MOST_VALUES, "the pickle has more than 200 million values");
        }
    }

    pub fn root(&self) -> Data<'_> {
        Data(self, self.stack.last().copied().unwrap_or(Value::Other))
    }

    fn run(&mut self, opcode: u8, input: &mut impl Read) -> Result<()> {
        const DAMAGED: &str = "the pickle is damaged";
        let width =
            |opcodes: &[u8]| [1, 4, 8][opcodes.iter().position(|other| *other == opcode).unwrap_or(0)];
        let value = match opcode {
            0x80 => return number(input, 1).map(drop),
            0x95 => return number(input, 8).map(drop),
            b'(' => {
                ensure!(self.marks.len() < DEEPEST, "the pickle is nested more than {DEEPEST} deep");
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'N' => Value::Other,
            0x88 | 0x89 => Value::Number((opcode == 0x88).into()),
            b'K' => Value::Number(number(input, 1)?),
            b'M' => Value::Number(number(input, 2)?),
            b'J' => u64::try_from(number(input, 4)? as i32).map_or(Value::Other, Value::Number),
            b'G' => number(input, 8).map(|_| Value::Other)?,
            0x8a | 0x8b => match bytes(input, width(&[0x8a, 0x8b]))? {
                digits
                    if digits.last().is_some_and(|top| *top >= 0x80)
                        || digits.iter().skip(8).any(|digit| *digit > 0) =>
                {
                    Value::Other
                }
                digits => Value::Number(number(&mut &digits[..], digits.len().min(8))?),
            },
            0x8c | b'X' | 0x8d => {
                self.texts.push(
                    String::from_utf8_lossy(&bytes(input, width(&[0x8c, b'X', 0x8d]))?)
                        .chars()
                        .take(KEPT_CHARACTERS)
                        .collect(),
                );
                Value::Text(self.texts.len() as u32 - 1)
            }
            b'C' | b'B' | 0x8e => bytes(input, width(&[b'C', b'B', 0x8e])).map(|_| Value::Other)?,
            b']' | b')' | 0x8f => Value::List(self.store(Vec::new())),
            b'}' => Value::Dict(self.store(Vec::new())),
            b't' | 0x91 | 0x85..=0x87 => {
                let items = self
                    .pop(matches!(opcode, 0x85..=0x87).then(|| usize::from(opcode - 0x84)))
                    .context(DAMAGED)?;
                Value::List(self.store(items))
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let items = self
                    .pop(b"as".iter().position(|other| *other == opcode).map(|index| index + 1))
                    .context(DAMAGED)?;
                let Some(&(Value::List(id) | Value::Dict(id))) = self.stack.last() else { bail!(DAMAGED) };
                self.containers[id as usize].extend(items);
                return Ok(());
            }
            0x94 | b'q' | b'r' => {
                let index =
                    if opcode == 0x94 { self.memo.len() } else { number(input, width(b"qr"))? as usize };
                ensure!(index <= self.memo.len() + 1, DAMAGED);
                self.memo.resize(self.memo.len().max(index + 1), Value::Other);
                self.memo[index] = *self.stack.last().context(DAMAGED)?;
                return Ok(());
            }
            b'h' | b'j' => *self.memo.get(number(input, width(b"hj"))? as usize).context(DAMAGED)?,
            b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                bail!(
                    "the pickle names Python code to run, which a PyTorch snapshot never does; none of it was run"
                )
            }
            _ => bail!(DAMAGED),
        };
        self.stack.push(value);
        Ok(())
    }

    /// So many values, or those since the last mark.
    fn pop(&mut self, count: Option<usize>) -> Option<Vec<Value>> {
        let from = count.map_or_else(|| self.marks.pop(), |count| self.stack.len().checked_sub(count))?;
        (from <= self.stack.len()).then(|| self.stack.split_off(from))
    }

    fn store(&mut self, items: Vec<Value>) -> u32 {
        self.containers.push(items);
        self.containers.len() as u32 - 1
    }
}

impl<'a> Data<'a> {
    /// Only a dict's first entries are searched, as a snapshot's have few.
    pub fn get(self, key: &str) -> Option<Self> {
        let Value::Dict(id) = self.1 else { return None };
        let mut entries = self.0.containers[id as usize].chunks_exact(2).take(64);
        entries.find(|entry| Self(self.0, entry[0]).text() == Some(key)).map(|entry| Self(self.0, entry[1]))
    }

    pub fn items(self) -> impl DoubleEndedIterator<Item = Self> {
        self.list_id()
            .into_iter()
            .flat_map(move |id| &self.0.containers[id as usize])
            .map(move |value| Self(self.0, *value))
    }

    /// The same for a list that the memo shares.
    pub fn list_id(self) -> Option<u32> {
        if let Value::List(id) = self.1 { Some(id) } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Value::Text(id) = self.1 { Some(&self.0.texts[id as usize]) } else { None }
    }

    pub fn number(self) -> Option<u64> {
        if let Value::Number(number) = self.1 { Some(number) } else { None }
    }

    pub fn number_at(self, key: &str) -> Option<u64> {
        self.get(key)?.number()
    }

    pub fn text_at(self, key: &str) -> Option<&'a str> {
        self.get(key)?.text()
    }

    pub fn items_at(self, key: &str) -> impl DoubleEndedIterator<Item = Self> + use<'a> {
        self.get(key).into_iter().flat_map(Self::items)
    }
}
