"""Secret keys, the recovery kit, and enrolment."""
