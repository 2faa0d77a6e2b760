"""What lastgood knows about each kind of agent, as data."""
