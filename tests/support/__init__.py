"""Real parts for tests to stand on."""
