"""What the agent believes about the world, and what is so."""
