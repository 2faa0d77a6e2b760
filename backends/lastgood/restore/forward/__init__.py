"""What only moves forward: revocations and credentials.

Neither a restore nor an undo takes them back.
"""
