//! Reads encoded values where they lie. Nothing here recurs or allocates.

use tidings_wire::Malformed;

use super::code::*;

const CUT_SHORT: Malformed = Malformed("a value is cut short");
const WRONG_TYPE: Malformed = Malformed("a field has the wrong type");

/// One encoded value, of which only the outermost size has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Item<'a> {
    code: u8,
    /// What follows the code and the size.
    content: &'a [u8],
    encoded: &'a [u8],
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..length).ok_or(CUT_SHORT)
}

#[inline]
pub(super) fn take_byte(bytes: &mut &[u8]) -> Result<u8, Malformed> {
    bytes.split_off_first().copied().ok_or(CUT_SHORT)
}

/// A size or a count, as wide as `code` has them.
#[inline]
pub(super) fn take_size(bytes: &mut &[u8], code: u8) -> Result<usize, Malformed> {
    match code & WIDE {
        0 => take_byte(bytes).map(usize::from),
        _ => take(bytes, 4).map(|size| big_endian(size) as usize),
    }
}

/// The content of a value whose code has been read.
#[inline]
pub(super) fn take_content<'a>(bytes: &mut &'a [u8], code: u8) -> Result<&'a [u8], Malformed> {
    let length = match code >> 4 {
        0x4 => 0,
        category @ 0x5..=0x9 => 1 << (category - 0x5),
        0xa.. => take_size(bytes, code)?,
        _ => return Err(Malformed("a value has an unknown encoding")),
    };
    take(bytes, length)
}

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl<'a> Item<'a> {
    pub(crate) const NULL: Self = Self { code: NULL, content: &[], encoded: &[NULL] };

    /// Takes the value at the start of `bytes`.
    #[inline]
    pub(crate) fn read(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let start = *bytes;
        let first = take_byte(bytes)?;
        let mut code = first;
        while code == DESCRIBED {
            let descriptor = take_byte(bytes)?;
            take_content(bytes, descriptor)?;
            code = take_byte(bytes)?;
        }
        let content = take_content(bytes, code)?;
        let encoded = &start[..start.len() - bytes.len()];
        Ok(Self { code: first, content: if first == DESCRIBED { &encoded[1..] } else { content }, encoded })
    }

    pub(crate) fn encoded(self) -> &'a [u8] {
        self.encoded
    }

    #[inline]
    pub(crate) fn is_null(self) -> bool {
        self.code == NULL
    }

    /// Reads a field that may be null, and otherwise must be what `read` takes.
    #[inline]
    pub(crate) fn optional<T>(self, read: impl FnOnce(Self) -> Option<T>) -> Result<Option<T>, Malformed> {
        if self.is_null() { Ok(None) } else { self.required(read).map(Some) }
    }

    #[inline]
    pub(crate) fn required<T>(self, read: impl FnOnce(Self) -> Option<T>) -> Result<T, Malformed> {
        read(self).ok_or(WRONG_TYPE)
    }

    /// A boolean that is false by default.
    #[inline]
    pub(crate) fn flag(self) -> Result<bool, Malformed> {
        self.optional(Self::boolean).map(Option::unwrap_or_default)
    }

    #[inline]
    pub(crate) fn boolean(self) -> Option<bool> {
        match self.code {
            TRUE | FALSE => Some(self.code == TRUE),
            BOOLEAN => Some(self.content != [0]),
            _ => None,
        }
    }

    /// An unsigned number of any width.
    #[inline]
    pub(crate) fn unsigned(self) -> Option<u64> {
        matches!(self.code, UINT_0 | ULONG_0 | UBYTE | UINT_8 | ULONG_8 | USHORT | UINT | ULONG)
            .then(|| big_endian(self.content))
    }

    #[inline]
    pub(crate) fn uint(self) -> Option<u32> {
        self.unsigned()?.try_into().ok()
    }

    /// A whole number of any type, or a timestamp.
    #[inline]
    pub(crate) fn integer(self) -> Option<i64> {
        if matches!(self.code, BYTE | INT_8 | LONG_8 | SHORT | INT | LONG | TIMESTAMP) {
            let spare = 64 - 8 * self.content.len();
            return Some((big_endian(self.content) << spare).cast_signed() >> spare);
        }
        self.unsigned()?.try_into().ok()
    }

    pub(crate) fn float(self) -> Option<f64> {
        match self.code {
            FLOAT => Some(f32::from_bits(big_endian(self.content) as u32).into()),
            DOUBLE => Some(f64::from_bits(big_endian(self.content))),
            _ => None,
        }
    }

    pub(crate) fn character(self) -> Option<char> {
        (self.code == CHAR).then(|| char::from_u32(big_endian(self.content) as u32))?
    }

    pub(crate) fn uuid(self) -> Option<&'a [u8]> {
        (self.code == UUID).then_some(self.content)
    }

    #[inline]
    pub(crate) fn binary(self) -> Option<&'a [u8]> {
        self.sized(BINARY_8)
    }

    /// A string's bytes, unchecked.
    #[inline]
    pub(crate) fn string(self) -> Option<&'a [u8]> {
        self.sized(STRING_8)
    }

    /// A string's or a symbol's bytes, unchecked.
    #[inline]
    pub(crate) fn name(self) -> Option<&'a [u8]> {
        self.string().or(self.sized(SYMBOL_8))
    }

    /// A string or a symbol.
    #[inline]
    pub(crate) fn text(self) -> Option<&'a str> {
        str::from_utf8(self.name()?).ok()
    }

    /// The descriptor and the value, if the descriptor could be one of the specification's.
    #[inline]
    pub(crate) fn described(self) -> Option<(u8, Self)> {
        let mut content = (self.code == DESCRIBED).then_some(self.content)?;
        let descriptor = Self::read(&mut content).ok()?;
        let code = match descriptor.unsigned() {
            Some(number) => number.try_into().ok()?,
            None => named(descriptor.text()?)?,
        };
        Some((code, Self::read(&mut content).ok()?))
    }

    #[inline]
    pub(crate) fn list(self) -> Option<Items<'a>> {
        if self.code == LIST_0 { Some(Items::default()) } else { self.compound(LIST_8) }
    }

    /// Keys and values by turns.
    #[inline]
    pub(crate) fn map(self) -> Option<Items<'a>> {
        self.compound(MAP_8).filter(|items| items.left % 2 == 0)
    }

    #[inline]
    fn sized(self, narrow: u8) -> Option<&'a [u8]> {
        (self.code & !WIDE == narrow).then_some(self.content)
    }

    #[inline]
    fn compound(self, narrow: u8) -> Option<Items<'a>> {
        let mut unread = self.sized(narrow)?;
        Some(Items { left: take_size(&mut unread, self.code).ok()?, unread })
    }
}

/// The unread members of a list or a map.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Items<'a> {
    unread: &'a [u8],
    left: usize,
}

impl<'a> Items<'a> {
    /// The next field of a list. Those beyond its end are null.
    #[inline]
    pub(crate) fn field(&mut self) -> Result<Item<'a>, Malformed> {
        if self.left == 0 {
            return Ok(Item::NULL);
        }
        self.left -= 1;
        Item::read(&mut self.unread)
    }

    /// The next `N` fields.
    #[inline]
    pub(crate) fn fields<const N: usize>(&mut self) -> Result<[Item<'a>; N], Malformed> {
        let mut fields = [Item::NULL; N];
        for field in fields.iter_mut().take(self.left) {
            *field = self.field()?;
        }
        Ok(fields)
    }

    /// The next key and value of a map.
    #[inline]
    pub(crate) fn entry(&mut self) -> Result<Option<(Item<'a>, Item<'a>)>, Malformed> {
        if self.left == 0 { Ok(None) } else { Ok(Some((self.field()?, self.field()?))) }
    }

    /// The entries of a map, as far as they can be read.
    #[inline]
    pub(crate) fn entries(mut self) -> impl Iterator<Item = (Item<'a>, Item<'a>)> {
        std::iter::from_fn(move || self.entry().ok()?)
    }
}
