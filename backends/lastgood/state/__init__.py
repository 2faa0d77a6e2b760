"""What an agent's state is made of: the places where it lies, its parts, and whose each part is.

There is one module for each kind of part. It says how such a part is measured, and what can be wrong with it.
"""
