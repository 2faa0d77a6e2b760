"""The controlled restore, as the operator's machine drives it.

`plan` decides what to do, `runner` runs the `steps`, and those call the operations in `host`.
"""
