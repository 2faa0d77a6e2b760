"""The signed, hash-linked logs of one agent, gathered from its vaults and checked.

What follows from them belongs here too: each snapshot's state, and what retention keeps.
"""
