"""The networks that a study trains, behind the one interface in `network`."""
