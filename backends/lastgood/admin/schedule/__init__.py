"""Running the backup, the drill and the check from the machine's own scheduler.

The timetable is on record in the vault, so that it outlives the machine.
"""
