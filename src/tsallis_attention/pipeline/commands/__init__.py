"""One module for each `tsallis` command that works on a study. No stage imports these."""
