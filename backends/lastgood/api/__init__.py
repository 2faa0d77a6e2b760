"""The methods of `Operator`, by subject.

Each opens the agent, writes the audit log, and hands the work to a layer below.
"""
