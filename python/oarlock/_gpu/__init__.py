"""Compiling for GPUs through Triton's own backends, and the commands that check a machine."""
