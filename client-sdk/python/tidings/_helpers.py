"""What the native module asks of Python."""

import codecs
import mimetypes
import os
import re
import threading
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

from ._errors import BY_CODE, Error
from ._items import Attachment

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
MICROSECOND = timedelta(microseconds=1)
# The longer first, since one mark of UTF-32 begins with one of UTF-16.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
UNMARKED = {b"<\0?\0": "utf-16-le", b"\0<\0?": "utf-16-be"}
DECLARED = re.compile(r"""<\?xml\s[^>]*?encoding\s*=\s*["']([\w.-]+)""")
CHARSET = re.compile(r""";\s*charset="?([\w.-]+)""", re.IGNORECASE)
WIDE = ("utf-16", "utf-32")
LONGEST_DECLARATION = 256


def exception(code: str, message: str) -> BaseException:
    return BY_CODE.get(code, Error)(message)


def handles_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def micros_of(time: object) -> int:
    if not isinstance(time, datetime):
        raise TypeError(f"give a datetime or RFC 3339 text, not {type(time).__name__}")
    # A naive one is local, as everywhere in Python.
    return ((time if time.tzinfo else time.astimezone()) - EPOCH) // MICROSECOND


def datetime_of(micros: int) -> datetime:
    try:
        return EPOCH + micros * MICROSECOND
    except OverflowError:
        # A publisher may send any number.
        return (datetime.max if micros > 0 else datetime.min).replace(tzinfo=timezone.utc)


def declared_encoding(start: str, content_type: str | None) -> str:
    found = DECLARED.match(start) or CHARSET.search(content_type or "")
    return found[1] if found else "utf-8"


def encode(text: str, content_type: str | None) -> bytes:
    encoding = declared_encoding(text, content_type)
    try:
        return text.encode(encoding)
    except (LookupError, UnicodeError) as cause:
        raise ValueError(f"the body cannot be encoded as {encoding}, which it declares; declare UTF-8") from cause


def decode(body: bytes, content_type: str | None) -> str:
    for start, encoding in (MARKS | UNMARKED).items():
        if body.startswith(start):
            return body.decode(encoding)
    if body.startswith(b"\x1f\x8b"):
        raise ValueError("the body is compressed; subscribe with decompress=True, or read `body`")
    head = body[:LONGEST_DECLARATION].decode("latin-1")
    encoding = declared_encoding(head, content_type)
    if DECLARED.match(head) and encoding.lower().startswith(WIDE):
        # A declaration that reads as ASCII is not in such an encoding. The text was converted after it was written.
        encoding = "utf-8"
    try:
        return body.decode(encoding)
    except LookupError:
        raise ValueError(f"the body declares the unknown encoding {encoding}; read `body`") from None


def attachments_of(given: Iterable[Attachment | str | os.PathLike[str]] | os.PathLike[str]) -> Iterator[Attachment]:
    for one in [given] if isinstance(given, Attachment | str | os.PathLike) else given:
        if isinstance(one, tuple):
            yield Attachment(*one)
        else:
            file = Path(one)
            content_type, compression = mimetypes.guess_type(file.name)
            known = [content_type] if content_type and not compression else []
            yield Attachment(file.name, file.read_bytes(), *known)
