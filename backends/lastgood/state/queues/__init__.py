"""An agent's queues of pending work: their items, and the tables and files in which those lie.

What a restore does with that work is in `pending`.
"""
