"""The text of a file that a person wrote."""

import math

from planish.base.errors import ModelError, PlanishError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def decode_text(data: bytes, name: str, error: type[PlanishError] = ModelError) -> str:
    """`name` is the file's, for the error."""
    from charset_normalizer import from_bytes

    # Code is too full of symbols for the library's threshold, and a comment about an encoding declares nothing.
    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False).best()
    if match is None:
        raise error(f"{name}: this is not text in UTF-8, UTF-16, UTF-32 or Windows-1252: save it as UTF-8")
    return str(match)
