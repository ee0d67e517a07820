"""The experiment as DVC stages. Stages never import each other: they pass files."""
