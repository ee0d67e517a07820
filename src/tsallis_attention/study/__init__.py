"""The experiment: from params.yaml and images to a verdict. The library never imports it."""
