"""What a value must look like to pass as metadata. The patterns match a whole text in ASCII, and suit RE2 too."""

MAX_LABEL = 200
"""Characters. Anything longer is content."""
WORD = r"[\w.:/@()<>+-]+"
"""An identifier, a version, a path or the like."""
