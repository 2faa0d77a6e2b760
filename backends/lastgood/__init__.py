"""The engine behind lastgood. Programs start at `lastgood.auditor.Auditor` or `lastgood.operator.Operator`."""

__version__ = "0.1.0"
