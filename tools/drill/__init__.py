"""Injects seeded faults into the real daemon, from below and from outside, and checks what it publishes."""
