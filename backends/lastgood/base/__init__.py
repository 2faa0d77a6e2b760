"""Helpers that know nothing of agents or backups: durable writes, locks, rights, processes and text.

A module belongs here only if it would make sense in another program.
"""
