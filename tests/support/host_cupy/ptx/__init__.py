"""Runs a PTX kernel on the CPU: parses it, translates it to C, builds that and launches it."""
