"""The signed, hash-linked records in a vault, and what follows from them."""
