"""The built-in text: the Python language reference, which ships with Python itself."""

import re
from collections.abc import Iterator
from pydoc_data.topics import topics

_CODE_OR_LAYOUT = re.compile(r">>>|::=|[-=*~^]{4}|^\s*\||^\s*(def|class|try|import) ", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+(?=[A-Z])")
_PUNCTUATION = re.compile(r"([,;:.?!](?=[\s)]|$)|\((?!\))|(?<!\()\))")


def builtin_lines() -> Iterator[str]:
    """The reference's prose, one sentence per line, with spaces around the punctuation."""
    # Topics quote one another at length. Repeats are dropped, or they would leak into validation.
    seen = set()
    for name in sorted(topics):
        for paragraph in topics[name].split("\n\n"):
            if _CODE_OR_LAYOUT.search(paragraph):
                continue
            for sentence in _SENTENCE_END.split(re.sub('[*"“”]', "", paragraph)):
                words = tuple(_PUNCTUATION.sub(r" \1 ", sentence).split())
                if len(words) > 3 and words not in seen:
                    seen.add(words)
                    yield " ".join(words)
