"""What lies in a vault: blocks, packs, trees, measures and signed records.

A change here is a change of the stored format, which docs/format.md describes.
"""
