"""A request's body: whole or an error, and inflated only within bounds."""

import gzip
import io
import zlib

from flask import current_app, request
from werkzeug.exceptions import RequestEntityTooLarge

from posterity_engine.errors import InputError
from posterity_service.problems import HttpError

GZIP = b"\x1f\x8b"
# Real tables shrink far less than this; one that is built to inflate shrinks a thousandfold.
_MOST_RATIO, _ANY_RATIO_BYTES, _STRIDE = 200, 2**26, 2**20


def sent() -> bytes:
    """One that comes in chunks is cut off silently at the limit, so reaching that is an error."""
    content = request.get_data()
    if len(content) >= current_app.config["MAX_CONTENT_LENGTH"] and request.content_length is None:
        raise RequestEntityTooLarge
    return content


def body() -> bytes:
    if request.content_encoding not in (None, "identity", "gzip"):
        raise HttpError(415, "unsupported_media_type", "The Content-Encoding must be gzip, or be left out.")
    return inflated(sent()) if request.content_encoding == "gzip" else sent()


def inflated(content: bytes) -> bytes:
    """It is measured first, so that a refusal takes no memory."""
    most, size = min(current_app.config["MAX_CONTENT_LENGTH"], max(_MOST_RATIO * len(content), _ANY_RATIO_BYTES)), 0
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            while part := len(stream.read(_STRIDE)):
                if (size := size + part) > most:
                    raise HttpError(413, "too_large", f"The {len(content):,} bytes of gzip inflate past {most:,}.")
            stream.seek(0)
            return stream.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError("invalid_gzip", f"The body is not valid gzip: {error}.") from None
