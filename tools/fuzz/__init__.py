"""Fuzzes each parser of edgerun's own. See docs/limits.md."""
