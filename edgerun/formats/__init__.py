"""Encodings that sources, sinks and the toolchain share."""
