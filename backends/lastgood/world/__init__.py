"""What the agent believes about the world, and what is really so.

Probes, the belief check, the briefing and the gate belong here.
"""
