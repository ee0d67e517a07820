"""What `tsallis init` puts in a study, and which version of the package that study runs."""
