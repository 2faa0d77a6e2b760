"""Pending work: found in an agent's queues, held during a restore, and released on an operator's word.

The forms that a queue can take are in `state.queues`.
"""
