"""What every stage runs inside: the study's paths, its lock and its guard against edits."""
