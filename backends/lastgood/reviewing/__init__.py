"""The weekly review, and the trail that an auditor reads."""
