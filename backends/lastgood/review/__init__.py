"""The weekly review, the audit trail, and reports for people who were not there.

All of them rest on the signed records in the vault.
"""
