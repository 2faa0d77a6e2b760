"""The controlled restore, and the quarantine that it fills."""
