"""A page ends with its own checksum, which tells whether anybody has changed it."""

from hashlib import sha256

MARK = b"<!-- ffedge sha256 "
POLICY = b"""content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">\n<title>"""


def sealed(content: bytes) -> bytes:
    return content + MARK + sha256(content).hexdigest().encode() + b" -->\n"


def is_intact(content: bytes) -> bool:
    return content == sealed(content.rpartition(MARK)[0])


def is_unsealed_page(content: bytes) -> bool:
    """As version 0.1 wrote them."""
    return POLICY in content and MARK not in content
