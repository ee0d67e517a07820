"""What the stages and commands share: the study's paths, files, lock and errors."""
