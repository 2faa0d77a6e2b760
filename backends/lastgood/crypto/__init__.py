"""age encryption and Ed25519 signatures, as thin wrappers around libraries.

Where keys are kept, and which are trusted, is decided further up.
"""
