"""Whatever a restore replaces or refuses, kept whole on the agent's host.

Listing, inspecting, exporting and purging its entries belong here.
"""
