"""Who may sign and who can decrypt, and the recovery kit.

`recovery` sets an operator's machine up again from that kit.
"""
