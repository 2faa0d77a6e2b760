"""The methods of `Operator`, by subject. Each imports its machinery when called, to keep a backup's start quick."""
