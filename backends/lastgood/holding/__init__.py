"""Pending work: taken out of a restored state, judged, and put back only on an operator's word."""
