"""Where history is stored: one small interface, and one module for each kind of storage."""
