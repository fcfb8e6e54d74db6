"""Limits on input size. docs/data.md describes what happens when one is exceeded."""

MAX_CAPTION_CHARACTERS = 100_000
MAX_LINE_BYTES = 16 << 20
"""Applies to a line of a table or of JSON Lines, and to a sample's .txt or .json file."""
MAX_NESTING_DEPTH = 100
"""Applies to JSON, TOML and directories."""

MAX_IMAGE_BYTES = 1 << 30
MAX_IMAGE_SIDE = 65_535
"""The largest width or height that the JPEG format supports."""
MAX_IMAGE_PIXELS = 178_956_970
"""Pillow's decompression-bomb limit. It is a process-wide setting, so we do not change it."""
MAX_JPEG_PIXELS = 500_000_000
"""Higher than `MAX_IMAGE_PIXELS`, because a large JPEG is decoded at 1/8 scale."""

LONG_CAPTION_MESSAGE = f"over {MAX_CAPTION_CHARACTERS:,} characters long"
TOO_DEEP_MESSAGE = f"nested over {MAX_NESTING_DEPTH} levels deep"
