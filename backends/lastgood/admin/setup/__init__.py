"""`lastgood init`: finding an agent, proposing its settings, and making its keys.

The command line and the console ask the same questions from here.
"""
