"""Running lastgood's operations in another process, on this machine or over SSH.

The operations themselves lie in the layers above, and `operations` lists where.
"""
