"""Estimates the kernels' cycles on a Cortex-A53, without one."""
