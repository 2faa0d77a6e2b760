"""Running the backup, the drill and the check by the machine's own scheduler."""
