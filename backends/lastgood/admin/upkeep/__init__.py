"""The care of a vault's history: repair, expiry, and an operator's signed decisions.

Only expiry ever deletes anything.
"""
